"""TAEHV (Boer Bohan), the tiny video autoencoder of Wan 2.1 and H3, rewritten for still pictures in the layout of TAESD.

One latent frame stands for four video frames. A still is encoded as four equal frames, and decoded as the fourth. No stage then
holds more than two frames that differ, so those lie side by side in the channels, and each layer becomes a plain convolution.
"""

import torch
from torch import Tensor

from .taesd import Weights, places, under


def is_taehv(half: Weights) -> bool:
    """Only its layers that join or split frames have such a name."""
    return any(key.endswith(".conv.weight") for key in half)


def _block(block: Weights, frames: int) -> Weights:
    """A block's first convolution sees a frame and the one before it, which for the first frame is zero."""
    present, past = block["conv.0.weight"].chunk(2, 1)
    if frames == 1:
        return block | {"conv.0.weight": present}
    first = torch.cat([torch.cat([present, torch.zeros_like(past)], 1), torch.cat([past, present], 1)])
    return {key: torch.cat([tensor, tensor]) for key, tensor in block.items()} | {"conv.0.weight": first}


def _after(mixing: Tensor, kernel: Tensor) -> Tensor:
    """One kernel for the 1 x 1 convolution `mixing` followed by `kernel`."""
    return torch.einsum("omhw,mi->oihw", kernel.float(), mixing.float().flatten(1))


def _rewritten(half: Weights, resizings: dict[int, Tensor], two_frames: range) -> Weights:
    layers = {place: under(half, f"{place}.") for place in places(half) if f"{place}.conv.weight" not in half}
    layers |= {place: _block(own, 2 if place in two_frames else 1) for place, own in layers.items() if "conv.0.weight" in own}
    layers |= {place: {"weight": kernel} for place, kernel in resizings.items()}
    return {f"{place}.{key}": tensor for place, own in layers.items() for key, tensor in own.items()}


def still_decoder(half: Weights) -> Weights:
    def grown(place: int, frames: int) -> list[Tensor]:
        """The kernels that make a frame's last `frames` successors. Older files hold more successors than are used."""
        kernel = half[f"{place + 1}.weight"]
        return [_after(mixing, kernel) for mixing in half[f"{place}.conv.weight"].split(kernel.shape[1])[-frames:]]

    (same,), both, (last,) = grown(7, 1), grown(13, 2), grown(19, 1)
    return _rewritten(half, {8: same, 14: torch.cat(both), 20: torch.cat([torch.zeros_like(last), last], 1)}, range(15, 18))


def still_encoder(half: Weights) -> Weights:
    pooled = {place + 1: _after(half[f"{place}.conv.weight"], half[f"{place + 1}.weight"]) for place in (2, 7, 12)}
    # The first pooling joins equal frames, and gives two equal ones.
    earlier, later = pooled[3].chunk(2, 1)
    return _rewritten(half, pooled | {3: torch.cat([earlier + later] * 2)}, range(4, 7))
