"""The steps that go pixel by pixel: parting luma from colour, joining them again, and mixing. Pictures are (3, H, W).

ComfyUI's pictures have their channels interleaved, and torch is several times slower on those than on planes. So they are
read and written a channel at a time, and large ones in strips, which keeps what is held in between small.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..imaging.color import luma
from .shares import Priors, mix

PIXELS_PER_THREAD = 2**17
SOURCE_COLORS = ((1.0, 0.6, 0.1), (0.1, 0.5, 1.0), (0.3, 0.9, 0.3), (0.9, 0.2, 0.7), (1.0, 1.0, 1.0), (0.5, 0.3, 0.9))


def _strips(*planes: Tensor) -> Iterable[tuple[Tensor, ...]]:
    count = -(-planes[0].shape[-2:].numel() // (PIXELS_PER_THREAD * torch.get_num_threads()))
    return [planes] if count == 1 else zip(*(plane.chunk(count, -2) for plane in planes), strict=True)


def _interleaved(like: Tensor) -> Tensor:
    return like.new_empty(*like.shape[-2:], 3).movedim(2, 0)


def _is_grey(image: Tensor) -> bool:
    red, green, blue = image.unbind()
    return red.equal(green) and red.equal(blue)


def lumas_of(images: Sequence[Tensor]) -> Tensor:
    lumas = images[0].new_empty(len(images), *images[0].shape[1:])
    for plane, image in zip(lumas.split(1), images, strict=True):
        luma(image, out=plane)
    return lumas


def parted(images: Sequence[Tensor], priors: Priors) -> tuple[Tensor, Tensor | None]:
    """The lumas (N, H, W), and the joint colour, to which each picture gives as far as it has any. None if all are grey."""
    lumas, tinted = images[0].new_empty(len(images), *images[0].shape[1:]), []
    for index, image in enumerate(images):
        if _is_grey(image):
            lumas[index] = image[0]
        else:
            tinted.append(index)
    if not tinted:
        return lumas, None

    def weight(planes: Tensor, prior: Tensor) -> Tensor:
        return planes.amax(0).sub_(planes.amin(0)).mul_(prior).clamp_(min=1e-12)

    color, (first, *others) = lumas.new_empty(images[0].shape), tinted
    priors = (lumas.new_ones(()) if priors is None else priors).expand_as(lumas)
    for joint, greys, prior, *strips in _strips(color, lumas, priors, *images):
        luma(joint.copy_(strips[first]), out=greys[first, None])
        if others:
            total = weight(joint, prior[first])
        for index in others:
            planes = strips[index].contiguous()
            luma(planes, out=greys[index, None])
            own = weight(planes, prior[index])
            joint.lerp_(planes, own.div_(total.add_(own)))
    return lumas, color


def joined(tone: Tensor, color: Tensor | None, dimming: bool = False) -> Tensor:
    """The luma `tone` (H, W), which is used up, with the chroma of `color`. That shrinks to stay in gamut, keeping its hue."""
    picture, tone = _interleaved(tone), tone.clamp_(0, 1)
    if color is None:
        for channel in picture:
            channel.copy_(tone)
        return picture
    for out, grey, planes in _strips(picture, tone, color):
        base = luma(planes)[0]
        up = planes.amax(0).sub_(base).div_(1 + 1e-6 - grey)
        down = (base - planes.amin(0)).div_(grey + 1e-6)
        excess = up.clamp_(min=down).clamp_(min=1)
        if dimming:
            # What a dark source says of colour is mostly its sensor's noise, which would tint whatever another source lights up.
            excess *= (grey + 0.02).div_(base + 0.02).clamp_(min=1)
        lift = grey.addcdiv_(base, excess, value=-1)
        for channel, plane in zip(out, planes, strict=True):
            torch.addcdiv(lift, plane, excess, out=channel)
        out.clamp_(0, 1)
    return picture


def mixed(images: Sequence[Tensor], shares: Tensor) -> Tensor:
    picture = _interleaved(shares)
    for out, share, *strips in _strips(picture, shares, *images):
        for channel, *planes in zip(out, *strips, strict=True):
            channel.copy_(mix(planes, share))
        out.clamp_(0, 1)
    return picture


def weight_map(shares: Tensor) -> Tensor:
    """`shares` as a picture, with a colour for each source. This is `mix` on numbers, which torch would broadcast slowly."""
    picture = _interleaved(shares)
    colors = [SOURCE_COLORS[index % len(SOURCE_COLORS)] for index in range(len(shares) + 1)]
    for out, (share, *others) in _strips(picture, shares):
        for channel, (first, second, *later) in zip(out, zip(*colors, strict=True), strict=True):
            torch.add(first, share, alpha=second - first, out=channel)
            for other, value in zip(others, later, strict=True):
                channel.add_(other, alpha=value - first)
    return picture
