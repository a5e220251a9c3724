"""A run's energies on the device: bound once, read one image at a time, and replayed as CUDA graphs where that pays."""

import logging
from collections.abc import Sequence

import comfy.model_management as management
import torch
from torch import Tensor, nn

from ..energies.objective import Objective, Reading
from ..energies.term import Term
from ..energies.tiles import LEAST_SIDE, tiled
from ..samplers.guide import Probe
from . import kept
from .decoders import Decoding
from .graphs import Replayer
from .memory import backward_allowance, thaw

# A graph's memory is its own, and ComfyUI counts it as free. So graphs are used only where that is a small error.
CAPTURE_SHARE, KEEP_SHARE = 1 / 4, 1 / 16
BYTES_PER_PIXEL = 64


def modules_of(terms: Sequence[Term], decoding: Decoding) -> list[nn.Module]:
    return list(dict.fromkeys(module for module in (decoding.tiny, *(m for term in terms for m in term.models)) if module is not None))


def working_memory(terms: Sequence[Term], decoding: Decoding, cells: int, device: torch.device) -> int:
    """The bytes that one image's guidance needs."""
    decoder = min(cells * decoding.bytes_per_cell, backward_allowance(device))
    return decoder + sum(term.memory + BYTES_PER_PIXEL * cells * decoding.scale**2 for term in terms)


class RowProbe:
    """Memory does not grow with the batch, and an image's guidance cannot depend on its neighbours."""

    def __init__(self, terms: Sequence[Term], decoding: Decoding, like: Tensor, shortcut: bool) -> None:
        self.terms, self.decoding, self.like, self.shortcut = terms, decoding, like, shortcut
        self.cells = like.shape[2] * like.shape[3]
        self.most_cells = backward_allowance(like.device) // decoding.bytes_per_cell
        self.rows = len(like) if any(term.mask is not None and len(term.mask) > 1 for term in terms) else 1
        addresses = thaw(modules_of(terms, decoding))
        share = working_memory(terms, decoding, self.cells, like.device) * self.rows / management.get_free_memory(like.device)
        static = decoding.tiny is not None and all(term.static for term in terms)
        self.graphs = static and like.is_cuda and self.cells <= self.most_cells and share < CAPTURE_SHARE
        self.keeps = static and (share < KEEP_SHARE or not self.graphs)
        masks = tuple(None if term.mask is None else (term.mask.shape, term.mask.data_ptr()) for term in terms)
        details = like.shape[1:], like.device, self.rows, shortcut, self.graphs, addresses, masks
        self.key = kept.key([term.bind for term in terms], *details)
        self.objectives, self.probes = kept.take(self.key) or self._bind()

    def _bind(self) -> tuple[list[Objective], list[Probe]]:
        decode = tiled(self.decoding.decode, self.most_cells)
        size = self.like.shape[2] * self.decoding.scale, self.like.shape[3] * self.decoding.scale
        rows = [[term.for_row(row) for term in self.terms] for row in range(self.rows)]
        objectives = [Objective(terms, decode, self.like, size, self.shortcut) for terms in rows]
        return objectives, [Replayer(objective) if self.graphs else objective for objective in objectives]

    def finish(self) -> None:
        if self.keeps:
            kept.keep(self.key, (self.objectives, self.probes))

    def measure(self, latent: Tensor, jitter: Tensor) -> Tensor:
        return torch.cat([self.objectives[row % self.rows].measure(one, jitter) for row, one in enumerate(latent.split(1))])

    def __call__(self, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        readings = [self._read(row, one, jitter, active) for row, one in enumerate(latent.split(1))]
        return readings[0] if len(readings) == 1 else Reading(*(torch.cat(part) for part in zip(*readings, strict=True)))

    def _read(self, row: int, latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
        while True:
            management.throw_exception_if_processing_interrupted()
            try:
                return self.probes[row % self.rows](latent, jitter, active)
            except management.OOM_EXCEPTION as error:
                if not isinstance(error, torch.OutOfMemoryError) or min(self.most_cells, self.cells) <= LEAST_SIDE**2:
                    raise
            # Out here the exception, which held on to the failed pass's tensors, is gone.
            logging.warning("FIGD: out of memory; decoding in smaller tiles.")
            self.most_cells, self.graphs, self.keeps = min(self.most_cells, self.cells) // 2, False, False
            self.objectives, self.probes = [], []
            management.soft_empty_cache()
            self.objectives, self.probes = self._bind()
