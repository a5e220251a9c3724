"""A loaded file, and the parts that it can play."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROLES = {
    "texture": "VGG-16 or a vision transformer (CLIP, SigLIP, DINOv2 or ViT)",
    "strokes": "VGG-16 or a vision transformer (CLIP, SigLIP, DINOv2 or ViT)",
    "embedding": "an image encoder (CLIP, SigLIP, DINOv2 or ViT)",
    "text": "a CLIP or SigLIP model with its text encoder",
    "map": "a dense predictor (a SegFormer parser, Depth Anything, DINOv2 or another vision transformer)",
    "identity": "a face identity network in ONNX format (AuraFace or ArcFace)",
    "faces": "the YuNet face detector",
    "lines": "a line drawing network (sk_model.pth)",
}


class Network:
    """Each part is built when it is first asked for, so that only what a graph uses is moved to the GPU."""

    def __init__(self, kind: str, builders: Mapping[str, Callable[[], Any]]) -> None:
        self.kind = kind
        self._builders = builders
        self._parts: dict[str, Any] = {}

    def part(self, role: str, socket: str = "network") -> Any:
        if role not in self._builders:
            raise ValueError(f"'{socket}' needs {ROLES[role]}, but it got {self.kind}. Pick another in Load Energy Network.")
        if role not in self._parts:
            with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
                self._parts[role] = self._builders[role]()
        return self._parts[role]


class Part(nn.Module):
    """`model` behind its own normalisation. `read(model, pixels)` picks the output."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: nn.Module,
        side: int,
        mean: Sequence[float],
        std: Sequence[float],
        read: Callable[[Any, Tensor], Any] = nn.Module.__call__,
        half: bool = True,
        any_size: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.side, self.read, self.allows_half = model, side, read, half
        self.any_size = any_size  # whether it also takes pictures that are not squares of `side`
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Any:
        return self.read(self.model, ((image - self.mean) / self.std).to(self.mean.dtype))
