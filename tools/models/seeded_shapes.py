"""The settings of ComfyUI's model classes for each family, and the modules of the tiny autoencoders. Boot the host first."""

import dataclasses
from typing import Any

from torch import nn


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


def _fitted(settings: dict[str, Any], parameters: Any) -> dict[str, Any]:
    """With the settings that only newer hosts require."""
    newer: dict[str, Any] = {"txt_ids_dims": [], "vec_in_dim": None, "use_x0": False, "use_sequential_txt_ids": False}
    return {field.name: newer[field.name] for field in dataclasses.fields(parameters) if field.name in newer} | settings


def configuration(family: str, small: bool) -> tuple[str, dict[str, Any], int, int]:
    """The host's class, its settings, and the widths of the text's tokens and of its pooled vector."""
    from comfy.ldm.chroma_radiance.model import ChromaRadianceParams
    from comfy.ldm.flux.model import FluxParams

    if family in ("sd15", "sdxl"):
        return family.upper(), _unet(small, family == "sdxl"), 2048 if family == "sdxl" else 768, 1280
    heads, double, single = (24, 19, 38) if family == "flux" and not small else (1, 1, 1)
    flux = {
        "context_in_dim": 4096, "mlp_ratio": 4.0, "hidden_size": 128 * heads, "num_heads": heads, "depth": double,
        "depth_single_blocks": single, "axes_dim": [16, 56, 56], "theta": 10000, "qkv_bias": True,
    }  # fmt: skip
    if family == "flux":
        flux |= {
            "image_model": "flux",
            "in_channels": 16,
            "out_channels": 16,
            "vec_in_dim": 768,
            "patch_size": 2,
            "guidance_embed": True,
        }
        return "Flux", _fitted(flux, FluxParams), 4096, 768
    if family in ("flux2", "qwen21"):
        channels = 128 if family == "flux2" else 64
        flux |= {
            "image_model": "flux2", "in_channels": channels, "out_channels": channels, "vec_in_dim": None, "patch_size": 1,
            "axes_dim": [32] * 4, "mlp_ratio": 3.0, "theta": 2000, "qkv_bias": False, "ops_bias": False, "guidance_embed": False,
            "global_modulation": True, "mlp_silu_act": True,
        }  # fmt: skip
        return "Flux2", _fitted(flux, FluxParams), 4096, 1
    if family == "pixel":
        flux |= {
            "image_model": "chroma_radiance", "in_channels": 3, "out_channels": 3, "patch_size": 16, "in_dim": 64, "out_dim": 128,
            "hidden_dim": 64, "n_layers": 1, "nerf_hidden_size": 16, "nerf_mlp_ratio": 1, "nerf_depth": 1, "nerf_max_freqs": 2,
            "nerf_tile_size": 0, "nerf_final_head_type": "linear", "nerf_embedder_dtype": None,
        }  # fmt: skip
        return "ChromaRadiance", _fitted(flux, ChromaRadianceParams), 4096, 1
    if family == "zimage":
        zimage = {
            "image_model": "lumina2", "in_channels": 16, "patch_size": 2, "dim": 256, "cap_feat_dim": 64, "n_layers": 1, "n_heads": 2,
            "n_kv_heads": 2, "qk_norm": True, "axes_dims": [32, 48, 48], "axes_lens": [1536, 512, 512], "rope_theta": 256.0,
            "ffn_dim_multiplier": 1.0, "z_image_modulation": True, "time_scale": 1000.0, "pad_tokens_multiple": 32,
        }  # fmt: skip
        return "ZImage", zimage, 64, 1
    if family == "sd3":
        context = {"target": "torch.nn.Linear", "params": {"in_features": 4096, "out_features": 128}}
        sd3 = {"in_channels": 16, "patch_size": 2, "depth": 2, "input_size": None, "adm_in_channels": 2048, "num_patches": 1024}
        sd3 |= {"context_embedder_config": context, "pos_embed_max_size": 32, "pos_embed_scaling_factor": None}  # type: ignore[dict-item]
        return "SD3", sd3, 4096, 2048
    if family == "wan":
        wan = {"image_model": "wan2.1", "model_type": "t2v", "dim": 128, "num_heads": 1, "ffn_dim": 128, "num_layers": 1}
        return "WAN21_T2V", wan, 4096, 1
    return "QwenImage", {"image_model": "qwen_image", "num_layers": 1, "num_attention_heads": 1}, 3584, 1


def qwen21_latent() -> type:
    """A stand-in for the latent format of Qwen Image 2.1, for hosts from before it: 64 channels, each with a mean and a spread."""
    import torch
    from comfy.latent_formats import LatentFormat

    mean, spread = torch.linspace(-0.5, 0.5, 64).view(-1, 1, 1), torch.linspace(0.8, 1.6, 64).view(-1, 1, 1)

    class QwenImage21(LatentFormat):
        latent_channels, spacial_downscale_ratio, taesd_decoder_name = 64, 16, "taeqi2_1_decoder"

        def process_in(self, latent: Any) -> Any:
            return (latent - mean.to(latent)) / spread.to(latent)

        def process_out(self, latent: Any) -> Any:
            return latent * spread.to(latent) + mean.to(latent)

    return QwenImage21


def taeqi2_1() -> tuple[nn.Module, nn.Module]:
    """Its encoder and decoder, from the host's TAESD layers: 2 x 2 patches of RGBA, and widths of 64, 128 and 256."""
    from comfy.taesd.taesd import Block, Clamp, conv

    down, up = [nn.PixelUnshuffle(2), conv(16, 64), nn.ReLU(), Block(64, 64)], [Clamp(), conv(64, 256), nn.ReLU()]
    steps = [(64, 64), (64, 128), (128, 256)]
    for fine, coarse in steps:
        down += [conv(fine, coarse, stride=2, bias=False), *(Block(coarse, coarse) for _ in range(3))]
    for fine, coarse in reversed(steps):
        up += [*(Block(coarse, coarse) for _ in range(3)), nn.Upsample(scale_factor=2), conv(coarse, fine, bias=False)]
    return nn.Sequential(*down, conv(256, 64)), nn.Sequential(*up, Block(64, 64), conv(64, 16), nn.PixelShuffle(2))
