"""ComfyUI's own model classes with seeded weights: at their real shapes for timing, or small for tests. Boot the host first."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import nn

FAMILIES = ("sd15", "sdxl", "flux", "sd3", "wan", "qwen")


class Seeded(NamedTuple):
    model: Any
    conditioning: Any
    cfg: float

    def latent(self, side: int, batch: int = 1) -> dict[str, torch.Tensor]:
        latent_format = self.model.get_model_object("latent_format")
        frames = [1] * (latent_format.latent_dimensions - 2)
        return {"samples": torch.zeros(batch, latent_format.latent_channels, *frames, side // 8, side // 8)}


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


def _unet(small: bool, xl: bool) -> dict[str, Any]:
    depths = [0, 2, 10] if xl else [1, 1, 1, 0]
    depths, blocks = ([0, 1], 1) if small else (depths, 2)
    return {
        "image_size": 32, "in_channels": 4, "out_channels": 4, "use_spatial_transformer": True, "legacy": False,
        "model_channels": 32 if small else 320, "channel_mult": [1, 2, 4, 4][: len(depths)], "num_res_blocks": [blocks] * len(depths),
        "transformer_depth": [depth for depth in depths for _ in range(blocks)],
        "transformer_depth_output": [depth for depth in depths for _ in range(blocks + 1)],
        "transformer_depth_middle": max(depths), "use_linear_in_transformer": xl, "context_dim": 2048 if xl else 768,
        **({"num_classes": "sequential", "adm_in_channels": 2816} if xl else {}),
    }  # fmt: skip


def _configuration(family: str, small: bool) -> tuple[str, dict[str, Any], int, int]:
    """The host's class, its settings, and the widths of the text's tokens and of its pooled vector."""
    from comfy.ldm.flux.model import FluxParams

    if family in ("sd15", "sdxl"):
        return family.upper(), _unet(small, family == "sdxl"), 2048 if family == "sdxl" else 768, 1280
    if family == "flux":
        heads, double, single = (1, 1, 1) if small else (24, 19, 38)
        flux = {
            "image_model": "flux", "in_channels": 16, "out_channels": 16, "vec_in_dim": 768, "context_in_dim": 4096, "mlp_ratio": 4.0,
            "hidden_size": 128 * heads, "num_heads": heads, "depth": double, "depth_single_blocks": single, "axes_dim": [16, 56, 56],
            "theta": 10000, "patch_size": 2, "qkv_bias": True, "guidance_embed": True,
        }  # fmt: skip
        newer: dict[str, Any] = (
            {"txt_ids_dims": []} if "txt_ids_dims" in [field.name for field in dataclasses.fields(FluxParams)] else {}
        )
        return "Flux", flux | newer, 4096, 768
    if family == "sd3":
        context = {"target": "torch.nn.Linear", "params": {"in_features": 4096, "out_features": 128}}
        sd3 = {"in_channels": 16, "patch_size": 2, "depth": 2, "input_size": None, "adm_in_channels": 2048, "num_patches": 1024}
        return (
            "SD3",
            sd3 | {"context_embedder_config": context, "pos_embed_max_size": 32, "pos_embed_scaling_factor": None},
            4096,
            2048,
        )
    if family == "wan":
        return (
            "WAN21_T2V",
            {"image_model": "wan2.1", "model_type": "t2v", "dim": 128, "num_heads": 1, "ffn_dim": 128, "num_layers": 1},
            4096,
            1,
        )
    return "QwenImage", {"image_model": "qwen_image", "num_layers": 1, "num_attention_heads": 1}, 3584, 1


@torch.inference_mode()
def diffusion_model(family: str, small: bool = True) -> Seeded:
    """SD3, Wan and Qwen-Image are always small."""
    import comfy.model_management as management
    from comfy import model_patcher, supported_models

    name, settings, context, pooled = _configuration(family, small)
    config = getattr(supported_models, name)(settings)
    device = management.get_torch_device()
    config.set_inference_dtype(management.unet_dtype(supported_dtypes=config.supported_inference_dtypes), None)
    model = config.get_model({}, device=management.unet_offload_device() if small else device)
    fill(model.diffusion_model, 0.5)
    generator = torch.Generator().manual_seed(0)
    text = torch.randn(1, 256 if family == "flux" else 77, context, generator=generator)
    conditioning = [[text, {"pooled_output": torch.randn(1, pooled, generator=generator)}]]
    patcher = getattr(model_patcher, "CoreModelPatcher", model_patcher.ModelPatcher)(
        model, device, management.unet_offload_device()
    )
    return Seeded(patcher, conditioning, 1.0 if family == "flux" else 5.0)


@torch.inference_mode()
def vae(family: str) -> Any:
    from comfy.ldm.models.autoencoder import AutoencoderKL
    from comfy.ldm.wan.vae import WanVAE
    from comfy.sd import VAE

    if family in ("wan", "qwen"):
        return VAE(fill(WanVAE(dim=16, z_dim=16, temperal_downsample=[False, True, True]), 0.5).state_dict())
    channels = 4 if family in ("sd15", "sdxl") else 16
    shape = {"double_z": True, "z_channels": channels, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 128}
    shape |= {"ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "dropout": 0.0}  # type: ignore[dict-item]
    return VAE(fill(AutoencoderKL(ddconfig=shape, embed_dim=channels), 0.7).state_dict())


def install_tiny_decoders(base: Path) -> None:
    from comfy.taesd.taesd import Decoder, Encoder

    for name, channels in {"taesd": 4, "taesdxl": 4, "taesd3": 16, "taef1": 16}.items():
        weights = fill(Decoder(channels), 0.8).state_dict()
        weights["19.bias"] += 0.5
        save_file(weights, base / "models" / "vae_approx" / f"{name}_decoder.safetensors")
        save_file(fill(Encoder(channels), 0.8).state_dict(), base / "models" / "vae_approx" / f"{name}_encoder.safetensors")


def install_clip(path: Path) -> None:
    """CLIP ViT-B/16, as a bare open_clip file."""
    import open_clip

    torch.manual_seed(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(open_clip.create_model("ViT-B-16").half().state_dict(), path)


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
