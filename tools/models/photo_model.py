"""A stand-in for a distilled Flux.2 model, in Flux.2's real latent space. It needs TAEF2's two .pth files in models/photo/.
Given Stable Diffusion's VAE, it draws in that latent space instead.

It always draws one given photograph, in any number of deterministic steps, and forgets a push as a Gaussian prior with a
natural spectrum would: broad colour survives from early steps, fine texture only from late ones. So it shows what guidance does to
real photographs, at real sizes, in a 128-channel latent. It cannot show what a trained model would make of the push.
"""

from pathlib import Path
from typing import Any

import comfy.sd
import folder_paths
import torch
import torch.nn.functional as F
from comfy import latent_formats, model_base, model_management, supported_models_base
from comfy.model_patcher import ModelPatcher
from comfy.ops import manual_cast as ops
from comfy.patcher_extension import WrappersMP
from torch import Tensor, nn

WIDTH = 64
SD_VAE_REVISION = "31f26fdeee1355a5c34592e401dd41e45d25a493"


def conv(source: int = WIDTH, target: int = WIDTH, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return ops.Conv2d(source, target, 3, stride, 1, bias=bias)


class Block(nn.Module):
    """TAESD's residual block. TAEF2's blocks nearest the latent first add a globally normalised branch."""

    def __init__(self, pooled: bool = False) -> None:
        super().__init__()
        self.conv = nn.Sequential(conv(), nn.ReLU(), conv(), nn.ReLU(), conv())
        wide = 4 * WIDTH
        branch = ops.Conv2d(WIDTH, wide, 1, bias=False), ops.GroupNorm(4, wide), nn.ReLU(), ops.Conv2d(wide, WIDTH, 1, bias=False)
        self.pool = nn.Sequential(*branch) if pooled else None

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.pool is None else x + self.pool(x)
        return F.relu(self.conv(x) + x)


class NoBackward(torch.autograd.Function):
    """Fails as the fused kernels of the newest ComfyUI's Flux.2 VAE do."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        raise RuntimeError("Trying to backward through a fused kernel but no autograd formula was registered")


class Autoencoder(nn.Module):
    """TAEF2 (Boer Bohan) as a VAE: pictures in -1..1, latents of 128 channels at 1/16 of the size."""

    def __init__(self, differentiable: bool) -> None:
        super().__init__()
        down = [layer for last in (0, 0, 1) for layer in (conv(stride=2, bias=False), *(Block(bool(last)) for _ in range(3)))]
        up = [
            layer
            for first in (1, 0, 0)
            for layer in (*(Block(bool(first)) for _ in range(3)), nn.Upsample(scale_factor=2), conv(bias=False))
        ]
        self.encoder = nn.Sequential(conv(3), Block(), *down, conv(target=32))
        self.decoder = nn.Sequential(nn.Identity(), conv(32), nn.ReLU(), *up, Block(), conv(target=3))
        for name, half in self.named_children():
            half.load_state_dict(torch.load(Path(folder_paths.models_dir, "photo", f"taef2_{name}.pth"), weights_only=True))
        self.differentiable = differentiable

    def encode(self, image: Tensor) -> Tensor:
        return F.pixel_unshuffle(self.encoder(image / 2 + 0.5), 2)

    def decode(self, latent: Tensor) -> Tensor:
        image = 2 * self.decoder(3 * torch.tanh(F.pixel_shuffle(latent, 2) / 3)) - 1
        return image if self.differentiable else NoBackward.apply(image)


def make_vae(differentiable: bool) -> Any:
    # The host's constructor knows TAESD by this key. Its network is then replaced.
    vae = comfy.sd.VAE({"taesd_decoder.1.weight": torch.zeros(WIDTH, 4, 3, 3)}, dtype=torch.float32)
    vae.first_stage_model = Autoencoder(differentiable).eval().requires_grad_(False)
    vae.latent_channels, vae.downscale_ratio, vae.upscale_ratio = 128, 16, 16
    vae.patcher = ModelPatcher(vae.first_stage_model, vae.device, model_management.vae_offload_device())
    return vae


class Latent(latent_formats.Flux2):
    def __init__(self) -> None:
        super().__init__()
        self.taesd_decoder_name = "taef2_decoder"


class Config(supported_models_base.BASE):
    latent_format = Latent
    sampling_settings = {"shift": 2.02}


class StableDiffusionConfig(Config):
    latent_format = latent_formats.SD15


class Photo(model_base.BaseModel):
    def __init__(self, latent: Tensor) -> None:
        config = StableDiffusionConfig if latent.shape[1] == 4 else Config
        super().__init__(config({"disable_unet_model_creation": True}), model_base.ModelType.FLUX)
        self.diffusion_model = nn.Linear(1, 1)
        self.diffusion_model.dtype = torch.float32  # type: ignore[assignment]
        self.photo, self.noise = self.process_latent_in(latent), torch.zeros_like(latent)
        height, width = latent.shape[2:]
        broad = 1 / (torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.rfftfreq(width) ** 2 + 1 / (height * width))
        self.variance = 0.5 + 0.5 * broad / broad.mean()

    def _apply_model(self, x: Tensor, t: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        sigma, photo, variance = t.view(-1, 1, 1, 1), self.photo.to(x), self.variance.to(x)
        push = x - (1 - sigma) * photo - sigma * self.noise.to(x).repeat(len(x) // len(self.noise), 1, 1, 1)
        kept = variance * (1 - sigma) / (variance * (1 - sigma) ** 2 + sigma**2)
        return photo + torch.fft.irfft2(torch.fft.rfft2(push) * kept, x.shape[2:])


def stable_diffusions_vae() -> Any:
    """The real one (Stability AI, MIT licence). It is 335 MB, and is downloaded once."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    file = hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors", revision=SD_VAE_REVISION)
    with torch.inference_mode():
        return comfy.sd.VAE(load_file(file))


class PhotoModel:
    """Sample its LATENT with `euler`, cfg 1 and denoise 1."""

    CATEGORY, FUNCTION, RETURN_TYPES = "testing", "build", ("MODEL", "VAE", "LATENT", "CONDITIONING")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {
            "required": {"image": ("IMAGE",), "differentiable": ("BOOLEAN", {"default": True})},
            "optional": {"vae": ("VAE",)},
        }

    def build(self, image: Tensor, differentiable: bool, vae: Any = None) -> tuple[Any, ...]:
        vae = vae or make_vae(differentiable)
        model = Photo(vae.encode(image[:1]))

        def remember_noise(executor: Any, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            model.noise = noise
            return executor(noise, *args, **kwargs)

        patcher = ModelPatcher(model, model_management.get_torch_device(), model_management.unet_offload_device())
        patcher.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, "photo", remember_noise)
        return patcher, vae, {"samples": torch.zeros_like(model.photo)}, [[torch.zeros(1, 1, 8), {}]]


NODE_CLASS_MAPPINGS = {"PhotoModel": PhotoModel}
