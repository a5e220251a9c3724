"""Searching a whole picture for faces: candidates at several scales, then a close look at each."""

from collections.abc import Iterator
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from ..reference import Reference
from ..resample import stretch

LEAST_SCORE = 0.6
SURE_SCORE = 0.85  # in close-ups, faces score over 0.9; wood grain, badges and stars stay under 0.8
OVERLAP = 0.3  # boxes with a larger intersection over union show the same face
MARGIN = 32  # grey pixels around a view, so that a face that fills the frame has surroundings
SURROUNDINGS = 2.5  # the side of a close-up, in faces
CLOSE_UP = 448  # its side in pixels
CLOSE_UP_VIEWS = (256, CLOSE_UP)  # the face is then 100 and 180 px tall, where the detector is surest


class Detector(Protocol):
    side: int

    def __call__(self, image: Tensor) -> Tensor:
        """Candidates (N, P, 15): a box's two corners and five landmarks, as (x, y) in 0..1, then a score."""


def moved(faces: Tensor, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> Tensor:
    """`faces` (..., 15) with every point (x, y) taken to (x, y) * scale + shift."""
    return faces * faces.new_tensor([*scale * 7, 1]) + faces.new_tensor([*shift * 7, 0])


def candidates(detector: Detector, image: Tensor, longest: int) -> Tensor:
    """Possible faces (P, 15) in pixels of `image` (1, 3, H, W), which the detector sees with a long side of `longest`."""
    height, width = (max(1, round(side * longest / max(image.shape[2:]))) for side in image.shape[2:])
    view = F.pad(stretch(image, (height, width)), (MARGIN, MARGIN + -width % 64, MARGIN, MARGIN + -height % 64), value=0.5)
    found = detector(view.clamp(0, 1))[0].float().cpu()
    found = moved(found[found[:, 14] > LEAST_SCORE], (view.shape[3], view.shape[2]), (-MARGIN, -MARGIN))
    return moved(found, (image.shape[3] / width, image.shape[2] / height))


def distinct(faces: Tensor) -> Tensor:
    """The best of each group of overlapping `faces` (P, 15), best first."""
    return faces[nms(faces[:, :4], faces[:, 14], OVERLAP)]


def square_around(face: Tensor) -> tuple[int, int, int]:
    """The top, left and side of a close-up of `face` (15,)."""
    left, top, right, bottom = face[:4].tolist()
    side = max(1, round(SURROUNDINGS * max(right - left, bottom - top)))
    return round((top + bottom - side) / 2), round((left + right - side) / 2), side


def is_central(found: Tensor) -> Tensor:
    """Which candidates (..., 15), in 0..1 of a close-up, are in its middle and of about the size that it was cut for."""
    corner, opposite = found[..., :2], found[..., 2:4]
    offset, size = ((corner + opposite) / 2 - 0.5).abs().amax(-1), (opposite - corner).amax(-1)
    return (SURROUNDINGS * offset < 0.3) & ((SURROUNDINGS * size).log().abs() < 0.5)


def central_face(detector: Detector, close_up: Tensor) -> Tensor:
    """The face (15,) in the middle of a square `close_up`, averaged over its views. All zeros if one of them misses it."""
    side = close_up.shape[3]
    seen = []
    for longest in CLOSE_UP_VIEWS:
        found = candidates(detector, close_up, longest)
        found = distinct(found[is_central(found / side)])
        if not len(found):
            return torch.zeros(15)
        seen.append(found[0])
    return torch.stack(seen).mean(0)


def confirmed(detector: Detector, photo: Reference, faces: Tensor, device: torch.device) -> Iterator[Tensor]:
    """Those of `faces` (P, 15) that hold up in a close-up, with the box and landmarks found there."""
    for face in distinct(faces):
        top, left, side = square_around(face)
        face = central_face(detector, photo.square(top, left, side, CLOSE_UP, device))
        if face[14] > SURE_SCORE:
            yield moved(face, (side / CLOSE_UP, side / CLOSE_UP), (left, top))
