"""Giving a picture the colours of a reference, in the reference's proportions."""

from torch import Tensor

from ..imaging.enlarging import edit_within
from ..imaging.palettes.transport import COLOR_SAMPLES, match_colors, sample_places
from .painter import blend

WORKING_PIXELS = 512**2


def recolor(image: Tensor, mask: Tensor, amount: float, colors: Tensor) -> Tensor:
    """The pixels in `mask` become distributed as `colors` (N, 3) are."""

    def matched(image: Tensor, mask: Tensor) -> Tensor:
        return match_colors(image, sample_places(mask, COLOR_SAMPLES), colors)

    return blend(image, edit_within(WORKING_PIXELS, matched, image, mask), mask, amount)
