"""Gradient descent on a picture: one optimiser, on the latent or on the pixels."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..energies.energy import Descent, View, draw_jitter
from ..imaging.resample import resize
from ..imaging.tiles import Decoder
from .objective import autograd

# The first update's size: in the picture's range of 0..1, and in the latent's own standard deviations. Larger ones lose the subject.
PIXEL_RATE, LATENT_RATE = 0.04, 0.13
# Pixels move on a pyramid, finest level first, so that a whole stroke can form in a few updates.
LEVEL_GAINS = (1.0, 0.8, 0.5, 0.3)
# Adam's two decay rates. They are short, as a descent is.
MOMENTUM, POWER_MOMENTUM = 0.7, 0.9
LAST_RATE = 0.4  # of the first, so that the picture settles
OUT_OF_GAMUT = 10.0  # the weight of the squared excess over 0..1, which would be clipped away


def _adam(
    descent: Descent, draw: Callable[[], Tensor], parameters: Sequence[Tensor], rates: Sequence[float], tick: Callable[[], None]
) -> Tensor:
    """Lowers the loss of the picture `draw()` by changing `parameters`. Gives whether any update was not finite, and so dropped.

    This is Adam, but its second moment is shared by all channels and 3 x 3 neighbours. Moments of their own would turn the
    gradient into its sign, which is grain.
    """
    velocities, powers = [torch.zeros_like(p) for p in parameters], [torch.zeros_like(p[:, :1]) for p in parameters]
    broken = parameters[0].new_zeros((), dtype=torch.bool)
    for count, jitter in enumerate(draw_jitter(descent.updates).to(broken.device), 1):
        with autograd(True):
            image = draw()
            loss = descent.loss(View(image, jitter)).sum() + OUT_OF_GAMUT * (image - image.clamp(0, 1)).square().mean()
            # Loss scaling: the gradient of a mean over all pixels would underflow in half precision. Adam is blind to the factor.
            gradients = torch.autograd.grad(loss * image[0, 0].numel(), parameters)
        finite = sum((gradient.sum() for gradient in gradients), loss.detach()).isfinite()
        broken |= ~finite
        slowed = 1 - (1 - LAST_RATE) * count / descent.updates
        for parameter, rate, gradient, velocity, power in zip(parameters, rates, gradients, velocities, powers, strict=True):
            gradient = torch.where(finite, gradient, 0)
            velocity.lerp_(gradient, 1 - MOMENTUM)
            power.lerp_(F.avg_pool2d(gradient.square().mean(1, keepdim=True), 3, 1, 1), 1 - POWER_MOMENTUM)
            step = velocity / (1 - MOMENTUM**count) / ((power / (1 - POWER_MOMENTUM**count)).sqrt() + 1e-12)
            parameter.detach().sub_(finite * descent.rate * rate * slowed * step)
        tick()
    return broken


def on_pixels(image: Tensor, descent: Descent, freedom: Tensor, tick: Callable[[], None]) -> tuple[Tensor, Tensor]:
    """`image` (1, 3, H, W) after `descent`, and whether an update was dropped. `freedom` (1, 1, H, W) scales the change."""
    (height, width), small, small_freedom = descent.size, resize(image, descent.size), resize(freedom, descent.size)
    levels = [image.new_zeros(1, 3, max(1, height >> k), max(1, width >> k), requires_grad=True) for k in range(len(LEVEL_GAINS))]

    def change() -> Tensor:
        return torch.stack([resize(level, descent.size) for level in levels]).sum(0)

    broken = _adam(descent, lambda: small + small_freedom * change(), levels, [PIXEL_RATE * gain for gain in LEVEL_GAINS], tick)
    return (image + freedom * F.interpolate(change(), image.shape[2:], mode="bicubic")).clamp(0, 1), broken


def on_latent(
    latent: Tensor, decode: Decoder, descent: Descent, freedom: Tensor, tick: Callable[[], None]
) -> tuple[Tensor, Tensor]:
    """As `on_pixels`, for a `latent` (1, C, h, w) that is seen through `decode`."""
    # Counting the change in the latent's own spread lets one rate serve every autoencoder.
    unit = latent.std() * F.adaptive_avg_pool2d(freedom, (latent.shape[2], latent.shape[3]))
    change = torch.zeros_like(latent, requires_grad=True)
    broken = _adam(descent, lambda: resize(decode(latent + unit * change), descent.size), [change], [LATENT_RATE], tick)
    return latent + unit * change.detach(), broken
