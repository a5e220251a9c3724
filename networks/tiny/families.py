"""The files of tiny autoencoders: which serve each family of models, and how they are read."""

from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save

from ..downloads import GITHUB, Download, Pin
from ..files import read_weights
from . import taehv
from .taesd import TinyDecoder, TinyEncoder, Weights, places, under

HALVES = ("decoder", "encoder")


class Family(NamedTuple):
    name: str  # its files are NAME_decoder and NAME_encoder, or NAME for both
    latent_format: str | None = None  # ComfyUI's class whose scaling it was trained on
    download: Download | None = None
    other_names: tuple[str, ...] = ()
    encodes: bool = True


def _on_hub(name: str, latent_format: str, revision: str, megabytes: float, file: str = "") -> Family:
    files = {file or "diffusion_pytorch_model.safetensors": Pin()}
    return Family(name, latent_format, Download(f"madebyollin/{name}", revision, files, f"{name}.safetensors", megabytes))


_TAEF2 = {
    "taef2_decoder.pth": Pin(2704756, "0a44a31e1ae59eb9dbf9359d24942fd3ef5928162c1800d97a28c61d51be0ab5"),
    "taef2_encoder.pth": Pin(2704692, "10a4e1021e89d7551eaf161352da8dbd0b1aa83872ae28b150c1df1ce2f147b6"),
}
_TAEW = {"safetensors/taew2_1.safetensors": Pin(sha256="04766eac0221b5390b985ae3fdcca652cbb4b1e8b82b28ea7ff89dfad1b1a93f")}

FAMILIES = (
    _on_hub("taesd", "SD15", "614f76814bbe30edbe2e627ace1c2234c81a2c0e", 9.8),
    _on_hub("taesdxl", "SDXL", "b20258aaef75ef61e659c1e0f14f251cf0ad153e", 9.8),
    _on_hub("taesd3", "SD3", "d58dcaccd2b36fcb7a6b9e93c1cc507acab5a778", 9.8),
    _on_hub("taef1", "Flux", "b1b2d00e9e440cfbf3dedb34266864da86016ceb", 9.8),
    _on_hub("taeqi2_1", "QwenImage21", "5d62f11fee0068b4df7bd699ddab685e32174010", 30.6, "taeqi2_1.safetensors"),
    Family("taef2", "Flux2", Download("madebyollin/taesd", "5cccb12dc72074a4be35680c3b108548a7c69978", _TAEF2, "", 5.4, GITHUB)),
    Family(
        "taew2_1",
        "Wan21",
        Download("madebyollin/taehv", "e589fddc076e77f5ba8cd6baabe4ba3260b261cd", _TAEW, "", 22.6, GITHUB),
        ("lighttaew2_1",),
    ),
    # Its encoder sees a still as three black frames and the picture, which taehv.py does not rewrite.
    Family("taeh3", encodes=False),
)


def family_of(latent_format: str, preview_name: str | None) -> Family | None:
    """From the name of a latent format's class, and its `taesd_decoder_name`, which older hosts leave out for some."""
    if not preview_name:
        return next((family for family in FAMILIES if family.latent_format == latent_format), None)
    name = preview_name.removesuffix("_decoder")
    # Other packs' models may name a decoder of their own. The names with no suffix are video models'.
    unlisted = Family(name) if name != preview_name else None
    return next((family for family in FAMILIES if name in (family.name, *family.other_names)), unlisted)


def _half(weights: Weights, half: str) -> Weights:
    """A half under the names that ComfyUI's `vae_approx` files use, from a file that holds it alone or holds both."""
    if not (listed := under(weights, f"{half}.layers.")):
        return under(weights, f"{half}.") or weights
    # diffusers does not count a first layer that has no weights: a decoder's clamp, or an encoder's folding of patches.
    first = places(listed)[0]
    shift = int(half == "decoder" or listed[f"{first}.weight"].shape[1] > 4) - first
    return {f"{place + shift}.{key}": tensor for place in places(listed) for key, tensor in under(listed, f"{place}.").items()}


def load_half(path: Path, half: str, latent_channels: int) -> TinyDecoder | TinyEncoder:
    weights = _half(read_weights(path), half)
    if half == "decoder":
        return TinyDecoder(taehv.still_decoder(weights) if taehv.is_taehv(weights) else weights, latent_channels)
    return TinyEncoder(taehv.still_encoder(weights) if taehv.is_taehv(weights) else weights, latent_channels)


def separated(path: Path) -> dict[str, bytes]:
    """The contents of a file for each half, if `path` holds both as diffusers does. ComfyUI's previews need them so."""
    weights = read_weights(path)
    return {half: save(_half(weights, half)) for half in HALVES} if under(weights, "decoder.layers.") else {}
