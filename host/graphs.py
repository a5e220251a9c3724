"""Decode, energies and backward pass as one CUDA graph. At 512 px, launching their kernels takes longer than running them.

Nothing that a capture allocates may outlive it. Otherwise dropping a graph can kill the server, most likely because
ComfyUI's default allocator, cudaMallocAsync, cannot free such memory after its graph.
"""

import logging
import warnings
import weakref
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..energies.objective import Objective, Reading

_replayers: "weakref.WeakSet[Replayer]" = weakref.WeakSet()


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    latent: Tensor
    jitter: Tensor
    reading: Reading


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    # One for good: each new stream pins a cuBLAS workspace of its own.
    return torch.cuda.Stream(device)


def drop_graphs() -> None:
    """Call before capturing anew. A graph that died later would free the cuBLAS workspace that its successors use."""
    for replayer in _replayers:
        replayer.graphs.clear()


class Replayer:
    """An objective that keeps one graph for each set of active terms. The graphs share their memory."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.graphs: dict[tuple[int, ...], _Captured | None] = {}
        _replayers.add(self)

    def __call__(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        if active not in self.graphs:
            main, side = torch.cuda.current_stream(latent.device), _stream(latent.device)
            with torch.inference_mode(False):
                inputs = latent.clone(), jitter.clone()
                side.wait_stream(main)
                with torch.cuda.stream(side):
                    self.graphs[active] = self._capture(*inputs, active)
                main.wait_stream(side)
        if (captured := self.graphs[active]) is None:
            return self.objective(latent, jitter, active)
        captured.latent.copy_(latent)
        captured.jitter.copy_(jitter)
        captured.graph.replay()
        return Reading(*(tensor.clone() for tensor in captured.reading))

    def _rehearse(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading | None:
        """Runs once, so that libraries make their workspaces. None if it waited for the GPU, which no capture survives."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                reading = self.objective(latent, jitter, active)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return None if any("called a synchronizing" in str(warning.message) for warning in caught) else reading

    def _capture(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> _Captured | None:
        # A graph allocates apart from the cache, so neither the rehearsal nor dropped graphs may linger there.
        torch.cuda.empty_cache()
        rehearsed = self._rehearse(latent, jitter, active)
        if rehearsed is None:
            logging.info("FIGD: a network waits for the GPU in its forward pass, so it runs without a CUDA graph.")
            return None
        shapes = [tensor.shape for tensor in rehearsed]
        del rehearsed
        torch.cuda.empty_cache()
        reading = Reading(*(latent.new_empty(shape) for shape in shapes))
        graph, pool = torch.cuda.CUDAGraph(), next((other.graph.pool() for other in self.graphs.values() if other), None)
        # Not torch.cuda.graph: it collects garbage, which costs more than the capture.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            list(map(Tensor.copy_, reading, self.objective(latent, jitter, active)))
        finally:
            graph.capture_end()
        return _Captured(graph, latent, jitter, reading)
