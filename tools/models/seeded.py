"""ComfyUI's own model classes with seeded weights: at their real shapes for timing, or small for tests. Boot the host first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import nn

from . import seeded_shapes

# "pixel" is Chroma Radiance. "qwen21" is a stand-in: Qwen Image 2.1's kind of latent, under Flux.2's network and Wan 2.2's VAE.
FAMILIES = ("sd15", "sdxl", "flux", "sd3", "wan", "qwen", "zimage", "flux2", "qwen21", "pixel")
# Pixels along a latent cell, by the latent's channels, where it is not 8.
SCALES = {3: 1, 64: 16, 128: 16}


class Seeded(NamedTuple):
    model: Any
    conditioning: Any
    cfg: float

    def latent(self, width: int, batch: int = 1, height: int = 0) -> dict[str, torch.Tensor]:
        latent_format = self.model.get_model_object("latent_format")
        frames = [1] * (latent_format.latent_dimensions - 2)
        cells = (side // SCALES.get(latent_format.latent_channels, 8) for side in (height or width, width))
        return {"samples": torch.zeros(batch, latent_format.latent_channels, *frames, *cells)}


def fill(module: Any, gain: float = 1.0) -> Any:
    """Host layers skip initialisation. These weights keep activations near unit size."""
    generator = None
    with torch.no_grad():
        for name, weight in module.state_dict().items():
            if not weight.is_floating_point() or name.endswith(("running_mean", "running_var")):
                continue
            generator = generator or torch.Generator(weight.device).manual_seed(0)
            if weight.squeeze().ndim > 1:
                weight.normal_(0, gain * (len(weight) / weight.numel()) ** 0.5 if len(weight) > 1 else 0.02, generator=generator)
            else:
                weight.fill_(0 if name.endswith("bias") else 1)
    return module


@torch.inference_mode()
def diffusion_model(family: str, small: bool = True, device: torch.device | None = None) -> Seeded:
    """Only SD 1.5, SDXL and Flux come at their real shapes. On the `meta` device they take no memory."""
    import comfy.model_management as management
    from comfy import model_patcher, supported_models

    name, settings, context, pooled = seeded_shapes.configuration(family, small)
    config = getattr(supported_models, name)(settings)
    if family == "qwen21":
        config.latent_format = seeded_shapes.qwen21_latent()()
    device = device or management.get_torch_device()
    config.set_inference_dtype(management.unet_dtype(supported_dtypes=config.supported_inference_dtypes), None)
    model = config.get_model({}, device=management.unet_offload_device() if small else device)
    if device.type != "meta":
        fill(model.diffusion_model, 0.5)
    generator = torch.Generator().manual_seed(0)
    text = torch.randn(1, 256 if family == "flux" else 77, context, generator=generator)
    conditioning = [[text, {"pooled_output": torch.randn(1, pooled, generator=generator)}]]
    patcher = getattr(model_patcher, "CoreModelPatcher", model_patcher.ModelPatcher)(
        model, device, management.unet_offload_device()
    )
    return Seeded(patcher, conditioning, 1.0 if family in ("flux", "zimage", "flux2", "qwen21") else 5.0)


def _rgba_vae() -> Any:
    """Wan 2.2's VAE for stills, with 64 channels and transparency. The host must know VAEs of more than three colour channels."""
    from comfy.ldm.wan.vae2_2 import CausalConv3d, WanVAE
    from comfy.model_patcher import ModelPatcher
    from comfy.sd import VAE

    class Stills(WanVAE):
        def encode(self, image: torch.Tensor) -> torch.Tensor:
            return super().encode(image[:, :, None])[:, :, 0]

        def decode(self, latent: torch.Tensor) -> torch.Tensor:
            return super().decode(latent[:, :, None])[:, :, 0]

    network = Stills(dim=8, dec_dim=8, z_dim=64, num_res_blocks=1, temperal_downsample=[False, True, True])
    network.encoder.conv1, network.decoder.head[2] = CausalConv3d(16, 8, 3, padding=1), CausalConv3d(8, 16, 3, padding=1)
    rgba = VAE({"pixel_space_vae": torch.tensor(1.0)})  # for its plain settings; the network is replaced
    rgba.first_stage_model = fill(network, 0.5).eval().to(rgba.vae_dtype)
    rgba.patcher = ModelPatcher(network, rgba.device, rgba.patcher.offload_device)
    rgba.latent_channels, rgba.output_channels, rgba.pad_channel_value = 64, 4, 1.0
    rgba.upscale_ratio = rgba.downscale_ratio = 16
    return rgba


