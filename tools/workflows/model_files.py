"""The stock model files that the templates load. Sizes are in units of 10^9 bytes, as Hugging Face shows them."""

from typing import NamedTuple


class ModelFile(NamedTuple):
    url: str
    directory: str
    gigabytes: float
    latent_format: str = ""  # of a diffusion model: ComfyUI's class, which names its tiny autoencoder


FILES: dict[str, ModelFile] = {}


def _listed(repository: str, folder: str, name: str, directory: str, gigabytes: float, latent_format: str = "") -> str:
    name += ".safetensors"
    FILES[name] = ModelFile(
        f"https://huggingface.co/{repository}/resolve/main/{folder}{name}", directory, gigabytes, latent_format
    )
    return name


def _split(repository: str, directory: str, name: str, gigabytes: float, latent_format: str = "") -> str:
    return _listed(f"Comfy-Org/{repository}", f"split_files/{directory}/", name, directory, gigabytes, latent_format)


SD15 = _listed("Comfy-Org/stable-diffusion-v1-5-archive", "", "v1-5-pruned-emaonly-fp16", "checkpoints", 2.1, "SD15")
SDXL = _listed("stabilityai/stable-diffusion-xl-base-1.0", "", "sd_xl_base_1.0", "checkpoints", 6.9, "SDXL")
Z_IMAGE = _split("z_image_turbo", "diffusion_models", "z_image_turbo_bf16", 12.3, "Flux")
Z_IMAGE_VAE = _split("z_image_turbo", "vae", "ae", 0.3)
QWEN_3 = _split("z_image_turbo", "text_encoders", "qwen_3_4b", 8.0)
KLEIN = _split("flux2-klein", "diffusion_models", "flux-2-klein-4b", 7.8, "Flux2")
FLUX2_VAE = _split("flux2-dev", "vae", "flux2-vae", 0.3)
QWEN_IMAGE = _split("Qwen-Image_ComfyUI", "diffusion_models", "qwen_image_fp8_e4m3fn", 20.4, "Wan21")
QWEN_IMAGE_VAE = _split("Qwen-Image_ComfyUI", "vae", "qwen_image_vae", 0.3)
QWEN_VL = _split("Qwen-Image_ComfyUI", "text_encoders", "qwen_2.5_vl_7b_fp8_scaled", 9.4)
