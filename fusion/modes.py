"""How each kind of source is mixed. Every mode takes pictures (1, 3, H, W) and their priors, and gives a picture and shares.

Priors are (N, 1, 1, 1) or (N, 1, H, W): the user's balance times the masks.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..energies.reference import luma
from .pyramid import expand, gaussian, reduce, smooth

Mixed = tuple[Tensor, Tensor]


def _shares(saliency: Tensor, power: int, priors: Tensor) -> Tensor:
    """Weights (N, 1, h, w) that sum to 1, by `saliency` to a `power` of two. Sources that are equally flat share equally."""
    while priors.shape[2] > saliency.shape[2] or priors.shape[3] > saliency.shape[3]:
        priors = reduce(priors)
    weights = saliency + 1e-9
    weights.div_(_across(torch.maximum, weights)).clamp_(min=1e-6 ** (1 / power))
    for _ in range(power.bit_length() - 1):
        weights.square_()
    # The sharper the contest, the more the user's preference must weigh to be felt.
    preference = (priors / _across(torch.maximum, priors).clamp(min=1e-30)) ** max(1, power / 2)
    weights.mul_(preference.clamp_(min=1e-18))
    return weights.div_(_across(torch.add, weights))


def _across(operation: Callable[[Tensor, Tensor], Tensor], planes: Tensor | Sequence[Tensor]) -> Tensor:
    """A reduction over two or more planes. Pair by pair is several times quicker than torch's own along a short axis."""
    return functools.reduce(operation, planes)


def _mix(images: Sequence[Tensor], shares: Tensor) -> Tensor:
    mixed = images[0] * shares[0]
    for image, share in zip(images[1:], shares[1:], strict=True):
        mixed.addcmul_(image, share)
    return mixed


def _lumas(images: Sequence[Tensor]) -> Tensor:
    return torch.cat([luma(image) for image in images])


def _colored(tone: Tensor, images: Sequence[Tensor], lumas: Tensor, priors: Tensor, dimming: bool = False) -> Tensor:
    """`tone` with the sources' colour, each as far as it has any. Colour that would leave the gamut shrinks, keeping its hue."""
    tone = tone.clamp_(0, 1)
    vivid = torch.stack([_across(torch.maximum, image[0]).sub_(_across(torch.minimum, image[0])) for image in images])[:, None]
    shares = vivid.mul_(priors).add_(1e-12).div_(_across(torch.add, vivid))
    base = _mix(lumas.split(1), shares)
    chroma = _mix(images, shares).sub_(base)
    up = (1 - tone).div_(_across(torch.maximum, chroma[0]).clamp_(min=1e-9))
    down = tone / _across(torch.minimum, chroma[0]).neg_().clamp_(min=1e-9)
    scale = up.clamp_(max=down).clamp_(max=1)
    if dimming:
        # What a dark source says of colour is mostly its sensor's noise, which would tint whatever another source lights up.
        scale *= base.add_(0.02).div_(tone + 0.02).clamp_(max=1)
    return chroma.mul_(scale).add_(tone)


def _by_bands(lumas: Tensor, base_shares: Tensor, priors: Tensor, depth: int, power: int, carry: float) -> Mixed:
    """Each Laplacian band goes to the source with the most energy there, and the base by `base_shares`.

    `carry` adds the finer bands' energy to a band's own, so that all the bands of one edge come from one source.
    """
    levels = gaussian(lumas, depth)
    bands = [fine - expand(coarse, fine) for fine, coarse in pairwise(levels)]
    shares: list[Tensor] = []
    energy = None
    for band in bands:
        own = smooth(reduce(band.square()))
        energy = own if energy is None else own.add_(reduce(energy), alpha=carry)
        shares.append(_shares(energy, power, priors))
    fused = gaussian(_mix(lumas.split(1), base_shares), depth)[-1]
    for band, share in zip(bands[::-1], shares[::-1], strict=True):
        fused = _mix(band.split(1), expand(share, band)).add_(expand(fused, band))
    return fused, shares[0]


def infrared(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    """The brighter source sets the tone, so warm things stay bright."""
    lumas = _lumas(images)
    tone, shares = _by_bands(lumas, _shares(lumas, 4, priors), priors, depth=6, power=8, carry=1)
    # A halo is a broad patch that is brighter or darker than every source. Fine overshoot is just detail.
    tone -= expand(smooth(reduce(tone - tone.clamp(_across(torch.minimum, lumas), _across(torch.maximum, lumas))), 5), tone)
    return _colored(tone, images, lumas, priors, dimming=True), shares


def exposure(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    """The source nearest a good exposure sets the tone."""
    lumas = _lumas(images)
    exposed = _shares((lumas - 0.6).square_().mul_(-0.5 / 0.3**2).exp_(), 1, priors)
    tone, shares = _by_bands(lumas, exposed, priors, depth=max(1, min(lumas.shape[2:]).bit_length() - 3), power=2, carry=2)
    return _colored(tone, images, lumas, priors), shares


def focus(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    """The sharpest source gives the whole pixel. Sharpness is judged over a wider area in a larger picture."""
    lumas = _lumas(images)
    halvings = 2 + (min(lumas.shape[2:]) // 1024).bit_length()
    votes = _shares(smooth(gaussian((lumas - smooth(lumas)).square_(), halvings)[-1]), 8, priors)
    shares = _shares(expand(smooth(votes), lumas), 4, priors.sign())
    return _mix(images, shares), shares


def medical(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    """Structure and brightness decide, pixel by pixel, so a black background stays black."""
    lumas = _lumas(images)
    slope = torch.zeros_like(lumas)
    slope[:, :, 1:] = lumas.diff(dim=2).square_()
    slope[..., 1:] += lumas.diff(dim=3).square_()
    saliency = expand(smooth(reduce(slope), 8), lumas).addcmul(lumas, lumas, value=0.003)
    shares = _shares(saliency, 16, priors)
    return _colored(_mix(lumas.split(1), shares), images, lumas, priors), shares


def blend(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    shares = priors / priors.sum(0).clamp(min=1e-30)
    return _mix(images, shares), shares


MODES: dict[str, Callable[[Sequence[Tensor], Tensor], Mixed]] = {
    mode.__name__: mode for mode in (infrared, exposure, focus, medical, blend)
}
