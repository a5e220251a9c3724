"""Our networks under ComfyUI's model management, and the memory that their backward pass needs."""

import weakref
from collections.abc import Iterable
from typing import Any

import comfy.model_management as management
import torch
from comfy.model_patcher import ModelPatcher
from torch import nn

from .gradients import alias


class FIGDNetwork(nn.Sequential):
    """A wrapper, so that ModelPatcher's attributes do not land on the user's module. ComfyUI's log shows its name."""


class _WholePatcher(ModelPatcher):
    """Loads all of a network or none. ComfyUI streams only its own kinds of layer, and would leave ours behind on the CPU."""

    def on(self, device: torch.device) -> Any:
        """For another device it is a clone, so that ComfyUI knows that the two hold the same weights."""
        patchers = self.__dict__.setdefault("_on_device", {self.load_device: self})
        if device not in patchers:
            patchers[device] = self.clone()
            patchers[device].load_device = device
        return patchers[device]

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, *args: Any, **kwargs: Any) -> Any:
        if self.current_loaded_device() != device_to:
            self.unpatch_model(self.offload_device)
        loaded = super().partially_load(device_to, 1e32, *args, **kwargs)
        # Here, since anyone may load it: a ControlNet that calls the VAE does, in the middle of a step.
        thaw([self.model])
        return loaded

    def partially_unload(self, *args: Any, **kwargs: Any) -> int:
        """Frees nothing, at which ComfyUI unloads the whole network."""
        return 0


def managed(module: nn.Module, device: torch.device | None = None) -> Any:
    """The patcher through which ComfyUI loads `module` onto `device`, by default its main one. It lives as long as the module does."""
    device = device or management.get_torch_device()
    if "_figd_patcher" not in vars(module):
        if getattr(module, "allows_half", False) and management.should_use_fp16(device, prioritize_performance=False):
            module.half()
        vars(module)["_figd_patcher"] = _WholePatcher(FIGDNetwork(module), device, management.unet_offload_device())
    return vars(module)["_figd_patcher"].on(device)


def is_out_of_memory(error: BaseException) -> bool:
    """Newer hosts know more such errors, and clear what CUDA keeps of them. Apple's MPS raises a plain RuntimeError."""
    known_to_host = getattr(management, "is_oom", lambda _: False)(error)
    return known_to_host or isinstance(error, torch.OutOfMemoryError) or "backend out of memory" in str(error)


def thaw(modules: Iterable[nn.Module]) -> None:
    """Makes our weights usable by autograd after ComfyUI has moved them in inference mode."""
    with torch.inference_mode(False):
        for layer in (layer for module in modules for layer in module.modules()):
            for table in (layer._parameters, layer._buffers):
                for name, tensor in table.items():
                    if tensor is not None:
                        fresh = alias(tensor)
                        table[name] = nn.Parameter(fresh, False) if table is layer._parameters else fresh  # type: ignore[assignment]


def load(*modules: Any, memory: int = 0) -> torch.device:
    """Loads networks for use outside a sampling run, and gives their device. None is passed over."""
    present = [module for module in modules if module is not None]
    if present:
        management.load_models_gpu([managed(module) for module in present], memory_required=memory)
    return management.get_torch_device()


def backward_allowance(device: torch.device) -> int:
    """The bytes that one decoder pass may keep: a fixed share of the card, so that equal runs give equal pictures."""
    return max(int(management.get_total_memory(device) - management.extra_reserved_memory()) // 4, 2**28)


class Reservation:
    """Stands among the conditioning as a ControlNet would, which is how ComfyUI learns of extra models and memory."""

    previous_controlnet = None

    def __init__(self, patchers: Iterable[Any], size: int) -> None:
        self.patchers, self.size = patchers, size
        self._loaded: list[weakref.ref[Any]] = []

    @property
    def loaded(self) -> list[Any]:
        """All that the run loaded, ControlNets included.

        They are held weakly. A run's objects form cycles, and a model that is freed with a cycle is one that ComfyUI takes for
        a leak: it can no longer unload it, and collects garbage before every later load.
        """
        return [patcher for reference in self._loaded if (patcher := reference()) is not None]

    def get_models(self) -> list[Any]:
        return list(self.patchers)

    def inference_memory_requirements(self, dtype: torch.dtype) -> int:
        return self.size

    def wrap(self, executor: Any, model: Any, shape: Any, conds: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A PREPARE_SAMPLING wrapper."""
        # Hosts that spread a model over several GPUs would copy a ControlNet to each.
        multi_gpu = model.get_additional_models_with_key("multigpu")
        entry = {"additional_models": self.get_models()} if multi_gpu else {"control": self}
        inner, _, others, *rest = executor(model, shape, {**conds, "figd": [entry]}, *args, **kwargs)
        self._loaded = [weakref.ref(patcher) for patcher in (model, *others)]
        return inner, conds, others, *rest
