"""How each kind of source is mixed. Every mode takes pictures (3, H, W) and their priors, and gives a picture and shares."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .bands import by_bands
from .pixels import joined, lumas_of, mixed, parted
from .pyramid import expand, reduce, smooth
from .shares import Priors, as_shares, coarser, contest, mix, won

Mixed = tuple[Tensor, Tensor]


def _brightest(lumas: Tensor, priors: Priors) -> Tensor:
    return won(lumas, 4, priors)


def _best_exposed(lumas: Tensor, priors: Priors) -> Tensor:
    return won((lumas - 0.6).square_().mul_(-0.5 / 0.3**2).exp_(), 1, priors)


def infrared(images: Sequence[Tensor], priors: Priors) -> Mixed:
    """The brighter source sets the tone, so warm things stay bright."""
    lumas, color = parted(images, priors)
    tone, shares = by_bands(lumas, priors, _brightest, depth=6, power=8, carry=1, remove_halos=True)
    return joined(tone, color, dimming=True), shares


def exposure(images: Sequence[Tensor], priors: Priors) -> Mixed:
    """The source nearest a good exposure sets the tone."""
    lumas, color = parted(images, priors)
    tone, shares = by_bands(lumas, priors, _best_exposed, depth=min(lumas.shape[1:]).bit_length() - 3, power=2, carry=2)
    return joined(tone, color), shares


def focus(images: Sequence[Tensor], priors: Priors) -> Mixed:
    """The sharpest source gives the whole pixel. Sharpness is judged over a wider area in a larger picture."""
    lumas = lumas_of(images)
    halvings = 2 + (min(lumas.shape[1:]) // 1024).bit_length()
    votes = contest(reduce(smooth(lumas).sub_(lumas).square_(), halvings, blur=1), 8, coarser(priors, halvings))
    shares = won(expand(smooth(votes.div_(votes.sum(0))), lumas, halvings), 4, None if priors is None else priors.sign())
    return mixed(images, shares), shares


def medical(images: Sequence[Tensor], priors: Priors) -> Mixed:
    """Structure and brightness decide, pixel by pixel, so a black background stays black."""
    lumas, color = parted(images, priors)
    slope = torch.zeros_like(lumas)
    for axis in (1, 2):
        step = lumas.diff(dim=axis)
        slope.narrow(axis, 1, step.shape[axis]).addcmul_(step, step)
    saliency = expand(reduce(slope, 2, blur=3), lumas, 2).addcmul_(lumas, lumas, value=0.001)
    shares = won(saliency, 16, priors)
    return joined(mix(lumas, shares), color), shares


def blend(images: Sequence[Tensor], priors: Priors) -> Mixed:
    weights = images[0].new_ones(len(images), 1, 1) if priors is None else priors + 1e-30
    shares = as_shares(weights).expand(-1, *images[0].shape[1:])
    return mixed(images, shares), shares


MODES: dict[str, Callable[[Sequence[Tensor], Priors], Mixed]] = {
    mode.__name__: mode for mode in (infrared, exposure, focus, medical, blend)
}
