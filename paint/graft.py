"""Face ID's painter: the person's own face, laid over a predicted one for the model to draw on from.

Landmarks are (5, 2), as (x, y) in pixels: the eyes, the nose and the mouth's corners.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.color import luma, to_lab
from ..imaging.faces.finding import TEMPLATE
from ..imaging.filters import blur, guided_blur
from .painter import blend
from .skin import toned_like

# Ovals in TEMPLATE's square of 112: the centre, and the two radii.
FEATURES, CHEEKS, HEAD_AND_NECK = ((56, 69), (39, 48)), ((56, 72), (33, 17)), ((56, 95), (110, 190))
SQUARENESS = 2.8  # the exponent of an oval's upper half. An ellipse leaves out the ends of the brows, which then show twice
FEATHER = 0.3  # of an oval's radius
# The nose moves most when a head turns, so it counts less in a fit.
TRUST = (1.0, 1.0, 0.5, 1.0, 1.0)
# The blurs that part light and its colour from features, in distances between the eyes. Narrower ones take brows for shadows.
LIGHT, TINT = 0.3, 0.8
SKIN_EDGE = 0.05  # the step in luma at which skin ends
DARKEST = 0.03  # added before a ratio of colours, so that black does not blow it up
PIGMENT = 0.15  # how much more saturated skin gets as it darkens. More turns ruddy skin red
WHITE = 0.98  # the quantile of luma that tells how brightly a picture is exposed
# A flat photograph cannot be turned further than this, in `turn`'s units: about 25 degrees.
MOST_TURN = 0.25


class Portrait(NamedTuple):
    image: Tensor  # (1, 4, H, W): RGB, and what counts of it
    landmarks: Tensor

    def mirrored(self) -> "Portrait":
        x, y = self.landmarks[[1, 0, 2, 4, 3]].unbind(1)
        return Portrait(self.image.flip(3), torch.stack([self.image.shape[3] - x, y], 1))


def turn(landmarks: Tensor) -> float:
    """How far the nose stands to the right of the face's midline, as a share of the distance from the eyes to the mouth."""
    left_eye, right_eye, nose, left_lip, right_lip = torch.view_as_complex(landmarks.contiguous())
    eyes, mouth = (left_eye + right_eye) / 2, (left_lip + right_lip) / 2
    return -float(((nose - eyes) / (mouth - eyes)).imag)


def nearest_in_pose(portraits: Sequence[Portrait], landmarks: Tensor) -> Portrait | None:
    """None if no portrait is near. No face is symmetric, so a mirrored one is the last resort."""

    def gap(portrait: Portrait) -> float:
        return abs(turn(portrait.landmarks) - turn(landmarks))

    nearest = min(portraits, key=gap), min((portrait.mirrored() for portrait in portraits), key=gap)
    return next((portrait for portrait in nearest if gap(portrait) <= MOST_TURN), None)


def _places(like: Tensor, landmarks: Tensor, others: Tensor) -> Tensor:
    """Where each pixel of `like` falls under the similarity that best takes `landmarks` to `others`: (H, W, 2).

    A similarity keeps the person's proportions. With points as complex numbers it is z -> a z + b.
    """
    ours, theirs = (torch.view_as_complex(points.contiguous()) for points in (landmarks, others))
    trust = torch.tensor(TRUST)[:, None]
    a, b = torch.linalg.lstsq(F.pad(ours[:, None], (0, 1), value=1) * trust, theirs[:, None] * trust).solution[:, 0].tolist()
    y, x = torch.meshgrid(*(torch.arange(side, device=like.device) + 0.5 for side in like.shape[2:]), indexing="ij")
    return torch.stack([a.real * x - a.imag * y + b.real, a.imag * x + a.real * y + b.imag], 2)


def _oval(like: Tensor, landmarks: Tensor, oval: tuple[tuple[int, int], tuple[int, int]]) -> Tensor:
    centre, (width, height) = oval
    x, y = _places(like, landmarks, torch.tensor(TEMPLATE) - torch.tensor(centre)).unbind(2)
    power = torch.where(y < 0, SQUARENESS, 2.0)
    radius = ((x / width).abs() ** power + (y / height).abs() ** power) ** (1 / power)
    inside = ((1.05 - radius) / FEATHER).clamp(0, 1)[None, None]
    return inside * inside * (3 - 2 * inside)


def _between_eyes(landmarks: Tensor) -> float:
    return float((landmarks[0] - landmarks[1]).norm())


def _skin_color(image: Tensor, landmarks: Tensor) -> Tensor:
    """(1, 3, 1, 1): the geometric mean over the cheeks and the nose, where there is no hair."""
    inside = _oval(image, landmarks, CHEEKS)
    return (((image + DARKEST).log() * inside).sum((2, 3), keepdim=True) / inside.sum()).exp()


def _skin_lightness(image: Tensor, landmarks: Tensor) -> Tensor:
    """Less the exposure. A picture may hold nothing white, so its brightest part tells only half of that."""
    tones = luma(image)[..., ::4, ::4].flatten().sort().values
    return luma(_skin_color(image, landmarks)) / (tones[int(WHITE * len(tones))] + DARKEST).sqrt()


def _retoned(image: Tensor, landmarks: Tensor, portrait: Portrait) -> Tensor:
    """`image` with the skin of its head and neck as light or as dark as the person's."""
    color, lightness = _skin_color(image, landmarks), luma(image)
    alike = toned_like(to_lab(image), to_lab(color).flatten()).maximum(_oval(image, landmarks, FEATURES))
    # The guided filter closes the holes that highlights leave, and stops at the hair and the background.
    alike = guided_blur(alike, lightness, torch.ones_like(alike), LIGHT * _between_eyes(landmarks), SKIN_EDGE)
    skin = (2 * alike - 0.4).clamp(0, 1) * _oval(image, landmarks, HEAD_AND_NECK)
    ratio = _skin_lightness(portrait.image[:, :3], portrait.landmarks) / _skin_lightness(image, landmarks)
    # Pigment absorbs most where skin already does, so darker skin is more saturated. Grey stays grey, and light keeps its tint.
    wanted = color * ratio ** (1 - PIGMENT * (color / luma(color)).log())
    # A shift of the log-odds, unlike a gain, clips no highlight.
    return (image.logit(1e-3) + skin * (wanted.logit(DARKEST) - color.logit(DARKEST))).sigmoid()


def graft(image: Tensor, mask: Tensor, amount: float, landmarks: Tensor, portrait: Portrait) -> Tensor:
    """The face at `landmarks` becomes the person's: portrait * light(image) / light(portrait), inside a soft oval."""
    eyes = _between_eyes(landmarks)
    # Blurred as far as the warp shrinks it, or it would alias.
    photo = blur(portrait.image, 0.3 * _between_eyes(portrait.landmarks) / eyes)
    grid = 2 * _places(image, landmarks, portrait.landmarks) / image.new_tensor(photo.shape[:1:-1]) - 1
    face, counted = F.grid_sample(photo, grid[None], align_corners=False).split(3, 1)
    inside, scene = _oval(image, landmarks, FEATURES) * counted, _retoned(image, landmarks, portrait)
    # Brightness is matched more finely than colour, which in a shadow would turn purple.
    for planes, sigma in ((torch.clone, TINT), (luma, LIGHT)):
        light, own_light = (blur((planes(each) + DARKEST) * inside, sigma * eyes) + 1e-6 for each in (scene, face))
        face = face * light / own_light
    return blend(image, scene.lerp(face.clamp(0, 1), inside), mask, amount)
