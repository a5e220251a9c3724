"""The loss that Style descends on: the reference's strokes, and an anchor to the subject."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.palettes.transport import sample_places
from ..imaging.reference import Reference
from ..imaging.resample import crop, resize, shake, squares
from .energy import draw_jitter

# For each of the network's four layers, fine to coarse. Gram matrices demand every motif somewhere, which on the coarse layers
# would put a star on a cheek. Nearest features let each place take what suits it.
GRAM_WEIGHTS = (1.0, 1.0, 0.3, 0.3)
NEAREST_WEIGHTS = (0.0, 0.0, 4.0, 4.0)
MEAN_WEIGHT = 2.0
# A penalty on hubs in the matching of nearest features, without which a few of the reference's would be used everywhere.
HUBNESS = 0.85
# The content loss has a quadratic penalty above a distance at which small things begin to dissolve.
ANCHOR_WEIGHT, ANCHOR_MARGIN, ANCHOR_PENALTY = 1.1, 0.45, 40.0
MOST_PLACES, CANDIDATES = 2**16, 1024
# A transformer's crops move by this share of their side with every update, so that its patch grid leaves no mark.
SHIFT, REFERENCE_DRAWS = 0.035, 4
JITTERS = 64
LEAST_SIDE = 16  # three poolings must leave something


class StrokeNetwork(Protocol):
    """Gives four maps (N, C, h, w), fine to coarse."""

    side: int
    any_size: bool

    def __call__(self, image: Tensor) -> Sequence[Tensor]: ...


class Layer(NamedTuple):
    features: Tensor  # (places, C)
    weights: Tensor  # (places,); they sum to 1


class Target(NamedTuple):
    """One layer of the reference, standardised: f -> f * scale - mean."""

    scale: Tensor
    mean: Tensor
    gram: Tensor
    candidates: Tensor  # (CANDIDATES, C), of unit length


def layers_of(network: StrokeNetwork, image: Tensor, mask: Tensor, jitter: Tensor, across: int) -> list[Layer]:
    """The features of `image` (1, 3, H, W), weighted by `mask`. A transformer sees `across` squares along the short side."""
    if network.any_size:
        views = resize(image, (max(image.shape[2], LEAST_SIDE), max(image.shape[3], LEAST_SIDE)))
    else:
        boxes = shake(image.new_tensor(squares((0, 0, image.shape[2], image.shape[3]), across)), jitter, SHIFT)
        views, mask = (crop(planes, boxes, (network.side, network.side))[0] for planes in (image, mask))
    layers = []
    for maps in network(views):
        weights = resize(mask, (maps.shape[2], maps.shape[3])).flatten()
        layers.append(Layer(maps.movedim(1, -1).flatten(0, 2).float(), weights / weights.sum().clamp(min=1e-12)))
    return layers


def _target(features: Tensor) -> Target:
    # Without this, a few loud channels would be the whole Gram matrix. The floor keeps silent ones silent.
    scale = (features.var(0) + 0.05 * features.var(0).mean() + 1e-12).rsqrt()
    mean = (features * scale).mean(0)
    features = features * scale - mean
    candidates = features[sample_places(torch.ones(len(features)), CANDIDATES)]
    return Target(scale, mean, features.T @ features / len(features), F.normalize(candidates, dim=1))


def targets_of(network: StrokeNetwork, reference: Reference, across: int) -> list[Target]:
    """Each picture of a batch counts equally."""
    pictures = reference.each()
    jitters = draw_jitter(1 if network.any_size else max(1, REFERENCE_DRAWS // len(pictures))).to(reference.image.device)
    most = MOST_PLACES // (len(pictures) * len(jitters))
    sampled = [
        [
            features[sample_places(weights, min(len(weights), most))]
            for features, weights in layers_of(network, image, keep, jitter, across)
        ]
        for image, keep in pictures
        for jitter in jitters
    ]
    return [_target(torch.cat(features)) for features in zip(*sampled, strict=True)]


class _Moments(torch.autograd.Function):
    """The mean m = sum w f (C,) and the second moment M = sum w f f^T (C, C) of features f (places, C).

    The gradient is w (dm + f (dM + dM^T)): one product with the features, where autograd would make three.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(features, weights)
        return weights @ features, (features * weights[:, None]).T @ features

    @staticmethod
    def backward(context: Any, of_mean: Tensor, of_moment: Tensor) -> tuple[Tensor, None]:
        features, weights = context.saved_tensors
        return torch.addmm(of_mean, features, of_moment + of_moment.T).mul_(weights[:, None]), None


