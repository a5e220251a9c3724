"""The decoder that guidance looks through: the model's tiny one, or the connected VAE."""

import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import folder_paths
import torch
from torch import Tensor, nn

from ..imaging.precision import keeping_gradient_scale
from ..imaging.tiles import tiled
from ..networks.downloads import TINY_DECODERS, fetch
from ..networks.files import read_weights
from ..networks.tiny import UNTILED, TinyDecoder, TinyEncoder
from .gradients import through_host
from .memory import managed

DOWNLOAD = "tiny, download if missing (5 MB, MIT)"
CHOICES = ("auto", "tiny", "full", DOWNLOAD)
# Values per output pixel that are held at the peak of a forward and backward pass.
TINY_VALUES, FULL_VALUES = 480, 6600

_networks: weakref.WeakValueDictionary[tuple[Path, int, int], nn.Module] = weakref.WeakValueDictionary()


class Decoding(NamedTuple):
    """Latents are (B, C, h, w), as the sampler holds them."""

    label: str
    vae: Any
    latent_format: Any
    differentiable_decode: Callable[..., Tensor]  # of a latent and, optionally, the most cells in a tile
    bytes_per_cell: int  # at the peak of its backward pass
    tiny: tuple[nn.Module, ...] = ()  # its networks, if it is not the VAE
    advice: str = ""
    tiny_encode: Callable[[Tensor, int], Tensor] | None = None

    @property
    def scale(self) -> int:
        """Pixels along a latent cell."""
        return int(self.vae.spacial_compression_decode())

    def vae_decode(self, latent: Tensor) -> Tensor:
        """As VAE Decode does it, with no gradient."""
        image = self.vae.decode(_for_vae(latent, self.latent_format, self.vae))
        return image.reshape(-1, *image.shape[-3:])[..., :3].movedim(-1, 1).float()

    def vae_encode(self, image: Tensor) -> Tensor:
        latent = self.vae.encode(image.movedim(1, -1)).float()
        frames = [1] * (self.latent_format.latent_dimensions - 2)
        return self.latent_format.process_in(latent.reshape(1, -1, *frames, *latent.shape[-2:])).reshape(
            1, -1, *latent.shape[-2:]
        )


def _for_vae(latent: Tensor, latent_format: Any, vae: Any) -> Tensor:
    scaled = latent_format.process_out(latent[:, :, None] if latent_format.latent_dimensions == 3 else latent)
    return scaled.reshape(*latent.shape[:2], *[1] * (vae.latent_dim - 2), *latent.shape[2:])


def check_vae(model: Any, vae: Any) -> None:
    latent_format = model.get_model_object("latent_format")
    if getattr(vae, "first_stage_model", None) is None:
        raise ValueError("'vae' is empty: this checkpoint holds no VAE. Connect one from Load VAE.")
    if latent_format.latent_dimensions == 1:
        raise ValueError("'model' does not make pictures. Connect an image model.")
    if vae.latent_channels != latent_format.latent_channels:
        raise ValueError(
            f"'vae' decodes latents of {vae.latent_channels} channels, but this model makes {latent_format.latent_channels}. "
            "Connect the VAE that belongs to the model."
        )


def _full(latent_format: Any, vae: Any, advice: str = "") -> Decoding:
    at_zero, at_one = vae.process_output(torch.tensor([0.0, 1.0])).tolist()

    def raw(latent: Tensor) -> Tensor:
        patcher = vae.patcher
        streamed = getattr(patcher, "is_dynamic", bool)() or patcher.model.model_lowvram
        with through_host(copying=streamed):
            image = vae.first_stage_model.decode(_for_vae(latent, latent_format, vae).to(vae.device, vae.vae_dtype))
            return (image[:, :3, 0] if image.ndim == 5 else image[:, :3]).to(latent.device)

    def decode(latent: Tensor, most_cells: int = UNTILED) -> Tensor:
        return at_zero + (at_one - at_zero) * tiled(partial(keeping_gradient_scale, raw), most_cells)(latent)

    size = FULL_VALUES * int(vae.spacial_compression_decode()) ** 2 * vae.vae_dtype.itemsize
    return Decoding("the connected VAE", vae, latent_format, decode, size, advice=advice)


def _installed(name: str) -> Path | None:
    files = (file for file in folder_paths.get_filename_list("vae_approx") if Path(file).name.startswith(name))
    return next((Path(folder_paths.get_full_path_or_raise("vae_approx", file)) for file in files), None)


def _read(kind: Any, path: Path, channels: int) -> Any:
    key = path, path.stat().st_mtime_ns, channels
    if (network := _networks.get(key)) is None:
        try:
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                network = _networks[key] = kind(read_weights(path), channels)
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or belongs to another model. Delete it, or pick 'full' in FIGD Options."
            ) from error
    managed(network)  # which settles its precision
    return network


def _tiny(path: Path, name: str, latent_format: Any, vae: Any) -> Decoding:
    decoder = _read(TinyDecoder, path, latent_format.latent_channels)
    size = TINY_VALUES * decoder.scale**2 * next(decoder.parameters()).element_size()

    def decode(latent: Tensor, most_cells: int = UNTILED) -> Tensor:
        return keeping_gradient_scale(partial(decoder, most_cells=most_cells), latent)

    decoding = Decoding(f"tiny ({path.name})", vae, latent_format, decode, size, (decoder,))
    if (encoder_path := _installed(name.replace("_decoder", "_encoder"))) is None:
        return decoding
    encoder = _read(TinyEncoder, encoder_path, latent_format.latent_channels)
    return decoding._replace(label=f"tiny ({path.name}, {encoder_path.name})", tiny=(decoder, encoder), tiny_encode=encoder)


def choose(model: Any, vae: Any, choice: str) -> Decoding:
    check_vae(model, vae)
    latent_format = model.get_model_object("latent_format")
    if choice == "full":
        return _full(latent_format, vae)
    name = latent_format.taesd_decoder_name or ""
    if not name.endswith("_decoder"):
        if choice == "auto":
            return _full(latent_format, vae)
        raise ValueError("This model has no tiny decoder that guidance can use. Set 'decoder' to 'auto' in FIGD Options.")
    if path := _installed(name):
        return _tiny(path, name, latent_format, vae)
    if choice == DOWNLOAD and name in TINY_DECODERS:
        return _tiny(fetch(TINY_DECODERS[name], Path(folder_paths.get_folder_paths("vae_approx")[0])), name, latent_format, vae)
    mend = f"put {name}.pth from https://github.com/madebyollin/taesd into models/vae_approx"
    if name in TINY_DECODERS:
        mend = f"set 'decoder' to '{DOWNLOAD}' in FIGD Options, or {mend}"
    if choice == "auto":
        return _full(latent_format, vae, f"For several times faster guidance, {mend}.")
    raise ValueError(f"The tiny decoder {name} is not installed: {mend}.")
