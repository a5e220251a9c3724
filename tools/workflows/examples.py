"""A model with its prompts and usual settings, for the templates, the demo and the tests to build graphs on."""

from typing import Any, NamedTuple

from ..inprocess import import_pack, pack
from ..server import Link, node
from . import model_files as files
from .columns import titled

import_pack()
NETWORKS = pack("networks.downloads").NETWORKS
VGG, CLIP, DINO, AURAFACE, YUNET = (
    next(label for label in NETWORKS if label.startswith(f"download: {name}"))
    for name in ("VGG-16", "CLIP", "DINOv2", "AuraFace", "YuNet")
)
POCKET, POCKET_CANNY = "pocket.safetensors", "pocket_canny.safetensors"
PICTURE = "example.png"  # comes with ComfyUI


class Usual(NamedTuple):
    """How a model is loaded and sampled."""

    side: int
    sampling: dict[str, Any]
    latent: str = "EmptyLatentImage"
    parts: tuple[str, str, str] | None = None  # without a checkpoint: the text encoder, its type, and the VAE
    shift: float | None = None  # where it is not the model's default


def _sampling(steps: int, cfg: float, sampler_name: str, scheduler: str, seed: int = 1) -> dict[str, Any]:
    return {"seed": seed, "steps": steps, "cfg": cfg, "sampler_name": sampler_name, "scheduler": scheduler}


USUAL = {
    POCKET: Usual(256, _sampling(20, 3.0, "euler_ancestral", "normal", seed=12)),
    files.SD15: Usual(512, _sampling(20, 6.0, "euler_ancestral", "normal")),
    files.SDXL: Usual(1024, _sampling(25, 7.0, "dpmpp_2m", "karras")),
    files.Z_IMAGE: Usual(
        1024, _sampling(8, 1.0, "res_multistep", "simple"), "EmptySD3LatentImage", (files.QWEN_3, "lumina2", files.Z_IMAGE_VAE)
    ),
    files.KLEIN: Usual(
        1024, _sampling(4, 1.0, "euler", "simple"), "EmptyFlux2LatentImage", (files.QWEN_3, "flux2", files.FLUX2_VAE)
    ),
    files.QWEN_IMAGE: Usual(
        1328,
        _sampling(20, 4.0, "euler", "simple"),
        "EmptySD3LatentImage",
        (files.QWEN_VL, "qwen_image", files.QWEN_IMAGE_VAE),
        shift=3.1,
    ),
}


class Scene(NamedTuple):
    """A loaded model with its prompts: what every sampler of a graph shares."""

    inputs: dict[str, Any]
    vae: Link

    def stock(self, **inputs: Any) -> Link:
        return node("KSampler", **self.inputs | inputs)[0]

    def guided(self, energy: Link, **inputs: Any) -> Link:
        return node("FIGD_KSampler", vae=self.vae, energy=energy, **self.inputs | inputs)[0]

    def controlled(self, name: str, image: Link) -> "Scene":
        texts = {side: self.inputs[side] for side in ("positive", "negative")}
        applied = node(
            "ControlNetApplyAdvanced", control_net=node("ControlNetLoader", control_net_name=name)[0], image=image, **texts
        )
        return Scene(self.inputs | dict(zip(texts, applied, strict=False)), self.vae)

    def decode(self, samples: Link) -> Link:
        return node("VAEDecode", samples=samples, vae=self.vae)[0]

    def saved(self, samples: Link, prefix: str = "FIGD") -> Link:
        return saved(self.decode(samples), prefix)


def saved(image: Link, prefix: str = "FIGD") -> Link:
    return node("SaveImage", images=image, filename_prefix=prefix)[0]


def _loaded(name: str) -> tuple[Link, ...]:
    """MODEL, CLIP and VAE."""
    usual = USUAL[name]
    if usual.parts is None:
        return node("CheckpointLoaderSimple", ckpt_name=name)[:3]
    text_encoder, kind, vae = usual.parts
    model = node("UNETLoader", unet_name=name)[0]
    if usual.shift:
        model = node("ModelSamplingAuraFlow", model=model, shift=usual.shift)[0]
    return model, node("CLIPLoader", clip_name=text_encoder, type=kind)[0], node("VAELoader", vae_name=vae)[0]


def scene(name: str, prompt: str) -> Scene:
    usual, (model, clip, vae) = USUAL[name], _loaded(name)
    positive = titled("Prompt", "CLIPTextEncode", clip=clip, text=prompt)[0]
    # At cfg 1 the sampler never reads the negative prompt, so a box for it would mislead.
    if usual.sampling["cfg"] == 1:
        negative = titled("No negative", "ConditioningZeroOut", conditioning=positive)[0]
    else:
        negative = titled("Negative prompt", "CLIPTextEncode", clip=clip, text="")[0]
    latent = titled("Picture size", usual.latent, width=usual.side, height=usual.side)[0]
    return Scene(usual.sampling | {"model": model, "positive": positive, "negative": negative, "latent_image": latent}, vae)
