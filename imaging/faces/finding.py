"""Finding faces and cutting them out. What runs during sampling is in tensors alone, so that no step waits for the GPU."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..reference import Reference
from ..resample import Box, crop, scaled, stretch, tent
from .photos import largest_face
from .search import LEAST_SCORE, SURE_SCORE, SURROUNDINGS, Detector, candidates, confirmed, is_central

SEARCHED_SIDES = (128, 384, 1024)  # long sides, for faces from those that fill a picture to those in a crowd
# Where identity networks expect the eyes, the nose and the mouth's corners, as (x, y) in a square of 112.
TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))


class Face(NamedTuple):
    corners: Tensor  # (B, 2, 2), as (x, y) in pixels
    landmarks: Tensor  # (B, 5, 2)
    score: Tensor  # (B,)

    @property
    def found(self) -> Tensor:
        return self.score > SURE_SCORE

    def square(self, margin: float = 1.2) -> Tensor:
        """A square box around the face, (B, 1, 4)."""
        side = (self.corners[:, 1] - self.corners[:, 0]).amax(1, keepdim=True).clamp(min=4) * margin
        return torch.cat([self.corners.mean(1).flip(1) - side / 2, side, side], 1)[:, None]


def _closer(detector: Detector, image: Tensor, face: Face) -> Face:
    """`face` as a close-up shows it. In a view of the whole picture, a small face has rough landmarks and a low score."""
    frame = face.square(SURROUNDINGS)
    found = detector(crop(image, frame, (detector.side, detector.side))[:, 0].clamp(0, 1))
    score, best = (found[..., 14] * is_central(found)).max(1)
    points = found[torch.arange(len(image), device=image.device), best, :14].unflatten(1, (7, 2))
    points = points * frame[..., 2:] + frame[..., :2].flip(-1)
    return Face(points[:, :2], points[:, 2:], score * (face.score > LEAST_SCORE))


def finder(detector: Detector, mask: Tensor, box: Box) -> Callable[[Tensor], Face]:
    """Finds the best face whose centre is in `mask`. It also looks from further away: a face may fill the frame."""
    top, left, height, width = box
    sides = [max(height, width) * zoom for zoom in (1, 2)]
    frames = torch.tensor([(top + (height - s) / 2, left + (width - s) / 2, s, s) for s in sides], device=mask.device)
    inside = (mask[0, 0] > mask.amax() / 2).float()

    def find(image: Tensor) -> Face:
        with torch.no_grad():
            views = crop(image.detach().float(), frames, (detector.side, detector.side))
            found = detector(views.flatten(0, 1).clamp(0, 1)).unflatten(0, views.shape[:2])
            points = found[..., :14].unflatten(-1, (7, 2)) * frames[:, None, None, 2:] + frames[:, None, None, :2].flip(-1)
            points, scores = points.flatten(1, 2), found[..., 14].flatten(1)
            x, y = points[:, :, :2].mean(2).long().unbind(-1)
            row, column = y.clamp(0, inside.shape[0] - 1), x.clamp(0, inside.shape[1] - 1)
            scores = scores * inside[row, column] * (row == y) * (column == x)
            # Among faces that are equally certain, the largest is meant.
            best = (scores * (1 + 0.1 * (points[:, :, 1, 1] - points[:, :, 0, 1]).clamp(0, sides[0]) / sides[0])).argmax(1)
            rows = torch.arange(len(image), device=image.device)
            return _closer(
                detector, image.detach().float(), Face(points[rows, best, :2], points[rows, best, 2:], scores[rows, best])
            )

    return find


@torch.no_grad()
def face_boxes(detector: Detector, image: Tensor) -> Tensor:
    """Every face in `image` (1, 3, H, W), as its left, top, right and bottom in 0..1: (F, 4), on the CPU."""
    size, finest = (image.shape[2], image.shape[3]), max(SEARCHED_SIDES)
    image = stretch(image.float(), scaled(size, finest**2 * min(size) / max(size)))
    # Enlarging a picture more than twice shows nothing new.
    sides = [side for side in SEARCHED_SIDES if side <= 2 * max(*size, SEARCHED_SIDES[0])]
    found = torch.cat([candidates(detector, image, side) for side in sides])
    boxes = [face[:4] for face in confirmed(detector, Reference.whole(image), found, image.device)]
    return torch.stack(boxes) / torch.tensor(image.shape[:1:-1]).repeat(2) if boxes else torch.zeros(0, 4)


def ovals(faces: Tensor, like: Tensor, scale: float = 1.0) -> Tensor:
    """A soft oval on each of `faces` (F, 4), at the size of `like`: (1, 1, H, W). It is 1 over the features, and 0 just outside."""
    rows, columns = ((torch.arange(side, device=like.device) + 0.5) / side for side in like.shape[2:])
    mask = like.new_zeros(1, 1, *like.shape[2:])
    for left, top, right, bottom in faces.tolist():
        # 1 on the ellipse that touches the face's box.
        radius = torch.hypot((2 * rows[:, None] - top - bottom) / (bottom - top), (2 * columns - left - right) / (right - left))
        mask = torch.maximum(mask, ((1.25 - radius / scale) / 0.35).clamp(0, 1))
    return mask * mask * (3 - 2 * mask)


def faces_of(detector: Detector, reference: Reference, device: torch.device) -> list[tuple[Tensor, Face]]:
    """An upright close-up (1, 4, S, S), with its alpha, of the largest face in each reference photo, with that face."""
    found = []
    for number, (image, keep) in enumerate(zip(reference.image, reference.keep, strict=True), 1):
        if not keep.amax():
            continue
        if not (upright := largest_face(detector, Reference(image[None], keep[None]), device)):
            raise ValueError(
                f"No face was found in photo {number} of 'image'. Use a photo with a clearly visible face that is not ignored."
            )
        close_up, face = upright[0], upright[1].to(device)[None]
        points = face[:, :14].unflatten(1, (7, 2))
        found.append((close_up, Face(points[:, :2], points[:, 2:], face[:, 14])))
    return found


def aligner(side: int, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Cuts (B, 3, side, side) out of a picture, by the similarity that best takes TEMPLATE to the landmarks."""
    template = torch.tensor(TEMPLATE, device=device) / 112
    origin = template.mean(0)
    template = template - origin
    axis = (torch.arange(side, device=device) + 0.5) / side
    u, v = (grid.flatten() for grid in torch.meshgrid(axis - origin[0], axis - origin[1], indexing="xy"))
    patch_side = side * 5 // 4

    def align(image: Tensor, landmarks: Tensor) -> Tensor:
        centre = landmarks.mean(1, keepdim=True)
        x, y = (landmarks - centre).unbind(-1)
        a = (template[:, 0] * x + template[:, 1] * y).sum(1, keepdim=True) / template.square().sum()
        b = (template[:, 0] * y - template[:, 1] * x).sum(1, keepdim=True) / template.square().sum()
        # An upright, antialiased patch first; then the rotation, at about its own scale.
        reach = (1.3 * (a.abs() + b.abs())).clamp(min=1)
        box = torch.cat([centre[:, 0].flip(1) - reach / 2, reach, reach], 1)[:, None]
        patch = crop(image, box, (patch_side, patch_side))[:, 0]
        columns = tent(((a * u - b * v) / reach + 0.5) * patch_side, torch.ones_like(a), patch_side).to(image.dtype)
        rows = tent(((b * u + a * v) / reach + 0.5) * patch_side, torch.ones_like(a), patch_side).to(image.dtype)
        return (torch.einsum("bph,bchw->bcpw", rows, patch) * columns[:, None]).sum(-1).unflatten(2, (side, side))

    return align
