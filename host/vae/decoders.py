"""What guidance looks through: the model's tiny autoencoder, or the connected VAE."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...imaging.precision import keeping_gradient_scale
from ...imaging.tiles import tiled
from ...networks.downloads import current_name
from ...networks.tiny.families import Family, family_of
from ...networks.tiny.taesd import Tiling
from ..models.downloading import folder_for
from ..models.memory import managed
from . import tiny_library
from .autoencoder import UNTILED, Autoencoder, check_vae
from .pairing import pair

DOWNLOAD = "tiny, download if missing"
CHOICES = ("auto", "tiny", "full", DOWNLOAD)
# Values per output pixel that are held at the peak of a forward and backward pass. A pixel-space model's VAE only rescales.
TINY_VALUES, FULL_VALUES, PIXEL_VALUES = 520, 6600, 12


class Decoding(NamedTuple):
    """Latents are (B, C, h, w), as the sampler holds them."""

    label: str
    full: Autoencoder
    differentiable_decode: Callable[..., Tensor]  # of a latent and, optionally, the most cells in a tile
    scale: int  # pixels along a latent cell
    bytes_per_cell: int  # at the peak of its backward pass
    tiny: tuple[nn.Module, ...] = ()  # its networks, if it is not the VAE
    tiny_encode: Callable[[Tensor, int], Tensor] | None = None
    advice: str = ""  # for the report
    way_to_tiny: str = ""  # what the user must do to get the tiny decoder, if there is one

    def check_gradient(self) -> None:
        if self.tiny or self.full.has_backward_pass():
            return
        mend = f"To guide through the model's tiny decoder, {self.way_to_tiny}" if self.way_to_tiny else "Use only those."
        raise ValueError(
            "This VAE has no backward pass. With the method 'figd' and a weight above 0, Style, Palette, Restoration and Keep "
            f"Colours need none. {mend}"
        )


def _way_to_install(family: Family) -> str:
    folder = folder_for(tiny_library.FOLDER)
    if family.download is None:
        return f"put {family.name}_decoder or {family.name}, as .safetensors or .pth, into {folder}"
    size = family.download.megabytes
    return f"set 'decoder' to '{DOWNLOAD}' in FIGD Options, which fetches {size:g} MB, or {family.download.by_hand(folder)}"


def _through_vae(full: Autoencoder, **notes: Any) -> Decoding:
    size = (PIXEL_VALUES if full.scale == 1 else FULL_VALUES) * full.scale**2 * full.vae.vae_dtype.itemsize
    return Decoding("the connected VAE", full, full.differentiable_decode, full.scale, size, **notes)


def _through_tiny(full: Autoencoder, family: Family, path: Path) -> Decoding:
    channels = full.latent_format.latent_channels
    encoder_path = tiny_library.locate(family, "encoder") if family.encodes else None
    decoder = tiny_library.read(path, "decoder", channels)
    encoder: Any = tiny_library.read(encoder_path, "encoder", channels) if encoder_path else None
    managed(decoder)  # which settles its precision
    files = [path, *filter(None, [encoder_path])]
    question = type(full.latent_format).__name__, full.latent_format.scale_factor, tuple(map(tiny_library.version, files))
    pairing = full.once(question, partial(pair, full, family, decoder, encoder))
    if pairing.decoder_agrees is False:
        raise ValueError(
            f"{path} does not decode as the connected VAE does, so one of them belongs to another model. "
            "Connect the model's own VAE, or delete that file."
        )
    convention = cache(pairing.convention.to)

    def tiling(most_cells: int) -> Tiling:
        return partial(tiled, most_cells=most_cells * decoder.packing**2)

    def decode(latent: Tensor, most_cells: int = UNTILED) -> Tensor:
        return keeping_gradient_scale(partial(decoder, tiling=tiling(most_cells)), convention(latent.device).to_tiny(latent))

    def encode(image: Tensor, most_cells: int = UNTILED) -> Tensor:
        return convention(image.device).from_tiny(encoder(image, tiling(most_cells)).float())

    size = TINY_VALUES * decoder.scale**2 * next(decoder.parameters()).element_size()
    decoding = Decoding(f"tiny ({path.name})", full, decode, decoder.scale, size, (decoder,))
    if pairing.decoder_agrees is None:
        decoding = decoding._replace(advice="It is unchecked, since the connected VAE did not restore a test picture.")
    if pairing.encoder_agrees:
        label = f"tiny ({', '.join(dict.fromkeys(file.name for file in files))})"
        return decoding._replace(label=label, tiny=(decoder, encoder), tiny_encode=encode)
    if encoder_path:
        return decoding._replace(
            advice=f"The VAE encodes, which is slower, since the encoder in {encoder_path} does not agree with it."
        )
    if family.download:
        return decoding._replace(advice=f"For faster Style and Palette, add its encoder: {_way_to_install(family)}")
    return decoding


def named(saved: str) -> str:
    """One of CHOICES, from a value that any version has saved."""
    if (choice := current_name(str(saved))) not in CHOICES:
        raise ValueError(f"'decoder' is '{saved}'; it must be one of {' / '.join(CHOICES)}.")
    return choice


def choose(model: Any, vae: Any, choice: str) -> Decoding:
    check_vae(model, vae)
    full = Autoencoder(vae, latent_format := model.get_model_object("latent_format"))
    family = family_of(type(latent_format).__name__, latent_format.taesd_decoder_name)
    if family is None:
        if choice == "tiny" and full.scale > 1:
            raise ValueError("This model has no tiny decoder that guidance can use. Set 'decoder' to 'auto' in FIGD Options.")
        return _through_vae(full)
    path = tiny_library.locate(family, "decoder")
    if choice == "full":
        return _through_vae(full, way_to_tiny="set 'decoder' to 'auto' in FIGD Options." if path else _way_to_install(family))
    advice = ""
    if choice == DOWNLOAD:
        try:
            tiny_library.install(family)
        except ValueError as error:
            # A decoder alone is enough to guide, so a machine that is offline can go on.
            if path is None:
                raise ValueError(f"To go on without a tiny decoder, set 'decoder' to 'auto' in FIGD Options. {error}") from error
            advice = f"The VAE encodes, which is slower. {error}"
        path = tiny_library.locate(family, "decoder")
    way = _way_to_install(family)
    if path is None and choice == "auto":
        return _through_vae(full, advice=f"For several times faster guidance, {way}", way_to_tiny=way)
    if path is None:
        raise ValueError(f"The tiny decoder {family.name}_decoder is not installed: {way}")
    try:
        decoding = _through_tiny(full, family, path)
    except ValueError as error:
        if choice != "auto":
            raise ValueError(f"{error} Or set 'decoder' to 'auto' in FIGD Options.") from error
        return _through_vae(full, advice=f"The tiny decoder cannot be used: {error}", way_to_tiny=f"mend this: {error}")
    return decoding._replace(advice=advice or decoding.advice)
