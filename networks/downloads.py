"""The only files that the pack ever downloads, and only when the user picks them."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

GITHUB = "https://raw.githubusercontent.com"
CHUNK = 2**17  # bytes between chances to cancel: a second on a slow line
PATIENCE = 10, 60  # seconds to connect, and for each chunk


class Download(NamedTuple):
    repository: str
    revision: str
    files: Mapping[str, str | None]  # each with its SHA-256, where that is known
    saved_as: str  # a folder if there are several files. If empty, the files keep their names
    megabytes: float
    site: str | None = None  # Hugging Face, or the mirror of it that HF_ENDPOINT names, if None

    def address(self, file: str) -> str:
        if self.site:
            return f"{self.site}/{self.repository}/{self.revision}/{file}"
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        return f"{hub.rstrip('/')}/{self.repository}/resolve/{self.revision}/{file}"

    def place(self, file: str) -> Path:
        """Where `file` belongs, within the model folder."""
        return Path(self.saved_as) if self.saved_as and len(self.files) == 1 else Path(self.saved_as, Path(file).name)

    def by_hand(self, folder: Path) -> str:
        return "save " + ", and ".join(f"{self.address(file)} as {folder / self.place(file)}" for file in self.files)


_WEIGHTS = {"model.safetensors": None}
_FOLDER = dict.fromkeys(("config.json", "preprocessor_config.json", *_WEIGHTS))
_TOKENIZER = dict.fromkeys(("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "spiece.model"))

# Saved workflows hold these labels, so they never change.
NETWORKS = {
    "download: VGG-16 (style; 553 MB, BSD-3-Clause)": Download(
        "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", _WEIGHTS, "vgg16.safetensors", 553
    ),
    "download: CLIP ViT-B/16 (style, text, image; 600 MB, MIT)": Download(
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        {"open_clip_model.safetensors": "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f"},
        "clip-vit-b-16-openai.safetensors",
        599,
    ),
    "download: SigLIP ViT-B/16 (text, image; 816 MB, Apache-2.0)": Download(
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        _TOKENIZER | _FOLDER,
        "siglip-base-patch16-224",
        816,
    ),
    "download: ViT-B/16 (style; 346 MB, Apache-2.0)": Download(
        "google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3", _FOLDER, "vit-base-patch16-224", 346
    ),
    "download: DINOv2 small (image, map; 88 MB, Apache-2.0)": Download(
        "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", _FOLDER, "dinov2-small", 88
    ),
    "download: Depth Anything V2 small (map; 99 MB, Apache-2.0)": Download(
        "depth-anything/Depth-Anything-V2-Small-hf",
        "5426e4f0f36572d16453bbda7a8389317b1bef99",
        _FOLDER,
        "depth-anything-v2-small",
        99,
    ),
    "download: AuraFace (face ID; 261 MB, Apache-2.0)": Download(
        "fal/AuraFace-v1", "af6d057c9b0ec4071d4c49c80e3539258798b609", {"glintr100.onnx": None}, "auraface-v1.onnx", 261
    ),
    "download: YuNet (face detector; 0.4 MB, Apache-2.0)": Download(
        "kornia/yunet",
        "main",
        {"yunet_final.pth": "ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67"},
        "yunet_final.pth",
        0.4,
    ),
}


def _chunks(address: str, sha256: str | None) -> Generator[bytes, None, None]:
    """Raises a ConnectionError at the end if they were not the whole, expected file."""
    import requests

    digest, size = hashlib.sha256(), 0
    try:
        with requests.get(address, headers={"Accept-Encoding": "identity"}, stream=True, timeout=PATIENCE) as response:
            response.raise_for_status()
            for chunk in response.iter_content(CHUNK):
                digest.update(chunk)
                size += len(chunk)
                yield chunk
    except requests.RequestException as error:
        raise ConnectionError(str(error)[:200]) from error
    if size < int(response.headers.get("Content-Length", 0)):
        raise ConnectionError("it was cut short")
    if sha256 and digest.hexdigest() != sha256:
        raise ConnectionError("the file is not the one that was expected")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder. What is written there moves into `folder` at the end, or is deleted after an error."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        yield Path(scratch)
        for file in [path for path in Path(scratch).rglob("*") if path.is_file()]:
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)


def fetch(download: Download, folder: Path, progress: Callable[[int], None]) -> None:
    """Puts the files that `folder` lacks there: all of them, or none. `progress` is told the bytes so far, and may raise to cancel."""
    missing, done = [file for file in download.files if not (folder / download.place(file)).exists()], 0
    try:
        with staging(folder) as scratch:
            for file in missing:
                (part := scratch / download.place(file)).parent.mkdir(exist_ok=True)
                with part.open("wb") as output, closing(_chunks(download.address(file), download.files[file])) as chunks:
                    for chunk in chunks:
                        done += output.write(chunk)
                        progress(done)
    except ConnectionError as error:
        raise ValueError(
            f"The download of {download.repository} ({download.megabytes:g} MB) failed: {error}. "
            f"Check the connection and queue again, or {download.by_hand(folder)}"
        ) from error
    except OSError as error:
        raise ValueError(
            f"The download of {download.repository} ({download.megabytes:g} MB) cannot be saved in {folder}: {error.strerror}. "
            f"Let ComfyUI write there and make room, or {download.by_hand(folder)}"
        ) from error
