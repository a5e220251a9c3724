"""Judge content, layout and edges with what does not guide: ResNet-18, and plain arithmetic. Images are (B, 3, H, W) in 0..1."""

from functools import cache
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@cache
def _resnet() -> Any:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval().requires_grad_(False).to(DEVICE)


def _resize(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images.to(DEVICE), (side, side), mode="bilinear", antialias=True)


def _maps(images: Tensor, layers: list[int]) -> list[Tensor]:
    return _resnet().forward_intermediates((_resize(images, 256) - 0.45) / 0.225, indices=layers, intermediates_only=True)


def content_distance(images: Tensor, reference: Tensor) -> Tensor:
    """One minus the cosine between pooled last features. Shape (B,)."""
    ours, theirs = (_maps(x, [4])[0].mean((2, 3)) for x in (images, reference))
    return 1 - F.cosine_similarity(ours, theirs).cpu()


def layout_distance(images: Tensor, reference: Tensor) -> Tensor:
    """One minus the cosine between the third stage's features, place by place. Shape (B,)."""
    return 1 - F.cosine_similarity(_maps(images, [3])[0], _maps(reference, [3])[0]).mean((1, 2)).cpu()


def matched(these: Tensor, those: Tensor, tolerance: int) -> Tensor:
    """The share of one binary map (B, 1, H, W) that lies within `tolerance` pixels of another. Shape (B,)."""
    offsets = torch.arange(-tolerance, tolerance + 1)
    disc = (offsets[:, None] ** 2 + offsets**2 <= tolerance**2).float()[None, None]
    near = F.conv2d(those.float(), disc, padding=tolerance) > 0.5
    return (these * near).sum((1, 2, 3)) / these.sum((1, 2, 3)).clamp(min=1)


def edge_score(edges: Tensor, lines: Tensor, tolerance: int = 3) -> Tensor:
    """The F-score of `edges` against `lines`. Shape (B,)."""
    precision, recall = matched(edges, lines, tolerance), matched(lines, edges, tolerance)
    return 2 * precision * recall / (precision + recall).clamp(min=1e-8)


def psnr(images: Tensor, reference: Tensor) -> Tensor:
    return -10 * (images - reference).square().mean((1, 2, 3)).log10()
