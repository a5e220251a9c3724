"""ComfyUI's images and masks, checked and turned into the pack's (B, C, H, W)."""

import math

import torch
from torch import Tensor

from ..imaging.reference import Reference
from ..imaging.resample import stretch

MOST_IMAGES = 64
MOST_PIXELS = 2**28
MOST_OVERSHOOT = 4  # sharpening and summed masks stay under this


def is_placeholder(mask: Tensor | None) -> bool:
    """Load Image gives 64 x 64 zeros for a picture that has no mask."""
    return mask is not None and mask.shape[-2:] == (64, 64) and not mask.any()


def _check_range(planes: Tensor, low: float, high: float, name: str) -> None:
    """Overshoot and highlights are clamped. A picture on another scale would be clamped to plain white or black."""
    if high > MOST_OVERSHOOT and (planes > 1).sum() > (planes > 0).sum() / 2:
        scale = next((f"{top}" for top in (255, 65535) if high <= top), f"{high:g}")
        raise ValueError(
            f"'{name}' has values up to {high:g}, as if from 0 to {scale}; they must be from 0 to 1. Divide it by {scale}."
        )
    if -1.01 < low < -0.5 and high < 1.01:
        raise ValueError(
            f"'{name}' has values down to {low:.2g}, as if from -1 to 1; they must be from 0 to 1. Add 1 and halve it."
        )


def _check(planes: Tensor, name: str) -> Tensor:
    count, _, height, width = planes.shape
    if not planes.numel():
        raise ValueError(f"'{name}' is empty. Connect at least one picture.")
    if count * height * width > MOST_PIXELS:
        raise ValueError(
            f"'{name}' holds {count * height * width / 1e6:.0f} megapixels; the limit is {MOST_PIXELS / 1e6:.0f}. Scale it down."
        )
    low, high = map(float, planes.movedim(1, -1).aminmax())
    if not math.isfinite(low + high):
        raise ValueError(f"'{name}' holds NaN or infinity. Check the node that made it.")
    planes = planes.cpu().float()
    _check_range(planes, low, high, name)
    return planes if low >= 0 and high <= 1 else planes.clamp(0, 1)


def to_mask(mask: Tensor | None, name: str) -> Tensor | None:
    if mask is None or is_placeholder(mask):
        return None
    return _check(mask.reshape(-1, 1, *mask.shape[-2:]), name)


def to_image(image: Tensor, name: str) -> tuple[Tensor, Tensor | None]:
    """RGB, and the alpha channel if there is one."""
    planes = _check(image[:, None] if image.ndim == 3 else image.movedim(-1, 1), name)
    color = planes[:, :3] if planes.shape[1] >= 3 else planes[:, :1].expand(-1, 3, -1, -1)
    return color, planes[:, -1:] if planes.shape[1] in (2, 4) else None


def per_image(mask: Tensor, image: Tensor, name: str) -> Tensor:
    """`mask` at the size and count of `image`."""
    if len(mask) not in (1, len(image)):
        raise ValueError(f"'{name}' holds {len(mask)} masks for {len(image)} pictures. Give one mask, or one for each.")
    if mask.shape[2:] != image.shape[2:]:
        mask = stretch(mask, (image.shape[2], image.shape[3]))
    return mask.expand(len(image), -1, -1, -1)


def to_reference(image: Tensor, ignore: Tensor | None = None) -> Reference:
    if len(image) > MOST_IMAGES:
        raise ValueError(f"'image' holds {len(image)} pictures; the limit is {MOST_IMAGES}. Pick the most typical ones.")
    color, alpha = to_image(image, "image")
    if (mask := to_mask(ignore, "ignore")) is not None:
        wanted = 1 - per_image(mask, color, "ignore")
        alpha = wanted if alpha is None else alpha * wanted
    reference = Reference.whole(color) if alpha is None else Reference(color, alpha)
    if not reference.keep.amax():
        raise ValueError(
            "All of 'image' is transparent or ignored. 'ignore' marks what to leave out: invert it, or disconnect it."
        )
    return reference


def from_image(image: Tensor) -> Tensor:
    return image.cpu().float().expand(-1, 3, -1, -1).movedim(1, -1).contiguous()


def with_alpha(images: Tensor, alpha: Tensor | None) -> Tensor:
    """ComfyUI's `images` with the alpha channel that `to_image` took off."""
    return images if alpha is None else torch.cat([images, alpha.movedim(1, -1).expand(len(images), -1, -1, -1)], -1)
