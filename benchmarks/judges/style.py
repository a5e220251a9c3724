"""Judge a style apart from its colours, with two networks that must not guide it (ResNet-18 and SigLIP).

Images are (1, 3, H, W) in 0..1. The guided and the unguided picture are both given the reference's exact colours first,
so a mere recolouring scores texture 1 and likeness 0.
"""

from functools import cache
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

SIGLIP = "google/siglip-base-patch16-224"
SUBJECTS = [
    "daisy",
    "dandelion",
    "rose",
    "sunflower",
    "tulip",
    "man",
    "woman",
    "cat",
    "cup of coffee",
    "rocket",
    "abstract pattern",
]
PHRASES = ["a picture of a {}.", "a painting of a {}.", "a photo of a {}."]
OPPOSITES = (
    ("a good picture.", "a bad picture."),
    ("a clean picture.", "a noisy picture with artifacts."),
    ("a natural picture.", "a distorted, glitchy picture."),
)


class Verdict(NamedTuple):
    texture: float  # Gram distance to the reference, as a share of the unguided picture's. Lower is better
    likeness: float  # how much nearer the reference SigLIP finds it than the unguided picture, in cosine. Higher is better
    subject: float  # SigLIP's probability for the subject, painted or not


def square(image: Tensor, side: int = 256) -> Tensor:
    height, width = image.shape[2:]
    short = min(height, width)
    top, left = (height - short) // 2, (width - short) // 2
    return F.interpolate(image[..., top : top + short, left : left + short], (side, side), mode="bilinear", antialias=True)


def recolour(image: Tensor, reference: Tensor) -> Tensor:
    """`image` with the colour distribution of `reference`, which has its size, by sliced optimal transport."""
    colours, wanted = image[0].flatten(1).T.clone(), reference[0].flatten(1).T
    generator = torch.Generator().manual_seed(0)
    for _ in range(12):
        axes = torch.linalg.qr(torch.randn(3, 3, generator=generator))[0]
        along = colours @ axes
        colours += 0.7 * (torch.empty_like(along).scatter_(0, along.argsort(0), (wanted @ axes).sort(0).values) - along) @ axes.T
    return colours.clamp(0, 1).T.reshape(image.shape)


@cache
def _resnet() -> Any:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


@cache
def _siglip() -> Any:
    return AutoModel.from_pretrained(SIGLIP).eval()


@cache
def _texts(*texts: str) -> Tensor:
    tokens = AutoTokenizer.from_pretrained(SIGLIP)(list(texts), padding="max_length", max_length=64, return_tensors="pt")
    return F.normalize(_siglip().text_model(tokens["input_ids"]).pooler_output, dim=-1)


def _subjects() -> Tensor:
    each = _texts(*(phrase.format(subject) for subject in SUBJECTS for phrase in PHRASES))
    return F.normalize(each.unflatten(0, (len(SUBJECTS), -1)).sum(1), dim=-1)


def _embedded(images: Tensor) -> Tensor:
    return F.normalize(_siglip().vision_model(2 * square(images, 224) - 1).pooler_output, dim=-1)


@torch.no_grad()
def subject_probability(image: Tensor, subject: str) -> float:
    odds = (_subjects() @ _embedded(square(image))[0] * _siglip().logit_scale.exp()).softmax(0)
    return float(odds[SUBJECTS.index(subject)])


@torch.no_grad()
def quality(images: Tensor) -> Tensor:
    """SigLIP's probability for the first of each pair of OPPOSITES, averaged, as in CLIP-IQA (Wang, Chan and Loy). Shape (B,)."""
    logits = _embedded(images) @ _texts(*sum(OPPOSITES, ())).T * _siglip().logit_scale.exp()
    return logits.unflatten(1, (-1, 2)).softmax(2)[..., 0].mean(1)


def _same_colours(guided: Tensor, unguided: Tensor, reference: Tensor) -> Tensor:
    reference = square(reference)
    return torch.cat([recolour(square(guided), reference), recolour(square(unguided), reference), reference])


@torch.no_grad()
def texture_ratio(guided: Tensor, unguided: Tensor, reference: Tensor) -> float:
    trio = _same_colours(guided, unguided, reference)
    maps = _resnet().forward_intermediates((trio - 0.45) / 0.225, indices=[0, 1, 2, 3], intermediates_only=True)
    grams = [m.flatten(2) @ m.flatten(2).mT for m in maps]
    return float(torch.stack([(g - r).norm() / (u - r).norm() for g, u, r in grams]).mean())


@torch.no_grad()
def judge(guided: Tensor, unguided: Tensor, reference: Tensor, subject: str) -> Verdict:
    """Count a picture only if its unguided twin shows the subject (0.8 or more; scikit-image's astronaut does not).

    A painted woman can be taken for a man, so look at any picture that scores low.
    """
    g, u, r = _embedded(_same_colours(guided, unguided, reference))
    return Verdict(texture_ratio(guided, unguided, reference), float((g - u) @ r), subject_probability(guided, subject))
