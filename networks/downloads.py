"""The only files that the pack ever downloads, and only when the user picks them."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from safetensors.torch import load_file, save_file

from .tiny import half_of


class Download(NamedTuple):
    repository: str
    revision: str
    files: tuple[str, ...]
    saved_as: str  # a folder if there are several files
    sha256: str | None = None  # of the one file, where `revision` does not pin it


_FOLDER = ("config.json", "preprocessor_config.json", "model.safetensors")
_TINY = ("diffusion_pytorch_model.safetensors",)

# Saved workflows hold these labels, so they never change.
NETWORKS = {
    "download: VGG-16 (style; 553 MB, BSD-3-Clause)": Download(
        "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", ("model.safetensors",), "vgg16.safetensors"
    ),
    "download: CLIP ViT-B/16 (style, text, image; 600 MB, MIT)": Download(
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        ("open_clip_model.safetensors",),
        "clip-vit-b-16-openai.safetensors",
    ),
    "download: ViT-B/16 (style; 346 MB, Apache-2.0)": Download(
        "google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3", _FOLDER, "vit-base-patch16-224"
    ),
    "download: DINOv2 small (image, map; 88 MB, Apache-2.0)": Download(
        "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", _FOLDER, "dinov2-small"
    ),
    "download: Depth Anything V2 small (map; 99 MB, Apache-2.0)": Download(
        "depth-anything/Depth-Anything-V2-Small-hf",
        "5426e4f0f36572d16453bbda7a8389317b1bef99",
        _FOLDER,
        "depth-anything-v2-small",
    ),
    "download: AuraFace (face ID; 261 MB, Apache-2.0)": Download(
        "fal/AuraFace-v1", "af6d057c9b0ec4071d4c49c80e3539258798b609", ("glintr100.onnx",), "auraface-v1.onnx"
    ),
    "download: YuNet (face detector; 0.4 MB, Apache-2.0)": Download(
        "kornia/yunet",
        "main",
        ("yunet_final.pth",),
        "yunet_final.pth",
        "ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67",
    ),
}

TINY_DECODERS = {
    f"{name}_decoder": Download(f"madebyollin/{name}", revision, _TINY, f"{name}_decoder.safetensors")
    for name, revision in {
        "taesd": "614f76814bbe30edbe2e627ace1c2234c81a2c0e",
        "taesdxl": "b20258aaef75ef61e659c1e0f14f251cf0ad153e",
        "taef1": "b1b2d00e9e440cfbf3dedb34266864da86016ceb",
    }.items()
}


def fetch(download: Download, folder: Path) -> Path:
    """The download's place in `folder`. It appears there whole, or not at all."""
    target = folder / download.saved_as
    if target.exists():
        return target
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        whole = Path(scratch) / "files"
        try:
            for name in download.files:
                file = Path(hf_hub_download(download.repository, name, revision=download.revision, local_dir=whole))
            if download.sha256 and hashlib.sha256(file.read_bytes()).hexdigest() != download.sha256:
                raise ValueError("the file is not the one that was expected")
        except Exception as error:
            raise ValueError(
                f"The download from https://huggingface.co/{download.repository} failed ({str(error)[:200]}). "
                f"Check the connection and queue again, or put {', '.join(download.files)} into {folder} yourself."
            ) from error
        if download.files == _TINY:
            both = load_file(file)
            save_file(half_of(both, "encoder"), file := whole / download.saved_as.replace("_decoder", "_encoder"))
            file.replace(folder / file.name)
            save_file(half_of(both, "decoder"), file := whole / download.saved_as)
        (whole if len(download.files) > 1 else file).replace(target)
    return target
