"""Decode, energies and backward pass as one CUDA graph. At 512 px, launching their kernels takes longer than running them."""

import logging
import warnings
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..energies.objective import Objective, Reading


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    latent: Tensor
    jitter: Tensor
    reading: Reading


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    # One for good: each new stream pins a cuBLAS workspace of its own.
    return torch.cuda.Stream(device)


class Replayer:
    """An objective that keeps one graph for each set of active terms. The graphs share their memory."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._graphs: dict[tuple[int, ...], _Captured | None] = {}

    def __call__(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        if active not in self._graphs:
            self._graphs[active] = self._capture(latent, jitter, active)
        if (captured := self._graphs[active]) is None:
            return self.objective(latent, jitter, active)
        captured.latent.copy_(latent)
        captured.jitter.copy_(jitter)
        captured.graph.replay()
        return Reading(*(tensor.clone() for tensor in captured.reading))

    def _waits_for_gpu(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> bool:
        """Runs once, as a capture requires, and notices what would break one, such as some ONNX operators."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.objective(latent, jitter, active)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return any("called a synchronizing" in str(warning.message) for warning in caught)

    def _capture(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> _Captured | None:
        with torch.inference_mode(False), torch.cuda.device(latent.device):
            latent, jitter = latent.clone(), jitter.clone()
            # A graph allocates apart from the cache, so neither the trial run nor dropped graphs may linger there.
            torch.cuda.empty_cache()
            waits = self._waits_for_gpu(latent, jitter, active)
            torch.cuda.empty_cache()
            if waits:
                logging.info("FIGD: a network waits for the GPU in its forward pass, so it runs without a CUDA graph.")
                return None
            pool = next((captured.graph.pool() for captured in self._graphs.values() if captured), None)
            graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), _stream(latent.device)
            side.wait_stream(main)
            # Not torch.cuda.graph: it collects garbage, which costs more than the capture.
            with torch.cuda.stream(side):
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    reading = self.objective(latent, jitter, active)
                finally:
                    graph.capture_end()
            main.wait_stream(side)
        return _Captured(graph, latent, jitter, reading)
