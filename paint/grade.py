"""A palette as a colourist would apply it: whole things take a colour, and keep their light and shade."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import from_lab, to_lab
from ..imaging.enlarging import edit_within
from ..imaging.faces.finding import ovals
from ..imaging.filters import blur
from ..imaging.palettes.snap import snap
from .assignment import Palette, assign, saturation
from .painter import Monitor, blend
from .patches import Patches
from .skin import skin_and_heads

WORKING_PIXELS = 448**2
# How far the things of one colour go, on average, to its lightness. More would show the colours better, and flatten the picture.
RELIGHTING = {"natural": 0.4, "hues only": 0.0, "lightness only": 1.0}
# How much of its light and shade a thing keeps. With only lightness to change, the tones must come closer to the palette's.
SHADING = {"natural": 1.0, "hues only": 1.0, "lightness only": 0.7}
# Things keep this much of how their hue varies, or they look dyed.
VARIATION = 0.3
# On a poster, light and shade within this much L* of a thing's own are dropped.
FLAT_RANGE = 3.0
# A mouth or a fold is too faint to reach another colour, so contrast is raised at this share of the side.
FEATURE_SIZE, FEATURE_GAIN = 1 / 70, 2.0
POSTER_SOFTNESS = 0.7  # pixels


class _Coloring(NamedTuple):
    weights: Tensor  # (1, K, H, W): how much of each colour a pixel takes. What is left to 1 stays its own
    colors: Tensor  # (K, 3), in CIELAB
    usual: Tensor  # (K, 3): the mean colour of what takes each

    @classmethod
    def of(cls, lab: Tensor, mask: Tensor, palette: Palette, skin: Tensor | None) -> "_Coloring":
        patches = Patches.of(lab, mask)
        chosen = assign(patches, palette, None if skin is None else patches.mean(skin))[:, :-1]
        usual = F.normalize(patches.area * chosen.T, 1, dim=1) @ patches.colors
        return cls(patches.spread(chosen, lab), palette.lab.to(lab), usual.to(lab))

    def at_pixels(self, values: Tensor) -> Tensor:
        """(K, C) to (1, C, H, W)."""
        return torch.einsum("bkhw,kc->bchw", self.weights, values)

    def chroma_at(self, lightness: Tensor) -> Tensor:
        """Of each pixel's colour, as a tint or a shade."""
        shades = self.weights * saturation(lightness, self.colors[:, 0, None, None])
        return torch.einsum("bkhw,kc->bchw", shades, self.colors[:, 1:])


def grade(
    image: Tensor, mask: Tensor, amount: float, palette: Palette, look: str, keep_skin: bool, faces: Tensor | None = None
) -> Tensor:
    """Each pixel becomes a tint or a shade of its thing's colour. Beyond an amount of 1, things lose their shading."""

    def graded(image: Tensor, mask: Tensor) -> Tensor:
        lab = to_lab(image)
        coloring = _Coloring.of(lab, mask, palette, skin_and_heads(lab, faces) if keep_skin else None)
        if keep_skin and faces is not None:
            coloring = coloring._replace(weights=coloring.weights * (1 - ovals(faces, lab)))
        (lightness, own), painted = lab.split([1, 2], 1), coloring.weights.sum(1, keepdim=True)
        target, usual = coloring.at_pixels(coloring.colors[:, :1]), coloring.at_pixels(coloring.usual)
        # The parabola leaves black and white where they are, so no detail is clipped.
        lightness = lightness + RELIGHTING[look] * (target - usual[:, :1]) * lightness * (100 - lightness) / 50**2
        flattening = 1 - SHADING[look] / max(amount, 1.0) ** 0.5
        chroma = coloring.chroma_at(lightness) + (1 - painted) * own + VARIATION * (painted * own - usual[:, 1:])
        chroma = chroma.lerp(coloring.at_pixels(coloring.colors[:, 1:]) + (1 - painted) * own, flattening)
        if look != "hues only":
            lightness = lightness + flattening * (target - painted * lightness)
        return from_lab(torch.cat([lightness, own if look == "lightness only" else chroma], 1))

    return blend(image, edit_within(WORKING_PIXELS, graded, image, mask), mask, amount)


def flatten(image: Tensor, mask: Tensor, amount: float, palette: Palette, monitor: Monitor) -> Tensor:
    """A poster: each thing in its colour exactly, and its features and deep shadows in the nearest others.

    Beyond an amount of 1, fewer of those are left.
    """

    def unsnapped(lab: Tensor, mask: Tensor, palette: Palette) -> Tensor:
        coloring = _Coloring.of(lab, mask, palette, None)
        shading = lab[:, :1] - coloring.at_pixels(coloring.usual[:, :1])
        # Only the dark side of a feature is raised, as a printmaker inks lines and leaves highlights out.
        lines = (shading - blur(shading, FEATURE_SIZE * shading.numel() ** 0.5)).clamp(max=0)
        features = F.softshrink(shading + FEATURE_GAIN * lines, FLAT_RANGE * max(amount, 1.0) ** 0.5)
        lightness = coloring.at_pixels(coloring.colors[:, :1]) + features
        return from_lab(torch.cat([lightness, coloring.chroma_at(lightness)], 1))

    def flattened(image: Tensor, mask: Tensor) -> Tensor:
        lab = to_lab(image)
        first = unsnapped(lab, mask, palette)
        if palette.shares.isnan().all():
            return first
        # Shadows and features take their area from the things' colours, so the shares are asked for again, less that error.
        nearest = torch.cdist(snap(first, palette.colors, 0.0)[0].flatten(1).T.cpu(), palette.colors).argmin(1)
        found = F.normalize(nearest.bincount(mask.flatten().cpu(), len(palette.colors)), 1, dim=0)
        return unsnapped(lab, mask, palette._replace(shares=(2 * palette.shares - found).clamp(min=0)))

    poster = snap(edit_within(WORKING_PIXELS, flattened, image, mask), palette.colors, POSTER_SOFTNESS, monitor.progress)
    return blend(image, poster, mask, amount)
