"""A palette as a colourist would apply it: whole things take a colour, and keep their light and shade."""

import torch
from torch import Tensor

from ..imaging.color import from_lab, to_lab
from ..imaging.enlarging import edit_within
from ..imaging.faces import ovals
from .assignment import Palette, assign, saturation
from .painter import blend
from .patches import Patches
from .skin import skin_and_heads

WORKING_PIXELS = 448**2
# How far the things of one colour go, on average, to its lightness. More would show the colours better, and flatten the picture.
RELIGHTING = {"natural": 0.4, "hues only": 0.0, "lightness only": 1.0}
# Things keep this much of how their hue varies, or they look dyed.
VARIATION = 0.3


def grade(
    image: Tensor, mask: Tensor, amount: float, palette: Palette, look: str, keep_skin: bool, faces: Tensor | None = None
) -> Tensor:
    """Each pixel becomes a tint or a shade of its thing's colour. Beyond an amount of 1, things lose their shading."""

    def graded(image: Tensor, mask: Tensor) -> Tensor:
        lab, colors = to_lab(image), palette.lab
        patches = Patches.of(lab, mask)
        chosen = assign(patches, palette, patches.mean(skin_and_heads(lab, faces)) if keep_skin else None)
        areas = patches.area[:, None] * chosen[:, :-1]
        usual = patches.colors.T @ areas / areas.sum(0).clamp(min=1e-9)
        weights = patches.spread(chosen, lab)[:, :-1]
        if keep_skin and faces is not None:
            weights = weights * (1 - ovals(faces, lab))

        def at_pixels(values: Tensor) -> Tensor:
            return torch.einsum("bkhw,k->bhw", weights, values.to(lab))[:, None]

        lightness, painted, target = lab[:, :1], weights.sum(1, keepdim=True), colors[:, 0]
        # The parabola leaves black and white where they are, so no detail is clipped.
        lightness = lightness + RELIGHTING[look] * at_pixels(target - usual[0]) * lightness * (100 - lightness) / 50**2
        if look != "hues only":
            lightness = lightness + (1 - max(amount, 1.0) ** -0.5) * (at_pixels(target) - painted * lightness)
        saturated = weights * saturation(lightness, target.to(lab).view(-1, 1, 1))
        chroma = torch.einsum("bkhw,kc->bchw", saturated, colors[:, 1:].to(lab)) + (1 - painted) * lab[:, 1:]
        chroma += VARIATION * (painted * lab[:, 1:] - torch.cat([at_pixels(usual[1]), at_pixels(usual[2])], 1))
        return from_lab(torch.cat([lightness, lab[:, 1:] if look == "lightness only" else chroma], 1))

    return blend(image, edit_within(WORKING_PIXELS, graded, image, mask), mask, amount)
