"""One decoded estimate, shared by every term that measures it."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

import torch
from torch import Tensor

JITTER_SHAPE = (128, 4)


class ImageNetwork(Protocol):
    """Takes squares (N, 3, side, side) in 0..1."""

    side: int

    def __call__(self, image: Tensor) -> Any: ...


def draw_jitter(count: int, seed: int = 0) -> Tensor:
    """Uniform numbers for `count` views, from a generator of their own."""
    return torch.rand(count, *JITTER_SHAPE, generator=torch.Generator().manual_seed(seed))


def keeping_gradient_scale(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)` in fp32. The backward pass runs at unit size, so that half precision does not underflow."""
    x = x.view_as(x)
    y = network(x).float()
    if not y.requires_grad:
        return y
    scales: list[Tensor] = []

    def enter(gradient: Tensor) -> Tensor:
        scales.append(gradient.abs().flatten(1).amax(1).clamp(min=1e-30))
        return gradient / scales[-1].view(-1, *[1] * (gradient.ndim - 1))

    def leave(gradient: Tensor) -> Tensor:
        return gradient * scales.pop().view(-1, *[1] * (gradient.ndim - 1))

    y.register_hook(enter)
    x.register_hook(leave)
    return y.view_as(y)


class View:
    """`image` is (B, 3, H, W), about 0..1. `jitter` holds this step's random numbers, the same for every row."""

    def __init__(self, image: Tensor, jitter: Tensor | None = None) -> None:
        self.image = image
        self.jitter = draw_jitter(1)[0].to(image.device) if jitter is None else jitter
        self._seen: dict[Hashable, Tensor] = {}

    def through(self, network: Callable[[Tensor], Tensor], framing: Hashable, crops: Callable[[], Tensor]) -> Tensor:
        """`network` on `crops()` (B, N, 3, h, w), as (B, N, ...). Terms that name the same `framing` share one pass."""
        if (network, framing) not in self._seen:
            pixels = crops()
            output = keeping_gradient_scale(network, pixels.flatten(0, 1))
            self._seen[network, framing] = output.unflatten(0, (len(pixels), -1))
        return self._seen[network, framing]
