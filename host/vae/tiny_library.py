"""The tiny autoencoders in models/vae_approx."""

import re
import weakref
from pathlib import Path
from typing import Any

import folder_paths
import torch
from torch import nn

from ...networks.fetching import STAGING, staging
from ...networks.tiny.families import HALVES, Family, load_half, separated
from ..models.downloading import download_into, folder_for

FOLDER = "vae_approx"

_loaded: weakref.WeakValueDictionary[tuple[Any, ...], nn.Module] = weakref.WeakValueDictionary()


def locate(family: Family, half: str) -> Path | None:
    """The file of that half, as ComfyUI's previews find it, or else one that holds both. Copies such as 'taef2 (1).pth' count."""
    names = (family.name, *family.other_names)
    # Not get_filename_list, which remembers the folder's contents for a whole prompt, and so misses a download.
    roots = map(Path, folder_paths.get_folder_paths(FOLDER))
    files = [
        root / file
        for root in roots
        for file in sorted(folder_paths.recursive_search(str(root))[0])
        if not file.startswith(STAGING)
    ]
    weights = [file for file in files if file.suffix.lower() in folder_paths.supported_pt_extensions]
    patterns = [re.escape(f"{family.name}_{half}"), *(rf"{re.escape(name)}(?!\w)" for name in names)]
    return next((file for pattern in patterns for file in weights if re.match(pattern, file.name, re.IGNORECASE)), None)


def version(path: Path) -> tuple[Path, int]:
    return path, path.stat().st_mtime_ns


def read(path: Path, half: str, latent_channels: int) -> Any:
    key = version(path), half, latent_channels
    if (network := _loaded.get(key)) is None:
        try:
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                network = _loaded[key] = load_half(path, half, latent_channels)
        except Exception as error:
            # Each reader has errors of its own for a damaged file.
            raise ValueError(f"{path} is damaged, or is not this model's tiny {half}. Delete it.") from error
    return network


def install(family: Family) -> None:
    """Downloads the halves that are missing."""
    missing = [half for half in HALVES if locate(family, half) is None]
    if not missing or family.download is None:
        return
    download_into(FOLDER, family.download)
    both = folder_for(FOLDER) / family.download.saved_as
    if both.is_file() and (contents := separated(both)):
        with staging(both.parent) as scratch:
            for half in missing:
                (scratch / f"{family.name}_{half}.safetensors").write_bytes(contents[half])
        both.unlink()
