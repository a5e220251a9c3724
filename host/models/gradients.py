"""Gradients through ComfyUI's own models, whose weights were made in inference mode."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management
import torch
from comfy.ldm.modules.attention import attention_pytorch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def alias(tensor: Tensor) -> Tensor:
    """An ordinary, frozen tensor over the same memory. Call it outside inference mode."""
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())  # type: ignore[call-overload]


class _Aliasing(torch.overrides.TorchFunctionMode):
    """Hands every torch function aliases in place of inference tensors, which autograd refuses to save."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: set[int] = set()

    def _swap(self, tensor: Tensor) -> Tensor:
        # Exact types: quantised subclasses have no storage to alias.
        if type(tensor) is torch.nn.Parameter:
            self.weights.add(tensor.untyped_storage().data_ptr())
            return alias(tensor)
        return alias(tensor) if type(tensor) is Tensor and tensor.is_inference() else tensor

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") not in ("__get__", "__set__"):
            args, kwargs = tree_map_only(Tensor, self._swap, (args, kwargs))
        return function(*args, **(kwargs or {}))

    def snapshot(self, tensor: Tensor) -> Tensor:
        in_place = type(tensor) is Tensor and tensor.untyped_storage().data_ptr() in self.weights
        return tensor.detach() if in_place else tensor.detach().clone()


@contextmanager
def through_host(copying: bool) -> Iterator[None]:
    """Records gradients through loaded host models, and changes nothing in them. Load them first, never inside.

    `copying` keeps a copy of whatever the backward pass needs. That is required where layers work in place, and where
    weights are streamed through buffers that the next layer reuses.
    """
    mode = _Aliasing()
    with torch.inference_mode(False), torch.enable_grad(), mode:
        if copying:
            with torch.autograd.graph.saved_tensors_hooks(mode.snapshot, lambda tensor: tensor):
                yield
        else:
            yield


@contextmanager
def _switched(owners: Iterable[Any], switch: str, value: bool) -> Iterator[None]:
    """Sets `switch` on those of `owners` that have it, and then restores it."""
    before = [(owner, vars(owner)[switch]) for owner in owners if isinstance(vars(owner).get(switch), bool)]
    try:
        for owner, _ in before:
            setattr(owner, switch, value)
        yield
    finally:
        for owner, was in before:
            setattr(owner, switch, was)


@contextmanager
def plain_kernels(*models: torch.nn.Module) -> Iterator[None]:
    """Newer hosts leave out their fused kernels, which have no backward pass: everywhere, and in the layers of `models`."""
    layers = (layer for model in models for layer in model.modules())
    with _switched([comfy.model_management], "in_training", True), _switched(layers, "fused_norm", False):
        yield


@contextmanager
def through_denoiser() -> Iterator[None]:
    with plain_kernels(), through_host(copying=True):
        yield


def plain_attention(_: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """An attention override: Sage and flash attention have no usable backward pass."""
    return attention_pytorch(*args, **kwargs)


def check_exact_gradient(model: Any, conds: dict[str, list[dict[str, Any]]], method: str) -> None:
    """Refuses what an exact gradient cannot pass through, before any sampling."""
    entries = [entry for group in conds.values() for entry in group]
    controls = [entry.get("control") for entry in entries]
    obstacle = None
    while controls := [control for control in controls if control is not None]:
        if any(getattr(control, "latent_format", None) is not None for control in controls):
            obstacle = "a ControlNet that needs a VAE"
        controls = [control.previous_controlnet for control in controls]
    if any(entry.get("hooks") is not None for entry in entries):
        obstacle = "conditioning with hooks"
    # Some formats are subclasses of Tensor. Nunchaku's are plain integers, or lie outside torch altogether.
    network = model.model.diffusion_model
    packed = (type(weight.data) is not Tensor or not weight.is_floating_point() for weight in network.parameters())
    if any(packed) or any("nunchaku" in type(layer).__module__.lower() for layer in network.modules()):
        obstacle = "quantised weights"
    # Both keep their state under this key. A step that they skip has no path back through the model.
    if "easycache" in model.model_options["transformer_options"]:
        obstacle = "EasyCache or LazyCache"
    if obstacle:
        raise ValueError(
            f"'{method}' differentiates the diffusion model, which {obstacle} prevents. Pick 'figd' in FIGD Options."
        )
