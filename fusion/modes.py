"""How each kind of source is mixed. Every mode takes pictures (1, 3, H, W) and their priors, and gives a picture and shares.

Priors are (N, 1, 1, 1) or (N, 1, H, W): the user's balance times the masks.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..energies.reference import LUMA
from .pyramid import expand, gaussian, reduce, smooth

Mixed = tuple[Tensor, Tensor]


def _shares(saliency: Tensor, power: float, priors: Tensor) -> Tensor:
    """Weights (N, 1, h, w) that sum to 1. Sources that are equally flat share equally."""
    saliency = saliency + 1e-9
    weights = saliency.div_(saliency.amax(0)).clamp_(min=1e-6 ** (1 / power)).pow_(power)
    while priors.shape[2] > weights.shape[2] or priors.shape[3] > weights.shape[3]:
        priors = reduce(priors)
    # The sharper the contest, the more the user's preference must weigh to be felt.
    weights = weights.mul_((priors / priors.amax(0).clamp(min=1e-30)) ** max(1, power / 2)).add_(1e-36)
    return weights.div_(weights.sum(0))


def _mix(images: Sequence[Tensor], shares: Tensor) -> Tensor:
    mixed = images[0] * shares[0]
    for image, share in zip(images[1:], shares[1:], strict=True):
        mixed.addcmul_(image, share)
    return mixed


def _lumas(images: Sequence[Tensor]) -> Tensor:
    weights = torch.tensor(LUMA).to(images[0])
    return torch.stack([image.movedim(1, -1) @ weights for image in images])


def _colored(luma: Tensor, images: Sequence[Tensor], lumas: Tensor, priors: Tensor, dimming: bool = False) -> Tensor:
    """`luma` with the sources' colour, each as far as it has any. Colour that would leave the gamut shrinks, keeping its hue."""
    luma = luma.clamp(0, 1)
    planes = [image.unbind(1) for image in images]
    vivid = torch.stack([r.maximum(g).maximum(b).sub_(r.minimum(g).minimum(b)) for r, g, b in planes]).mul_(priors).add_(1e-12)
    if vivid.amax() < 1e-6:
        return luma.repeat(1, 3, 1, 1)
    shares = vivid.div_(vivid.sum(0))
    base = _mix(lumas.split(1), shares)
    chroma = [_mix([plane[channel] for plane in planes], shares).unsqueeze(0).sub_(base) for channel in range(3)]
    up = (1 - luma).div_(chroma[0].maximum(chroma[1]).maximum(chroma[2]).clamp_(min=1e-9))
    down = luma / chroma[0].minimum(chroma[1]).minimum(chroma[2]).neg_().clamp_(min=1e-9)
    scale = up.minimum(down).clamp_(max=1)
    if dimming:
        # What a dark source says of colour is mostly its sensor's noise, which would tint whatever another source lights up.
        scale *= ((base + 0.02) / (luma + 0.02)).clamp_(max=1)
    return torch.stack([torch.addcmul(luma, part, scale)[:, 0] for part in chroma], -1).movedim(-1, 1)


def _by_bands(lumas: Tensor, base_shares: Tensor, priors: Tensor, depth: int, power: float, carry: float) -> Mixed:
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
    luma, shares = _by_bands(lumas, _shares(lumas, 4, priors), priors, depth=6, power=10, carry=1)
    # A halo is a broad patch that is brighter or darker than every source. Fine overshoot is just detail.
    luma -= expand(smooth(reduce(luma - luma.clamp(lumas.amin(0), lumas.amax(0))), 5), luma)
    return _colored(luma, images, lumas, priors, dimming=True), shares


def exposure(images: Sequence[Tensor], priors: Tensor) -> Mixed:
    """The source nearest a good exposure sets the tone."""
    lumas = _lumas(images)
    exposed = _shares((lumas - 0.6).square_().mul_(-0.5 / 0.3**2).exp_(), 1, priors)
    luma, shares = _by_bands(lumas, exposed, priors, depth=max(1, min(lumas.shape[2:]).bit_length() - 3), power=2, carry=2)
    return _colored(luma, images, lumas, priors), shares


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


MODES: dict[str, Callable[[Sequence[Tensor], Tensor], Mixed]] = {mode.__name__: mode for mode in (infrared, exposure, focus, medical, blend)}
