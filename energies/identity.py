"""Face ID: one minus the cosine between identity embeddings of aligned faces."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.faces import Detector, aligner, faces_of, finder
from ..imaging.reference import Reference
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Term, Tuning, Window

WOBBLE = 0.03
UPDATES = 15  # each runs the whole network twice; 20 give a slightly closer likeness, in a third more time
FACE_WINDOW = Window(start=0.35, end=1.0)


def aligned_faces(detector: Detector, reference: Reference, side: int, device: torch.device) -> Tensor:
    """The face of each reference photo, as the identity network sees it: (N, 3, side, side)."""
    align = aligner(side, device)
    return torch.cat([align(image, face.landmarks) for image, face in faces_of(detector, reference, device)])


def identity(network: ImageNetwork, detector: Detector, faces: Tensor) -> Term:
    """Each step sees the face slightly displaced, and mirrored too: a gradient from one fixed crop mostly fools the network."""

    def bind(canvas: Canvas) -> Loss:
        known = faces.to(canvas.device)
        embeddings = F.normalize(network(torch.cat([known, known.flip(3)])).float(), dim=-1)
        target = F.normalize(embeddings.mean(0), dim=-1)
        find, align = finder(detector, canvas.mask, canvas.box), aligner(network.side, canvas.device)

        def loss(view: View) -> Tensor:
            face = find(view.image)
            wobble = WOBBLE * face.square()[..., 2:] * (2 * view.jitter[:5, :2] - 1)

            def crops() -> Tensor:
                aligned = align(view.image, face.landmarks + wobble)
                return torch.stack([aligned, aligned.flip(3)], 1)

            embedding = F.normalize(view.through(network, find, crops).mean(1), dim=-1)
            return torch.where(face.found, (embedding - target).square().sum(-1) / 2, torch.nan)

        return loss

    energy = Energy("face (1 - similarity)", bind, models=(network, detector), memory=2**28, absent="no face found")
    # FreeDoM's code takes 0.4 of its style step for faces.
    return Term(energy, FACE_WINDOW, Tuning(reach=8, detail=0.4, updates=UPDATES), baseline_scale=0.4)