@torch.inference_mode()
def vae(family: str) -> Any:
    from comfy.ldm.models.autoencoder import AutoencoderKL
    from comfy.ldm.wan.vae import WanVAE
    from comfy.sd import VAE

    if family == "pixel":
        return VAE({"pixel_space_vae": torch.tensor(1.0)})
    if family == "qwen21":
        return _rgba_vae()
    if family in ("wan", "qwen"):
        return VAE(fill(WanVAE(dim=16, z_dim=16, temperal_downsample=[False, True, True]), 0.5).state_dict())
    channels = {"sd15": 4, "sdxl": 4, "flux2": 32}.get(family, 16)
    shape = {"double_z": True, "z_channels": channels, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 128}
    shape |= {"ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "dropout": 0.0}  # type: ignore[dict-item]
    shape |= {"batch_norm_latent": family == "flux2"}
    return VAE(fill(AutoencoderKL(ddconfig=shape, embed_dim=channels), 0.7).state_dict())


def tiny_autoencoder(name: str) -> tuple[Any, Any]:
    """The encoder and the decoder, which draws around mid-grey."""
    from comfy.taesd.taehv import TAEHV
    from comfy.taesd.taesd import Decoder, Encoder

    if name == "taew2_1":
        video = TAEHV(16)
        encoder, decoder = video.encoder, video.decoder
    elif name == "taeqi2_1":
        encoder, decoder = seeded_shapes.taeqi2_1()
    else:
        # TAEF2's normalising branches are left out, since older hosts lack them.
        channels = {"taesd": 4, "taesdxl": 4, "taef2": 32}.get(name, 16)
        encoder, decoder = Encoder(channels), Decoder(channels)
    fill(encoder, 0.8)
    *_, last_bias = fill(decoder, 0.8).state_dict().values()
    last_bias += 0.5
    return encoder, decoder


def as_diffusers(encoder: dict[str, torch.Tensor], decoder: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Both halves under the names of an AutoencoderTiny, as their author publishes them."""
    split = [(key.split(".", 1), weight) for key, weight in decoder.items()]
    renamed = {f"decoder.layers.{int(place) - 1}.{rest}": weight for (place, rest), weight in split}
    return renamed | {f"encoder.layers.{key}": weight for key, weight in encoder.items()}


def install_tiny_decoders(base: Path, names: Sequence[str] = ("taesd", "taesdxl", "taesd3", "taef1")) -> None:
    """With their encoders."""
    folder = base / "models" / "vae_approx"
    for name in names:
        halves = nn.ModuleDict(zip(("encoder", "decoder"), tiny_autoencoder(name), strict=True))  # type: ignore[arg-type]
        files = {name: halves} if name == "taew2_1" else {f"{name}_{half}": module for half, module in halves.items()}
        for stem, module in files.items():
            save_file(module.state_dict(), folder / f"{stem}.safetensors")


def install_clip(path: Path) -> None:
    """CLIP ViT-B/16, as a bare open_clip file."""
    import open_clip

    torch.manual_seed(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(open_clip.create_model("ViT-B-16").half().state_dict(), path)


def install_dino(folder: Path) -> None:
    """DINOv2 small, as a transformers folder."""
    import transformers

    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(crop_size={"height": 224, "width": 224}).save_pretrained(folder)


def install_vgg(path: Path) -> None:
    from torchvision.models import vgg

    save_file(fill(nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])}), 1.4).state_dict(), path)


class _IdentityBlock(nn.Module):
    def __init__(self, source: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(source), nn.Conv2d(source, width, 3, 1, 1), nn.PReLU(width), nn.Conv2d(width, width, 3, stride, 1)
        )
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(source, width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.skip(x)


def install_identity(path: Path, depths: tuple[int, ...] = (3, 13, 30, 3)) -> nn.Module:
    """An ONNX file with the layers of AuraFace and ArcFace's ResNet-100."""
    torch.manual_seed(0)
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, 1, 1), nn.PReLU(64)]
    for source, width, depth in zip((64, 64, 128, 256), (64, 128, 256, 512), depths, strict=True):
        layers += [_IdentityBlock(source, width, 2), *(_IdentityBlock(width, width, 1) for _ in range(depth - 1))]
    model = nn.Sequential(*layers, nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 49, 512), nn.BatchNorm1d(512)).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 112, 112),), path, opset_version=11, dynamo=False)
    return model