def standardised_moments(layer: Layer, target: Target) -> tuple[Tensor, Tensor]:
    """The mean (C,) and the Gram matrix (C, C) of f * scale - mean.

    They are derived from the raw moments, which is cheaper than standardising every f.
    """
    raw_mean, moment = _Moments.apply(*layer)
    mean = raw_mean * target.scale - target.mean
    covariance = (moment - raw_mean.outer(raw_mean)) * target.scale.outer(target.scale)
    return mean, covariance + mean.outer(mean)


def _nearest_distance(features: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
    """The mean of 1 - cos(f, c), where c is the candidate most like f."""
    features = F.normalize(features, dim=1)
    with torch.no_grad():
        similarity = (features * (weights > 0)[:, None]) @ candidates.T
        chosen = candidates[similarity.sub_(HUBNESS * similarity.amax(0)).argmax(1)]
    return weights @ (1 - (features * chosen).sum(1))


def stroke_distance(layers: Sequence[Layer], targets: Sequence[Target]) -> Tensor:
    """Over the layers, the weighted sum of |G - G_ref| / |G_ref| + MEAN_WEIGHT |mean f| / sqrt(tr G_ref), and of the nearest distance."""
    parts = []
    for layer, target, gram_weight, nearest_weight in zip(layers, targets, GRAM_WEIGHTS, NEAREST_WEIGHTS, strict=True):
        mean, gram = standardised_moments(layer, target)
        parts.append(gram_weight * (gram - target.gram).norm() / target.gram.norm())
        parts.append(gram_weight * MEAN_WEIGHT * mean.norm() / target.gram.trace().sqrt())
        if nearest_weight:
            features = torch.addcmul(-target.mean, layer.features, target.scale)
            parts.append(nearest_weight * _nearest_distance(features, layer.weights, target.candidates))
    return torch.stack(parts).sum()


def subject_distance(layer: Layer, anchor: Layer) -> Tensor:
    """1 - cosine between centred features, place by place. The anchor's salient places, such as eyes and outlines, count most."""
    ours, theirs = (features - weights @ features for features, weights in (layer, anchor))
    salience = anchor.weights * theirs.square().sum(1)
    return salience @ (1 - F.cosine_similarity(ours, theirs)) / salience.sum().clamp(min=1e-12)


def painting_loss(
    network: StrokeNetwork, targets: Sequence[Target], subject: Tensor, mask: Tensor, across: int, hold: float
) -> Callable[[Tensor], Tensor]:
    """The stroke distance of a picture (1, 3, h, w), plus `hold` times the content loss to `subject` on the two coarse layers."""
    jitters = cycle(draw_jitter(JITTERS).to(mask.device))
    # A transformer's crops move, so it must see the subject anew in each update.
    fixed_anchors = layers_of(network, subject, mask, next(jitters), across)[-2:] if network.any_size else None

    def loss(image: Tensor) -> Tensor:
        jitter = next(jitters)
        layers = layers_of(network, image, mask, jitter, across)
        anchors = fixed_anchors or layers_of(network, subject, mask, jitter, across)[-2:]
        distance = torch.stack([*map(subject_distance, layers[-2:], anchors)]).mean()
        content = distance + ANCHOR_PENALTY * (distance - ANCHOR_MARGIN).relu() ** 2
        return stroke_distance(layers, targets) + hold * ANCHOR_WEIGHT * content

    return loss
