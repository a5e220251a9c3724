"""Palette: each pixel goes to one of a few colours, by soft optimal transport, so that the colours get their shares."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..imaging.color import colors_to_lab, from_lab, to_lab
from ..imaging.filters import blur, soften
from ..imaging.palettes import squared_distances
from ..imaging.transport import COLOR_SAMPLES, pixels_at, sample_places
from .colors import COLOR_TUNING, color_distance
from .energy import Canvas, Corrector, Dose, Energy, Wanted
from .term import Term, Window

PALETTE_WINDOW = Window(start=0.25, end=1.0)


class Look(NamedTuple):
    shading: float  # how much of its light and dark a colour keeps
    temperature: float  # in squared CIELAB distance. Warmer blends colours into hues that the palette lacks; colder gives bands
    local_contrast: float  # added before pixels are assigned, so that eyes and petals get a colour of their own


NATURAL = Look(shading=0.75, temperature=150.0, local_contrast=0.6)
LOOKS = {"natural": NATURAL, "flat": Look(0.22, 70.0, 1.5), "hues only": NATURAL, "lightness only": NATURAL}
# The early corrections only hint at the colours. Firmer ones would leave blotches, and flatten the subject.
HINT, HINT_WAY = Look(1.0, 200.0, 0.0), 0.85
SINKHORN_ITERATIONS = 60
# Pixels are assigned by a picture that is blurred by this share of its side, or its grain would become speckle.
CALM = 1 / 300
FEATURE_SIZE = 1 / 24  # of the side: how local `local_contrast` is


def _prices(scores: Tensor, shares: Tensor) -> Tensor:
    """Sinkhorn's potentials p (K,), with which softmax(scores + p) gives each colour its share of the N rows of `scores`."""
    prices = torch.zeros_like(shares)
    for _ in range(SINKHORN_ITERATIONS):
        prices += (shares / (scores + prices).softmax(1).mean(0).clamp(min=1e-9)).log().clamp(-4, 4)
    return prices


@dataclass(frozen=True, eq=False)
class Palette:
    """Called with a canvas, it gives the correction toward these colours."""

    colors: Tensor  # (K, 3)
    shares: Tensor  # (K,); they sum to 1
    look: str

    def __call__(self, canvas: Canvas) -> Corrector:
        places = sample_places(canvas.mask, COLOR_SAMPLES)
        colors, shares = colors_to_lab(self.colors.to(canvas.device)), self.shares.to(canvas.device)
        mean = shares @ colors
        contrast = (shares @ (colors[:, 0] - mean[0]).square()).sqrt()

        def assign(lab: Tensor, look: Look, insistence: float) -> Tensor:
            """How much of each colour each pixel gets, (1, K, H, W). At `insistence` 0 it goes to the nearest, whatever the shares."""
            side = lab[0, 0].numel() ** 0.5
            calm = soften(lab, max(0.5, CALM * side))
            calm[:, :1] += insistence * look.local_contrast * (calm[:, :1] - blur(calm[:, :1], FEATURE_SIZE * side))
            sample = pixels_at(calm, places)
            # The picture is first brought to the palette's mean and contrast, so that its darks go to the dark colours.
            gain = torch.ones_like(mean)
            gain[0] = (contrast / sample[:, 0].std().clamp(min=1)).clamp(0.5, 3)
            fitted = (calm - sample.mean(0).view(3, 1, 1)) * gain.view(3, 1, 1) + mean.view(3, 1, 1)
            scores = -squared_distances(calm.lerp(fitted, insistence), colors) / look.temperature
            return (scores + insistence * _prices(pixels_at(scores, places), shares).view(-1, 1, 1)).softmax(1)

        def corrector(image: Tensor, dose: Dose) -> Wanted:
            # Up to weight 1 the picture goes part of the way. Beyond it, colours lose their shading and meet more sharply.
            force = canvas.force(dose.weight)
            look, excess = LOOKS[self.look] if dose.final else HINT, max(force, 1.0) ** 0.5
            look = look._replace(shading=look.shading / excess, temperature=look.temperature / excess)
            lab = to_lab(image)
            weights = assign(lab, look, canvas.force(1.0))
            sampled = pixels_at(weights, places)
            own_lightness = sampled.T @ pixels_at(lab, places)[:, :1] / sampled.sum(0)[:, None].clamp(min=1e-6)
            wanted, usual = torch.einsum("bkhw,kc->bchw", weights, torch.cat([colors, own_lightness], 1)).split([3, 1], 1)
            lightness = lab[:, :1] if self.look == "hues only" else wanted[:, :1] + look.shading * (lab[:, :1] - usual)
            chroma = lab[:, 1:] if self.look == "lightness only" else wanted[:, 1:]
            return Wanted(
                image.lerp(from_lab(torch.cat([lightness, chroma], 1)), dose.way(force) * (1.0 if dose.final else HINT_WAY))
            )

        return corrector


def palette(colors: Tensor, shares: Tensor, look: str = "natural", name: str = "palette") -> Term:
    """`colors` (K, 3) in `shares` (K,)."""
    used = shares > 0
    energy = Energy(name, color_distance(colors, shares), Palette(colors[used], shares[used], look))
    # The early corrections let the model draw with these colours. The last makes them exact.
    return Term(energy, PALETTE_WINDOW, COLOR_TUNING._replace(corrections=3, rank=2))
