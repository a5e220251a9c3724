"""The networks in ComfyUI's model folders, and the stock CLIP_VISION."""

import os
import weakref
from pathlib import Path
from typing import Any

import comfy.sd1_clip
import folder_paths
import torch

from ...networks.downloads import NETWORKS
from ...networks.encoders import pretrained
from ...networks.files import CONFIGS, SUFFIXES, load_network
from ...networks.network import Network
from .downloading import download_into, folder_for

FOLDER = "figd"
KINDS = FOLDER, "clip_vision"
CLIP_TOKENIZER = Path(comfy.sd1_clip.__file__).with_name("sd1_tokenizer")
folder_paths.add_model_folder_path(FOLDER, os.path.join(folder_paths.models_dir, FOLDER))

_converted: weakref.WeakKeyDictionary[Any, Network] = weakref.WeakKeyDictionary()


def _installed() -> dict[str, Path]:
    """Files and model folders by name. Names have forward slashes, so that workflows travel between systems."""
    found: dict[str, Path] = {}
    for root in (Path(root) for kind in KINDS for root in folder_paths.get_folder_paths(kind)):
        for folder, subfolders, files in os.walk(root, followlinks=True):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            paths = [Path(folder, file) for file in files if file.lower().endswith(SUFFIXES)]
            if paths and Path(folder) != root and any(config in files for config in CONFIGS):
                paths = [Path(folder), *(path for path in paths if path.suffix.lower() == ".onnx")]
            for path in paths:
                found.setdefault(path.relative_to(root).as_posix(), path)
    return found


def names() -> list[str]:
    return [*sorted(_installed(), key=str.lower), *NETWORKS]


def _locate(name: str) -> Path | None:
    if (download := NETWORKS.get(name)) is None:
        return _installed().get(name.replace("\\", "/"))
    roots = (Path(root) for kind in KINDS for root in folder_paths.get_folder_paths(kind))
    whole = (root for root in roots if all((root / download.place(file)).exists() for file in download.files))
    return next((root / download.saved_as for root in whole), None)


def problem_with(name: str) -> str | None:
    if name in NETWORKS or _locate(name):
        return None
    return (
        f"'{name}' is not in models/{FOLDER} or models/clip_vision. Put it there and refresh, or pick a download from the list."
    )


def fingerprint(name: str) -> list[int]:
    """Changes when the files behind `name` do. A download is pinned, so it never changes."""
    if name in NETWORKS or (path := _locate(name)) is None:
        return []
    return [file.stat().st_mtime_ns for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def load(name: str) -> Network:
    if problem := problem_with(name):
        raise ValueError(problem)
    if (path := _locate(name)) is None:
        download_into(FOLDER, NETWORKS[name])
        path = folder_for(FOLDER) / NETWORKS[name].saved_as
    return load_network(path, CLIP_TOKENIZER)


def as_network(value: Any) -> Network:
    """A socket's value as a Network. A CLIP_VISION gives its weights: the stock forward pass has no gradient."""
    if isinstance(value, Network):
        return value
    if value not in _converted:
        weights = value.get_sd()
        if not pretrained.is_tower(weights):
            raise ValueError(
                "'network' is a CLIP_VISION of a kind that is not supported. Connect a CLIP, SigLIP or DINOv2 model."
            )
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            _converted[value] = pretrained.from_weights(weights)
    return _converted[value]
