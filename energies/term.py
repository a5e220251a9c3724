"""How a run uses an energy, and the flat dictionary in which a term travels between nodes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..imaging.resample import Size
from ..paint.painter import Monitor, Painter
from .energy import Canvas, Energy


class Window(NamedTuple):
    """Where a term acts, in progress through the noise levels: see samplers/levels.py."""

    start: float = 0.2
    end: float = 1.0


BindPainter = Callable[[Canvas, Tensor, Monitor], Painter]
"""Gives the painter for one picture. The tensor is that picture (1, 3, H, W) as it was before anything was painted on it."""


class Repaint(NamedTuple):
    """One painting of the clean prediction. The one at the end of a window that reaches 1 is the finish."""

    place: float  # in the term's window, from 0 at its start to 1 at its end
    bind: BindPainter
    amount: float = 1.0  # at weight 1
    refined: bool = False  # the latent then moves again by what it fell short, for a picture that must be exact


class Tuning(NamedTuple):
    """What only the default method reads. docs/extending.md explains the fields for nudges."""

    step: float = 0.3
    reach: float = 1.0
    detail: float = 0.0
    lands: bool = False
    updates: int = 20  # nudges in a window from 0 to 1, in any run. Fewer are each larger, so the whole push stays about the same
    nudges: bool = True  # whether it is nudged at a weight above 0. Below 0 every term is
    rank: int = 0  # see paint.painter.paint_all
    redraws: bool = False  # whether its repaints are worth one more model call, if no step is left to draw on from them
    preserves: bool = False  # it holds the picture as it was, so a light second pass gets all of its weight


class Term(NamedTuple):
    energy: Energy
    window: Window = Window()
    tuning: Tuning = Tuning()
    weight: float = 1.0
    mask: Tensor | None = None  # (N, 1, H, W): one for all pictures of a batch, or one for each
    helper: bool = False  # added by a node to steady its main term
    baseline_scale: float = 1.0  # of the published methods' steps
    notes: tuple[str, ...] = ()
    repaints: tuple[Repaint, ...] = ()
    painter: BindPainter | None = None  # does the term's whole job with no model, for Paint Image
    palette: Tensor | None = None  # (K, 3), for Snap to Palette

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "Term":
        """Raises TypeError if a key is unknown or missing."""
        rest = dict(entry)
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
