"""A run's energies on the device: bound once, read a few images at a time, and replayed as CUDA graphs where that pays."""

import logging
from collections.abc import Sequence

import comfy.model_management as management
import torch
from torch import Tensor, nn

from ..energies.objective import Objective, Reading
from ..energies.term import Term
from ..imaging.tiles import LEAST_SIDE, tiled
from ..samplers.guide import Probe
from . import kept
from .decoders import Decoding
from .graphs import Replayer, drop_graphs
from .memory import backward_allowance, thaw

# A graph's memory is its own, and ComfyUI counts it as free. So graphs are used only where that is a small error.
CAPTURE_SHARE, KEEP_SHARE = 1 / 4, 1 / 16
# Fewer pixels than this leave a GPU waiting for its kernels to be launched.
PIXELS_AT_ONCE = 2**19
BYTES_PER_PIXEL = 48


def modules_of(terms: Sequence[Term], decoding: Decoding) -> list[nn.Module]:
    modules = (decoding.tiny, *(module for term in terms for module in term.models))
    return list(dict.fromkeys(module for module in modules if module is not None))


def _images_at_once(terms: Sequence[Term], decoding: Decoding, shape: torch.Size, device: torch.device) -> int:
    """A divisor of the batch, so that one graph serves all its parts."""
    if device.type == "cpu" or any(term.masks_each for term in terms):
        return 1
    cells = shape[-2:].numel()
    each = cells * decoding.bytes_per_cell + sum(term.memory for term in terms)
    most = min(PIXELS_AT_ONCE // (cells * decoding.scale**2), backward_allowance(device) // each)
    return max(count for count in range(1, max(most, 1) + 1) if shape[0] % count == 0)


def working_memory(terms: Sequence[Term], decoding: Decoding, shape: torch.Size, device: torch.device) -> int:
    """The bytes that guiding a latent of `shape` needs."""
    cells = shape[-2:].numel()
    decoder = min(cells * decoding.bytes_per_cell, backward_allowance(device))
    energies = sum(term.memory + BYTES_PER_PIXEL * cells * decoding.scale**2 for term in terms)
    return (decoder + energies) * _images_at_once(terms, decoding, shape, device)


class BatchProbe:
    """Reads a batch in parts, so that memory does not grow with it."""

    objectives: list[Objective]
    probes: list[Probe]

    def __init__(self, terms: Sequence[Term], decoding: Decoding, like: Tensor, shortcut: bool) -> None:
        self.terms, self.decoding, self.like, self.shortcut = terms, decoding, like, shortcut
        self.cells = like.shape[2:].numel()
        self.most_cells = backward_allowance(like.device) // decoding.bytes_per_cell
        self.at_once = _images_at_once(terms, decoding, like.shape, like.device)
        self.bindings = len(like) if any(term.masks_each for term in terms) else 1
        addresses = thaw(modules_of(terms, decoding))
        share = working_memory(terms, decoding, like.shape, like.device) * self.bindings / management.get_free_memory(like.device)
        static = decoding.tiny is not None and all(term.static for term in terms)
        self.graphs = static and like.is_cuda and self.cells <= self.most_cells and share < CAPTURE_SHARE
        self.keeps = static and (share < KEEP_SHARE or not self.graphs)
        settings = tuple((term.tint, term.mask is not None and hash(term.mask.numpy().tobytes())) for term in terms)
        self.key = kept.key([term.bind for term in terms], like.shape, like.device, shortcut, self.graphs, addresses, settings)
        self.objectives, self.probes = kept.take(self.key) or self._bind()

    def _bind(self) -> tuple[list[Objective], list[Probe]]:
        drop_graphs()
        decode = tiled(self.decoding.decode, self.most_cells)
        size = self.like.shape[2] * self.decoding.scale, self.like.shape[3] * self.decoding.scale
        rows = [[term.for_row(row) for term in self.terms] for row in range(self.bindings)]
        objectives = [Objective(terms, decode, self.like, size, self.shortcut) for terms in rows]
        return objectives, [Replayer(objective) if self.graphs else objective for objective in objectives]

    def finish(self) -> None:
        if self.keeps:
            kept.keep(self.key, (self.objectives, self.probes))

    def measure(self, latent: Tensor, jitter: Tensor) -> Tensor:
        parts = enumerate(latent.split(self.at_once))
        return torch.cat([self.objectives[number % self.bindings].measure(part, jitter) for number, part in parts])

    def __call__(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        while True:
            try:
                readings = []
                for number, part in enumerate(latent.split(self.at_once)):
                    management.throw_exception_if_processing_interrupted()
                    readings.append(self.probes[number % self.bindings](part, jitter, active))
                return Reading(*(torch.cat(parts) for parts in zip(*readings, strict=True)))
            except torch.OutOfMemoryError:
                if self.at_once == 1 and min(self.most_cells, self.cells) <= LEAST_SIDE**2:
                    raise
            # Out here the exception, which held on to the failed pass's tensors, is gone.
            self._shrink()

    def _shrink(self) -> None:
        logging.warning("FIGD: out of memory; decoding in smaller tiles.")
        self.most_cells, self.at_once = min(self.most_cells, self.cells) // 2, 1
        self.graphs, self.keeps, self.objectives, self.probes = False, False, [], []
        management.soft_empty_cache()
        self.objectives, self.probes = self._bind()
