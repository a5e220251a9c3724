"""How a run uses an energy, and the flat dictionary in which a term travels between nodes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..imaging.resample import Size
from .energy import Canvas, Energy

# Hints that other packs may give, and that the rule has no use for.
UNUSED_KEYS = ("tint", "static")


class Window(NamedTuple):
    """Where a term acts, in progress through the noise levels: see samplers/levels.py."""

    start: float = 0.2
    end: float = 1.0


class Tuning(NamedTuple):
    """What only the default method reads. docs/extending.md explains the fields for nudges."""

    step: float = 0.3
    reach: float = 1.0
    detail: float = 0.0
    momentum: float = 0.0
    repeats: int = 1
    lands: bool = False
    updates: int = 20  # nudges in a window from 0 to 1, in any run. Fewer are each larger, so the whole push stays about the same
    corrections: int = 1  # in a run, spread evenly from the window's start to its end
    before: float = math.inf  # corrections that would come at this progress or later are left out
    # Corrections of one rank are blended. Those of a higher rank then work on the result, and so have the last word.
    rank: int = 0


class Term(NamedTuple):
    energy: Energy
    window: Window = Window()
    tuning: Tuning = Tuning()
    weight: float = 1.0
    mask: Tensor | None = None  # (N, 1, H, W): one for all pictures of a batch, or one for each
    helper: bool = False  # added by a node to steady its main term
    baseline_scale: float = 1.0  # of the published methods' steps
    notes: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "Term":
        """Raises TypeError if a key is unknown or missing."""
        rest = {key: value for key, value in entry.items() if key not in UNUSED_KEYS}
        energy, window, tuning = (
            {key: rest.pop(key) for key in kind._fields if key in rest} for kind in (Energy, Window, Tuning)
        )
        return cls(Energy(**energy), Window(**window), Tuning(**tuning), **rest)

    def as_dict(self) -> dict[str, Any]:
        own = {key: value for key, value in self._asdict().items() if key not in ("energy", "window", "tuning")}
        return self.energy._asdict() | self.window._asdict() | self.tuning._asdict() | own

    @property
    def name(self) -> str:
        return self.energy.name

    @property
    def why_idle(self) -> str | None:
        if self.weight == 0:
            return "its weight or the strength is 0"
        if self.mask is not None and not self.mask.any():
            return "its mask is empty"
        return None

    def canvas(self, size: Size, device: torch.device, batch_index: int = 0) -> Canvas:
        """The canvas of one picture of a batch, with that picture's own mask."""
        canvas = Canvas.of(size, device)._replace(batch_index=batch_index)
        return canvas if self.mask is None else Canvas.of(size, device, canvas.own(self.mask))._replace(batch_index=batch_index)
