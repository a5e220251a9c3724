"""What an energy is, and the settings with which it joins a run."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor

from ..imaging.resample import Box, Size, stretch
from .view import View


class Canvas(NamedTuple):
    """The picture being made. `mask` is (1, 1, H, W) on `device`: all ones when the user gave none."""

    size: Size
    device: torch.device
    mask: Tensor

    @classmethod
    def of(cls, size: Size, device: torch.device, mask: Tensor | None = None) -> "Canvas":
        return cls(size, device, torch.ones(1, 1, *size, device=device) if mask is None else stretch(mask, size).to(device))

    @property
    def whole(self) -> Box:
        return 0, 0, *self.size

    @property
    def box(self) -> Box:
        """The smallest box around the mask."""
        rows, columns = (self.mask[0, 0].amax(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        if not rows:
            return self.whole
        return rows[0], columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0]

    def boxes(self, boxes: tuple[Box, ...]) -> Tensor:
        return torch.tensor(boxes, dtype=torch.float32, device=self.device)


Loss = Callable[[View], Tensor]
"""One distance per image, (B,): never negative, and rows never interact. NaN means that there is nothing to measure."""

Energy = Callable[[Canvas], Loss]
"""Called before the first step, with the term's models on the device. References are encoded here."""


class Window(TypedDict):
    """Where a term acts unless its node is told otherwise, in percent of the schedule."""

    start: float
    end: float


class Term(NamedTuple):
    """One energy in a run. docs/extending.md explains each field."""

    name: str
    bind: Energy
    weight: float = 1.0
    start: float = 0.2
    end: float = 1.0
    mask: Tensor | None = None
    models: tuple[Any, ...] = ()  # torch modules
    step: float = 0.3
    reach: float = 1.0
    detail: float = 0.0
    momentum: float = 0.0
    repeats: int = 1
    lands: bool = False
    tint: bool = False
    static: bool = False
    memory: int = 0
    baseline_scale: float = 1.0
    absent: str = "nothing to measure"
    notes: tuple[str, ...] = ()

    @property
    def masks_each(self) -> bool:
        """Whether the images of a batch have masks of their own."""
        return self.mask is not None and len(self.mask) > 1

    def for_row(self, row: int) -> "Term":
        """The term with the one mask that belongs to image `row` of a batch."""
        return self if self.mask is None else self._replace(mask=self.mask[row % len(self.mask), None])

    @property
    def why_idle(self) -> str | None:
        if self.weight == 0:
            return "its weight or the strength is 0"
        if self.mask is not None and not self.mask.any():
            return "its mask is empty"
        return None
