"""Recognising a network by what its file or folder holds."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from . import lineart
from .encoders import bare_clip, clip, pretrained, vgg
from .faces import arcface, yunet
from .network import Network

SUFFIXES = (".safetensors", ".sft", ".pth", ".pt", ".bin", ".ckpt", ".onnx")
CONFIGS = (clip.CONFIG, pretrained.CONFIG)


def read_weights(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    weights: Any = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    return {key.removeprefix("module."): tensor for key, tensor in weights.get("state_dict", weights).items()}


def _recognise(path: Path, clip_tokenizer: Path | None) -> Network:
    if path.is_dir():
        return clip.from_folder(path, read_weights) if (path / clip.CONFIG).exists() else pretrained.from_folder(path)
    if path.suffix.lower() == ".onnx":
        return arcface.from_file(path)
    weights = read_weights(path)
    if "visual.conv1.weight" in weights:
        weights = bare_clip.from_open_clip(weights)
    if pretrained.is_tower(weights):
        return pretrained.from_weights(weights, clip_tokenizer)
    if vgg.is_vgg16(weights):
        return vgg.from_weights(weights)
    if "model0.conv1.weight" in weights:
        return yunet.from_weights(weights)
    if "model2.0.conv_block.1.weight" in weights:
        return lineart.from_weights(weights)
    raise ValueError("it is not a kind of network that this pack knows; a transformers model needs its config.json beside it")


def load_network(path: Path, clip_tokenizer: Path | None = None) -> Network:
    """`clip_tokenizer` is a folder with CLIP's tokenizer. A bare CLIP file holds none, and reads no text without it."""
    try:
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            return _recognise(path, clip_tokenizer)
    except ImportError as error:
        package = {"open_clip": "open_clip_torch"}.get(error.name or "", error.name)
        requirement = f'"{package}<3"' if error.name == "open_clip" else package
        raise ValueError(
            f"'{path.name}' needs the Python package '{package}', which is missing or too old. "
            f"Run `-m pip install -U {requirement}` with ComfyUI's Python, then restart. The list's downloads work without it."
        ) from error
    except Exception as error:
        # Each library has errors of its own for a damaged file.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise ValueError(
            f"'{path.name}' in {path.parent} cannot be loaded: {reason}. If it is damaged or half downloaded, delete it and "
            "download it again. docs/models.md lists the files that work, and their sources."
        ) from error
