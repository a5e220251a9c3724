"""Face ID: one minus the cosine between identity embeddings of aligned faces, and the term that joins it to the graft."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.faces.finding import Detector, Face, aligner, finder
from ..paint.graft import Portrait, graft, nearest_in_pose, turn
from ..paint.painter import Monitor, Painter
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Repaint, Term, Tuning, Window

WOBBLE = 0.03
FACE_WINDOW = Window(start=0.35, end=1.0)
# In the window. The first lets the model build the head around the person's features; the second restores what it blurred.
GRAFT_PLACES = (0.2, 0.85)
# Each update runs the whole network twice. Larger steps fool the network by deforming the face.
TUNING = Tuning(step=0.22, reach=8, detail=0.4, updates=24, redraws=True)
# The `turn` of a head at about 60 degrees. Identity networks are trained on faces that show both eyes.
PROFILE = 0.65


def aligned_faces(close_ups: Sequence[tuple[Tensor, Face]], side: int) -> Tensor:
    """The faces that `faces_of` gives, as the identity network sees them: (N, 3, side, side)."""
    align = aligner(side, close_ups[0][0].device)
    return torch.cat([align(image[:, :3], face.landmarks) for image, face in close_ups])


def identity(network: ImageNetwork, detector: Detector, close_ups: Sequence[tuple[Tensor, Face]]) -> Term:
    """Each update sees the face slightly displaced, and mirrored too: a gradient from one fixed crop mostly fools the network."""
    faces = aligned_faces(close_ups, network.side).cpu()
    portraits = [Portrait(image.cpu(), face.landmarks[0].cpu()) for image, face in close_ups]
    if all(abs(turn(portrait.landmarks)) > PROFILE for portrait in portraits):
        raise ValueError("'image' shows the face only in profile. Add a photo in which both eyes can be seen.")

    @cache
    def target_on(device: torch.device) -> Tensor:
        embeddings = F.normalize(network(torch.cat([faces, faces.flip(3)]).to(device)).float(), dim=-1)
        return F.normalize(embeddings.mean(0), dim=-1)

    def bind(canvas: Canvas) -> Loss:
        target = target_on(canvas.device)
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

    def painter(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        def paint(image: Tensor, mask: Tensor, amount: float) -> Tensor:
            face = finder(detector, canvas.mask, canvas.box)(image)
            if not face.found:
                return image
            landmarks = face.landmarks[0].cpu()
            if (portrait := nearest_in_pose(portraits, landmarks)) is None:
                monitor.warn("the head is turned unlike any photo, so it was only nudged. Add a photo from that side.")
                return image
            return graft(image, mask, amount, landmarks, portrait._replace(image=portrait.image.to(image.device)))

        return paint

    energy = Energy("face (1 - similarity)", bind, models=(network, detector), memory=2**28, absent="no face found")
    repaints = tuple(Repaint(place, painter) for place in GRAFT_PLACES)
    # FreeDoM's code takes 0.4 of its style step for faces.
    return Term(energy, FACE_WINDOW, TUNING, baseline_scale=0.4, repaints=repaints)
