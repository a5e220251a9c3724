"""The only files that the pack ever downloads, and only when the user picks them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

GITHUB = "https://raw.githubusercontent.com"


class Pin(NamedTuple):
    """What a file must be. Where neither is known, only its format is checked."""

    size: int | None = None  # bytes
    sha256: str | None = None


class Download(NamedTuple):
    repository: str
    revision: str
    files: Mapping[str, Pin]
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


def current_name(saved: str) -> str:
    """Up to version 0.2, a download's name ended in its size and licence. web/migration.js has the same rule."""
    saved = re.sub(r"^(download: .*); [\d.]+ MB, .*\)$", r"\1)", saved)
    return re.sub(r"^(tiny, download if missing) \(.*\)$", r"\1", saved)


def short_name(name: str) -> str:
    return name.removeprefix("download: ").partition(" (")[0]


# Saved workflows hold these names, so they never change.
NETWORKS = {
    "download: VGG-16 (style)": Download(
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        {"model.safetensors": Pin(553432986, "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8")},
        "vgg16.safetensors",
        553,
    ),
    "download: CLIP ViT-B/16 (style, text, image)": Download(
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        {"open_clip_model.safetensors": Pin(598516980, "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f")},
        "clip-vit-b-16-openai.safetensors",
        599,
    ),
    "download: SigLIP ViT-B/16 (text, image)": Download(
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        {
            "tokenizer.json": Pin(2399357, "c6e405cb7c670d56636a9402c81023a55bc6c3c53d89cf02b92f5c5005bfe920"),
            "tokenizer_config.json": Pin(711, "d6423dae508cc3a129d22ea443841c111832a1a73125b8f25ea8736951698bcb"),
            "special_tokens_map.json": Pin(409, "2b6a1ff67a27e0df9ac0c7d93250fc0d87431c7b366b3d5669217104f9088a26"),
            "spiece.model": Pin(798330, "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec"),
            "config.json": Pin(432, "cd85b3d28829722820bcb89a2cfbb4160e55fd359249a3044da724166a8d9688"),
            "preprocessor_config.json": Pin(368, "d11ccb80f15d358a11bdb070e92e2d889005874b7db15823d5f10d9b2533b14a"),
            "model.safetensors": Pin(812672320, "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8"),
        },
        "siglip-base-patch16-224",
        816,
    ),
    "download: ViT-B/16 (style)": Download(
        "google/vit-base-patch16-224",
        "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        {
            "config.json": Pin(69665, "abdf73cc4ce79495a83f32a8c9265daa7a1363f5a3efa4704c88a6e7f45ad19d"),
            "preprocessor_config.json": Pin(160, "90d1ae427c27d2b9dcb01f6a62ba96aa67aac2de1697c59cd212055b5035c4a2"),
            "model.safetensors": Pin(346293852, "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d"),
        },
        "vit-base-patch16-224",
        346,
    ),
    "download: DINOv2 small (image, map)": Download(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {
            "config.json": Pin(547, "1809f83e3bdb1609a501a610ad4a742f4fd8ae44d72ca4aa0df52d1f2ac8628d"),
            "preprocessor_config.json": Pin(436, "14e780d86fa1861f8751f868d7f45425b5feb55c38ca26f152ca5097ab30f828"),
            "model.safetensors": Pin(88249960, "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"),
        },
        "dinov2-small",
        88,
    ),
    "download: Depth Anything V2 small (map)": Download(
        "depth-anything/Depth-Anything-V2-Small-hf",
        "5426e4f0f36572d16453bbda7a8389317b1bef99",
        {"config.json": Pin(), "preprocessor_config.json": Pin(), "model.safetensors": Pin()},
        "depth-anything-v2-small",
        99,
    ),
    "download: AuraFace (face ID)": Download(
        "fal/AuraFace-v1", "af6d057c9b0ec4071d4c49c80e3539258798b609", {"glintr100.onnx": Pin()}, "auraface-v1.onnx", 261
    ),
    "download: YuNet (face detector)": Download(
        "kornia/yunet",
        "main",
        {"yunet_final.pth": Pin(405729, "ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67")},
        "yunet_final.pth",
        0.4,
    ),
}
