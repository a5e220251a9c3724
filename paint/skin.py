"""Where a picture shows skin. Faces are boxes (F, 4) from `imaging.faces.finding.face_boxes`."""

import torch
from torch import Tensor

from ..imaging.faces.finding import ovals

# Every skin has a hue in this range, in radians of CIELAB, and a chroma of about this. The second of each pair is the tolerance;
# the chroma's is of its logarithm.
ANY_HUE, ANY_CHROMA = (0.9, 0.65), (17.0, 1.05)
# Around one person's face, their neck and arms keep within these.
OWN_HUE, OWN_CHROMA = 0.27, 0.5
CHEEKS = 0.6  # of a face's oval, which then holds little but skin


def _toned(lab: Tensor, hue: Tensor | float, hue_tolerance: float, chroma: Tensor | float, chroma_tolerance: float) -> Tensor:
    off_hue = (torch.atan2(lab[:, 2:], lab[:, 1:2]) - hue) / hue_tolerance
    off_chroma = (lab[:, 1:].norm(dim=1, keepdim=True).clamp(min=0.1) / chroma).log() / chroma_tolerance
    return torch.sigmoid(8 * (1 - torch.maximum(off_hue.abs(), off_chroma.abs())))


def _face_color(lab: Tensor, face: Tensor) -> Tensor:
    weights = ovals(face[None], lab, CHEEKS) + 1e-12
    return (lab * weights).sum((0, 2, 3)) / weights.sum()


def toned_like(lab: Tensor, skin: Tensor) -> Tensor:
    """(1, 1, H, W): what in `lab` (1, 3, H, W) has the tone of one person's `skin` (3,)."""
    _, a, b = skin
    return _toned(lab, torch.atan2(b, a), OWN_HUE, torch.hypot(a, b).clamp(min=0.1), OWN_CHROMA)


def skin_and_heads(lab: Tensor, faces: Tensor | None) -> Tensor:
    """(1, 1, H, W). With no detector `faces` is None, and all that has a tone of skin counts, wood and sand too."""
    if faces is None:
        return _toned(lab, *ANY_HUE, *ANY_CHROMA)
    # Hair stands above a face's box.
    raised = faces - 0.1 * (faces[:, 3:] - faces[:, 1:2]) * torch.tensor([0.0, 1, 0, 1])
    return torch.stack([ovals(raised, lab, 1.3), *(toned_like(lab, _face_color(lab, face)) for face in faces)]).amax(0)
