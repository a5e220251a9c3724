"""The face in a reference photo, whatever the photo's size and whichever way up it lies."""

import torch
from torch import Tensor
from torchvision.transforms.functional import InterpolationMode, rotate

from ..reference import Reference
from ..resample import stretch
from .search import (
    CLOSE_UP,
    SURE_SCORE,
    SURROUNDINGS,
    Detector,
    candidates,
    central_face,
    distinct,
    is_central,
    moved,
    square_around,
)

# The long sides and the quarter turns at which a photo is searched. Each search is made only if those before find nobody.
SEARCHES = [((128, 384), (0, 1, 2, 3)), *(((longest,), (turns,)) for longest in (1024, 1792) for turns in (0, 1, 2, 3))]
MOST_CANDIDATES = 8  # for each search, as a close look takes time
ANGLES = torch.arange(0.0, 360, 15)
SPAN = range(-2, 3)  # neighbouring angles. The detector follows a face to about 30 degrees either way
MOST_DRIFT = 0.1  # in faces. Upright ones drift by 0.02 to 0.07
AS_IT_LIES = 0.85  # in doubt, as with a face of 30 px, a photo is the right way up
STEADY_SCORE = 0.93  # the mean over that span. Faces reach 0.97; coins and reflections only at single angles
SHARPEST = 1120  # the side of the close-up that is kept, in which the face is 450 px tall
NATURAL_TILT = 25  # degrees. So much is part of the pose, and is kept


def _turned_candidates(detector: Detector, image: Tensor, longest: int, turns: int) -> Tensor:
    """Candidates (P, 15) seen after quarter `turns`, with their boxes (but not their landmarks) turned back."""
    turned = image.rot90(turns, (2, 3))
    faces, (height, width) = candidates(detector, turned, longest), turned.shape[2:]
    for _ in range(turns):
        left, top, right, bottom = faces[:, :4].unbind(1)
        faces[:, :4] = torch.stack([height - bottom, left, height - top, right], 1)
        height, width = width, height
    return faces


def _rotated(image: Tensor, degrees: float) -> Tensor:
    return rotate(image, degrees, InterpolationMode.BILINEAR, fill=[0.5])


def _landmarks_at(detector: Detector, view: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """The central face's landmarks (A, 5), as x + iy from the centre of `view`, and its score (A,), as seen at each angle.

    Every other angle is seen in a mirror, which a guess does not survive either.
    """
    views = torch.cat([_rotated(view, angle) for angle in angles.tolist()])
    views[1::2] = views[1::2].flip(3)
    found = detector(views).float().cpu()
    scores = found[..., 14] * is_central(found)
    # The mean of the best candidates is steadier than the very best.
    points = ((scores / 0.05).softmax(1)[..., None] * found[..., 4:14]).sum(1) - 0.5
    landmarks = torch.complex(points[:, ::2], points[:, 1::2])
    landmarks[1::2] = -landmarks[1::2].conj()[:, [1, 0, 2, 4, 3]]
    return landmarks * (1j * angles.deg2rad()).exp()[:, None], scores.amax(1)


def _upright_angle(detector: Detector, close_up: Tensor) -> float | None:
    """The rotation, in degrees, that sets the face in `close_up` upright. None if it is no face.

    The detector is just as sure of a face that is upside down. But there it guesses the landmarks, so they drift over the
    face as the view rotates. Upright is where they drift least.
    """
    view = stretch(close_up, (detector.side, detector.side))
    # Most false candidates fail this cheaper look.
    if _landmarks_at(detector, view, ANGLES[::6])[1].max() < SURE_SCORE:
        return None
    landmarks, scores = (torch.stack([seen.roll(step, 0) for step in SPAN]) for seen in _landmarks_at(detector, view, ANGLES))
    drift = SURROUNDINGS * (landmarks - landmarks.mean(0)).abs().mean((0, 2))
    drift[ANGLES.deg2rad().cos() > 0.7] *= AS_IT_LIES
    least, best = drift.masked_fill(scores.mean(0) < STEADY_SCORE, torch.inf).min(0)
    if least > MOST_DRIFT:
        return None
    left_eye, right_eye, _, left_lip, right_lip = landmarks[:, best].mean(0)
    angle = float((left_lip + right_lip - left_eye - right_eye).angle().rad2deg()) - 90
    quarter_turn = 90 * round(angle / 90)
    return quarter_turn if abs(angle - quarter_turn) < NATURAL_TILT else angle


def _is_kept(photo: Reference, face: Tensor) -> bool:
    """Whether most of the middle of `face` is outside the ignored part."""
    left, top, right, bottom = (max(0, round(value)) for value in torch.lerp(face[:4], face[[2, 3, 0, 1]], 0.25).tolist())
    return bool(photo.keep[..., top : bottom + 1, left : right + 1].mean() > 0.5)


@torch.no_grad()
def largest_face(detector: Detector, photo: Reference, device: torch.device) -> tuple[Tensor, Tensor] | None:
    """An upright close-up (1, 4, S, S) of the largest face in `photo`, and that face (15,) in its pixels.

    The fourth channel is 0 where the photo ends or is left out.
    """
    finest = max(SEARCHES[-1][0])
    image = photo.within(finest**2 * min(photo.size) / max(photo.size), device).image
    # Enlarging a photo more than twice shows nothing new.
    for scales, turns in SEARCHES[:1] + [search for search in SEARCHES[1:] if max(search[0]) < 2 * max(photo.size)]:
        found = torch.cat([_turned_candidates(detector, image, longest, turn) for longest in scales for turn in turns])
        found = moved(distinct(found), (photo.size[1] / image.shape[3], photo.size[0] / image.shape[2]))
        squares = [square_around(face) for face in found if _is_kept(photo, face)][:MOST_CANDIDATES]
        for top, left, side in sorted(squares, key=lambda square: -square[2]):
            close_up = photo.square(top, left, side, CLOSE_UP, device)
            if (angle := _upright_angle(detector, close_up)) is None:
                continue
            if (face := central_face(detector, _rotated(close_up, angle)))[14] > SURE_SCORE:
                pixels = min(side, SHARPEST)
                sharp, keep = (
                    _rotated(planes.square(top, left, side, pixels, device), angle)
                    for planes in (photo, Reference.whole(photo.keep))
                )
                # Past the photo's edge, a square is 0.5.
                return torch.cat([sharp, (2 * keep - 1).clamp(0, 1)], 1), moved(face, (pixels / CLOSE_UP,) * 2)
    return None
