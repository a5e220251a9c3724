"""Our networks under ComfyUI's model management, and the memory that their backward pass needs."""

from collections.abc import Iterable
from typing import Any

import comfy.model_management as management
import torch
from comfy.model_patcher import ModelPatcher
from torch import nn

from .gradients import alias


class FIGDNetwork(nn.Sequential):
    """A wrapper, so that ModelPatcher's attributes do not land on the user's module. ComfyUI's log shows its name."""


def managed(module: nn.Module) -> Any:
    """The patcher through which ComfyUI loads and offloads `module`. It lives as long as the module does."""
    if "_figd_patcher" not in vars(module):
        device = management.get_torch_device()
        if getattr(module, "allows_half", False) and management.should_use_fp16(device, prioritize_performance=False):
            module.half()
        patcher = ModelPatcher(FIGDNetwork(module), device, management.unet_offload_device())
        vars(module)["_figd_patcher"] = patcher
    return vars(module)["_figd_patcher"]


def thaw(modules: Iterable[nn.Module]) -> None:
    """Makes our weights usable by autograd after ComfyUI has moved them in inference mode."""
    with torch.inference_mode(False):
        for layer in (layer for module in modules for layer in module.modules()):
            for table in (layer._parameters, layer._buffers):
                for name, tensor in table.items():
                    if tensor is not None:
                        fresh = alias(tensor)
                        table[name] = nn.Parameter(fresh, False) if table is layer._parameters else fresh  # type: ignore[assignment]


def load(*modules: Any) -> torch.device:
    """Loads networks for use outside a sampling run, and gives their device. None is passed over."""
    present = [module for module in modules if module is not None]
    if present:
        management.load_models_gpu([managed(module) for module in present])
        thaw(present)
    return management.get_torch_device()


def backward_allowance(device: torch.device) -> int:
    """The bytes that one decoder pass may keep: a fixed share of the card, so that equal runs give equal pictures."""
    return max(int(management.get_total_memory(device) - management.extra_reserved_memory()) // 4, 2**28)


class Reservation:
    """Stands among the conditioning as a ControlNet would, which is how ComfyUI learns of extra models and memory."""

    previous_controlnet = None

    def __init__(self, patchers: Iterable[Any], size: int) -> None:
        self.patchers, self.size = patchers, size
        self.loaded: list[Any] = []  # all that the run loaded, ControlNets included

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
        self.loaded = [model, *others]
        return inner, conds, others, *rest
