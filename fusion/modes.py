"""How each kind of source is mixed. A mode takes layers of one size, and gives the picture and its weight map."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import luma
from ..imaging.resample import Size
from .bands import BandFusion
from .color import by_strips, chroma, with_luma
from .layers import Layer, WeightedMean, log_weight
from .pyramid import expand, halve, local_mean, reduce, size_of, smooth

Mixed = tuple[Tensor, Tensor]

# Highlights roll off from the knee to the ceiling, which is just short of white.
KNEE, CEILING = 0.9, 0.985
SHADOW_FLOOR = 0.8  # of the frames' mean luma, in which the well exposed count most
# To keep a sharp source's detail legible, the luma changes by at most the first, and by at most the second times that detail's
# RMS. A larger change would erase the outline of a warm object.
MOST_CLUTTER, CLUTTER_PER_DETAIL = 0.1, 8.0


def _sharpness(grey: Tensor) -> Tensor:
    """The finest detail's energy over that of detail four times as large: about 0.3, and 0.05 in an enlarged picture."""
    # The middle of a large picture tells as much.
    top, left = (max(0, side - 1024) // 2 for side in size_of(grey))
    middle = grey[..., top : top + 1024, left : left + 1024]
    fine, coarse = ((level - smooth(level)).square().mean() + 1e-9 for level in (middle, reduce(middle, 2)))
    return (fine / coarse).view(1, 1, 1, 1)


def _keep_legible(tone: Tensor, sharp: Tensor, strength: float) -> Tensor:
    """Gives the luma `sharp` its detail back where it is busiest, which a softer source's contrast would outvote."""
    detail, fused_detail = sharp - local_mean(sharp, 2), tone - local_mean(tone, 2)
    own, fused = (smooth(reduce(band.square(), 3)) + 1e-6 for band in (detail, fused_detail))
    # Where the two are correlated, even inversely, they show the same thing and it is legible already.
    shared = smooth(reduce(detail * fused_detail, 3)).square() / (own * fused)
    busy = (own / own.median() - 1).clamp(0, 1) * (2 - 5 * shared).clamp(0, 1)
    # Beside the other source's contrast it would look faint, so it is strengthened by up to half.
    gain = (fused / own).sqrt().clamp(1, 1.5)
    limit = expand((CLUTTER_PER_DETAIL * own.sqrt()).clamp(max=MOST_CLUTTER), tone)
    change = detail.mul_(expand(gain, tone)).sub_(fused_detail).clamp_(-limit, limit)
    tone = change.mul_(expand(strength * busy, tone)).add_(tone)
    # Darken locally, so that the added detail does not clip.
    overflow = F.max_pool2d(tone - sharp.clamp(min=KNEE), 4, ceil_mode=True).clamp(min=0)
    return tone.sub_(expand(strength * smooth(overflow, 2), tone))


def infrared(layers: Iterable[Layer], size: Size) -> Mixed:
    """The brighter source sets the tone, so warm things stay bright."""
    bands = BandFusion(depth=6, power=8, carry=1, tone=lambda grey: grey**4)
    color, sharpest, sharpnesses = WeightedMean(), WeightedMean(), []
    for layer in layers:
        grey = luma(layer.image)
        bands.add(grey, layer)
        color.add(log_weight(halve(chroma(layer.image)), 1, layer.prior), layer.image)
        sharpnesses.append(_sharpness(grey))
        sharpest.add(log_weight(sharpnesses[-1], 8, layer.prior), grey)
    tone, weights = bands.result(bands.extremes)
    # Two sensors of like resolution differ in sharpness by up to twice.
    if strength := float((max(sharpnesses) / min(sharpnesses) / 2 - 1).clamp(0, 1)):
        tone = _keep_legible(tone, sharpest.values[0], strength)

    def join(color: Tensor, tone: Tensor) -> Tensor:
        # What a dark source says of colour is mostly its sensor's noise, which would tint whatever another source lights up.
        return with_luma(color, tone, ((luma(color) + 0.02) / (tone.clamp(0, 1) + 0.02)).clamp(max=1))

    return by_strips(join, color.values[0], tone), weights


def _chroma_gain(color: Tensor, tone: Tensor) -> Tensor:
    """Exposure scales chroma as it does luma. The offset and the limit keep a black frame's noise and cast from being amplified."""
    return ((tone + 0.05) / (luma(color) + 0.05)).clamp_(max=2.5)


def _with_headroom(tone: Tensor, color: Tensor) -> Tensor:
    """`tone`, darkened in place around the highlights that would leave no room for their colour and detail."""
    broad_tone, broad_color = halve(tone, 2), halve(color, 2)
    peak = broad_color.amax(1, keepdim=True)
    wanted = broad_tone + (peak - luma(broad_color)) * _chroma_gain(broad_color, broad_tone)
    excess = (wanted / peak.clamp(min=CEILING)).clamp(min=1)
    return tone.div_(expand(local_mean(excess, max(0, min(size_of(tone)).bit_length() - 9)), tone))


def _develop(color: Tensor, tone: Tensor) -> Tensor:
    """Joins a bracket's colour and luma. Nothing is clipped that is not in `color`, which means in every frame."""
    peak = color.amax(1, keepdim=True)
    knee, ceiling = peak.clamp(min=KNEE), peak.clamp(min=CEILING)
    room = ceiling - knee + 1e-6
    tone = tone.minimum(knee).clamp(min=0) + room * ((tone - knee).clamp(min=0) / room).tanh()
    return with_luma(color, tone, _chroma_gain(color, tone), ceiling)


def exposure(layers: Iterable[Layer], size: Size) -> Mixed:
    """The source nearest a good exposure sets the tone. Colour comes from the brightest one that clips no channel."""
    bands = BandFusion(
        depth=min(size).bit_length() - 3,
        power=2,
        carry=2,
        tone=lambda grey: torch.exp(-0.5 * ((grey - 0.6) / 0.3) ** 2),
        # Under a gamma of 2.2, the variance of a sensor's noise falls about as the cube of the luma.
        cleanness=lambda grey: (grey / 0.6).clamp_(0.03, 1) ** 3,
    )
    color = WeightedMean()
    for layer in layers:
        bands.add(luma(layer.image), layer)
        peak = halve(layer.image.amax(1, keepdim=True))
        unclipped = ((1 - peak) / 0.2).clamp_(0.03, 1)
        color.add(log_weight((peak + 0.01) * unclipped, 3, layer.prior), layer.image)
    tone, weights = bands.result((SHADOW_FLOOR * bands.base.values[0], None))
    return by_strips(_develop, color.values[0], _with_headroom(tone, color.values[0])), weights


def focus(layers: Iterable[Layer], size: Size) -> Mixed:
    """Each band comes from the sharpest source, with its colour. Choosing whole pixels instead leaves a rim around every outline."""
    bands = BandFusion(depth=min(size).bit_length() - 6, power=4, carry=8, blur=2)
    for layer in layers:
        bands.add(layer.image, layer)
    image, weights = bands.result()
    return image.clamp_(0, 1), weights


def _hot_spots(grey: Tensor, slope: Tensor, colorfulness: Tensor) -> Tensor:
    """How far smooth grey patches stand above their surroundings. They have neither edges nor colour to show them."""
    height = (grey - local_mean(grey, 3)).clamp(min=0)
    return height * (1 - colorfulness / 0.1).clamp(min=0) * height**2 / (height**2 + 100 * slope + 1e-9)


def medical(layers: Iterable[Layer], size: Size) -> Mixed:
    """Structure and brightness decide, pixel by pixel, so a black background stays black. Hot spots glow through."""
    structure, color, hottest = WeightedMean(), WeightedMean(), WeightedMean()
    for layer in layers:
        grey, colorfulness = luma(layer.image), chroma(layer.image)
        slope = grey.diff(dim=2, prepend=grey[:, :, :1]).square_() + grey.diff(dim=3, prepend=grey[..., :1]).square_()
        slope, broad = smooth(reduce(slope, 2), 3), reduce(grey, 2)
        structure.add(log_weight(expand(slope, grey).addcmul_(grey, grey, value=0.001), 16, layer.prior), grey, layer.swatch)
        color.add(log_weight(colorfulness, 1, layer.prior), layer.image)
        spots = _hot_spots(broad, slope, reduce(colorfulness, 2))
        hottest.add(log_weight(spots, 2, layer.prior), spots, broad)
    (tone, weights), (spots, broad) = structure.values, hottest.values
    # Add only the hot spots' luma that the result lacks.
    glow = (1.5 * spots).minimum(broad - reduce(tone, 2)).clamp(min=0)
    return by_strips(with_luma, color.values[0], tone + expand(smooth(glow), tone)), weights


def blend(layers: Iterable[Layer], size: Size) -> Mixed:
    mean = WeightedMean()
    for layer in layers:
        mean.add(log_weight(torch.ones_like(layer.prior), 1, layer.prior), layer.image, layer.swatch)
    return mean.values[0], mean.values[1]


MODES: dict[str, Callable[[Iterable[Layer], Size], Mixed]] = {
    mode.__name__: mode for mode in (infrared, exposure, focus, medical, blend)
}
