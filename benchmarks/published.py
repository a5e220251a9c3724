"""The style energy and the settings of the published codes, for the baselines."""

import copy
from typing import Any

from torch import Tensor

from tools.inprocess import call, pack

GRAM_BLOCKS = 3
WINDOW = {"start_percent": 0.3, "end_percent": 0.7}
# FreeDoM and LGD-MC take each step of percent 0.3 to 0.6 three times. MPGD's code leaves that off.
TIME_TRAVEL = {"freedom": 3, "lgd_mc": 3}


def options(method: str, decoder: str = "full") -> Any:
    return call("FIGD_Options", method=method, decoder=decoder, time_travel=TIME_TRAVEL.get(method, 1))[0]


def gram_energy(network: Any, reference: Tensor, window: dict[str, float] = WINDOW, lean: bool = False) -> Any:
    """Eq. 9.17 as FreeDoM and MPGD compute it: the whole ViT runs on both pictures, squashed, at every step.

    `lean` gives the same numbers sooner, for runs that are not timed: it leaves out the blocks whose output is never read,
    and encodes the reference once.
    """
    towers, tower = pack("networks.encoders.towers"), copy.deepcopy(network.part("embedding"))
    tower.read = lambda model, pixels: towers.patch_features(model, pixels, GRAM_BLOCKS - 1).flatten(2)
    if lean:
        del towers.blocks_of(tower.model)[GRAM_BLOCKS:]

    def gram(image: Tensor) -> Tensor:
        tokens = pack("imaging.precision").keeping_gradient_scale(
            tower, pack("imaging.resample").resize(image, (tower.side, tower.side))
        )
        return tokens @ tokens.mT

    def bind(canvas: Any) -> Any:
        image = reference.movedim(-1, 1).to(canvas.device).clone()
        encoded = gram(image) if lean else None

        def loss(view: Any) -> Tensor:
            target = gram(image) if encoded is None else encoded
            return (gram(view.image) - target).flatten(1).norm(dim=1) / target.norm()

        return loss

    return ({"name": "Gram", "bind": bind, "models": (tower,), "start": window["start_percent"], "end": window["end_percent"]},)
