"""The distance between two dense maps, such as parsing logits, depth or patch features (Eq. 9.15 and 9.18)."""

from functools import cache, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.faces.finding import Detector, faces_of, finder
from ..imaging.filters import weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import Size, crop, shake, squares
from .energy import Canvas, Energy, ImageNetwork, Loss, View
from .term import Term, Tuning, Window

SHIFT = 0.03
MAP_WINDOW = Window(start=0.1, end=0.8)


def _comparable(maps: Tensor) -> Tensor:
    """Maps (..., C, h, w) without their arbitrary scale: unit vectors per cell, or a standardised plane such as depth."""
    if maps.shape[-3] > 1:
        return F.normalize(maps - maps.mean(-3, keepdim=True), dim=-3)
    centred = maps - maps.mean((-2, -1), keepdim=True)
    return centred / (centred.square().mean((-2, -1), keepdim=True) + 1e-12).sqrt()


def _read(network: ImageNetwork, view: View, framing: object, boxes: Tensor) -> Tensor:
    return _comparable(view.through(network, framing, lambda: crop(view.image, boxes, (network.side, network.side))))


def dense_map(network: ImageNetwork, reference: Reference) -> Term:
    """`network` gives (N, C, h, w). The picture is compared with the reference, place by place."""

    @lru_cache(1)
    def target_for(size: Size, device: torch.device, number: int) -> tuple[Tensor, Tensor]:
        canvas = Canvas.of(size, device)._replace(batch_index=number)
        image, keep = canvas.fit(reference, size)
        return _read(network, View(image), None, canvas.boxes(squares(canvas.whole)))[0], keep

    def bind(canvas: Canvas) -> Loss:
        layout = squares(canvas.whole)
        boxes = canvas.boxes(layout)
        target, keep = target_for(canvas.size, canvas.device, canvas.batch_index % len(reference.image))
        grid = target.shape[2], target.shape[3]
        counted = canvas.mask * keep
        cells = canvas.boxes(((0, 0, *grid),) * len(layout))

        def loss(view: View) -> Tensor:
            # The crops move with every step, and the target with them.
            moved = shake(boxes, view.jitter, SHIFT)
            wanted = crop(target, shake(cells, view.jitter, SHIFT)[:, None], grid)[:, 0]
            error = (_read(network, view, layout, moved) - wanted).square().sum(2, keepdim=True) / 2
            return weighted_mean(error, crop(counted, moved, grid))

        return loss

    energy = Energy("map", bind, models=(network,), memory=2**28, layouts=len(reference.image))
    return Term(energy, MAP_WINDOW, Tuning(step=0.4, reach=10, detail=0.3))


def face_crops(detector: Detector, reference: Reference, side: int, device: torch.device) -> Tensor:
    """The square around the face of each reference photo, (N, 3, side, side)."""
    return torch.cat(
        [crop(image[:, :3], face.square(), (side, side))[0] for image, face in faces_of(detector, reference, device)]
    ).cpu()


def face_map(network: ImageNetwork, detector: Detector, faces: Tensor) -> Term:
    """As `dense_map`, between the two faces' boxes, wherever they are. `faces` comes from `face_crops`."""

    @cache
    def target_on(device: torch.device) -> Tensor:
        return _comparable(network(faces.to(device, copy=True)).float()).mean(0)

    def bind(canvas: Canvas) -> Loss:
        target = target_on(canvas.device)
        find = finder(detector, canvas.mask, canvas.box)

        def loss(view: View) -> Tensor:
            face = find(view.image)
            error = (_read(network, view, find, shake(face.square(), view.jitter, SHIFT / 2)) - target).square().sum(2) / 2
            return torch.where(face.found, error.flatten(1).mean(1), torch.nan)

        return loss

    energy = Energy("face map", bind, models=(network, detector), memory=2**28, absent="no face found")
    return Term(energy, MAP_WINDOW, Tuning(reach=10))


def map_picture(network: ImageNetwork, reference: Reference, device: torch.device) -> Tensor:
    """The reference's map, to look at: (1, 3, H, W). Many channels are shown by their three main components."""
    pictures = reference.within(512**2, device).each()
    boxes = torch.tensor(squares(pictures[0].box), dtype=torch.float32, device=device)
    maps, size = torch.stack([_read(network, View(image), None, boxes) for image, _ in pictures]).mean(0), pictures[0].size
    cells = maps[0].movedim(1, -1).cpu()
    cells = cells - cells.mean((0, 1, 2))
    flat = cells.flatten(0, 2)
    cells = cells @ torch.linalg.eigh(flat.T @ flat).eigenvectors[:, torch.tensor([-1, -2, -3]).clamp(min=-flat.shape[1])]
    tiles = (0.5 + cells / (4 * cells.std() + 1e-8)).clamp(0, 1).movedim(-1, 1)
    picture = torch.full((1, 3, *size), 0.5)
    for tile, (top, left, side, _) in zip(tiles, boxes.long().tolist(), strict=True):
        picture[:, :, top : top + side, left : left + side] = F.interpolate(tile[None], (side, side), mode="bilinear")
    return picture
