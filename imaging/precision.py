"""Taking gradients: outside inference mode, and through networks that run in half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def autograd(enabled: bool) -> Iterator[None]:
    """Leaves inference mode, in which ComfyUI runs nodes and whose tensors cannot be saved for a backward pass."""
    with torch.inference_mode(False), torch.set_grad_enabled(enabled):
        yield


def keeping_gradient_scale(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`network(x)` in fp32. The gradient is scaled to 1 on its way in and back on its way out, so that fp16 does not underflow."""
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
