"""The graphs of example_workflows/. `tools.manual` writes them out."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .server import Link, node

HUB = "https://huggingface.co"
SD15, SDXL, FLUX, POCKET = (
    "v1-5-pruned-emaonly-fp16.safetensors",
    "sd_xl_base_1.0.safetensors",
    "flux1-schnell-fp8.safetensors",
    "pocket.safetensors",
)
POSE, SCRIBBLE, POCKET_CANNY = (
    "control_v11p_sd15_openpose_fp16.safetensors",
    "control_v11p_sd15_scribble_fp16.safetensors",
    "pocket_canny.safetensors",
)
DOWNLOADS = {
    name: {"name": name, "url": f"{HUB}/{repository}/resolve/main/{name}", "directory": directory}
    for name, repository, directory in [
        (SD15, "Comfy-Org/stable-diffusion-v1-5-archive", "checkpoints"),
        (SDXL, "stabilityai/stable-diffusion-xl-base-1.0", "checkpoints"),
        (FLUX, "Comfy-Org/flux1-schnell", "checkpoints"),
        (POSE, "comfyanonymous/ControlNet-v1-1_fp16_safetensors", "controlnet"),
        (SCRIBBLE, "comfyanonymous/ControlNet-v1-1_fp16_safetensors", "controlnet"),
    ]
}
SETTINGS: dict[str, tuple[int, dict[str, Any]]] = {
    SD15: (512, {"cfg": 6.0}),
    SDXL: (1024, {"cfg": 6.0}),
    FLUX: (1024, {"cfg": 1.0, "steps": 6, "sampler_name": "euler", "scheduler": "simple"}),
    POCKET: (256, {"cfg": 3.0, "seed": 12}),
}
VGG = "download: VGG-16 (style; 553 MB, BSD-3-Clause)"
CLIP = "download: CLIP ViT-B/16 (style, text, image; 600 MB, MIT)"
AURAFACE = "download: AuraFace (face ID; 261 MB, Apache-2.0)"
YUNET = "download: YuNet (face detector; 0.4 MB, Apache-2.0)"
PARSER = "face-parsing"
TINY = "tiny, download if missing (5 to 31 MB, MIT)"
PICTURE = "example.png"


class Scene(NamedTuple):
    """A loaded checkpoint with its prompts: what every sampler of a graph shares."""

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
        return node("SaveImage", images=self.decode(samples), filename_prefix=prefix)[0]


def scene(checkpoint: str, prompt: str) -> Scene:
    model, clip, vae = node("CheckpointLoaderSimple", ckpt_name=checkpoint)[:3]
    side, settings = SETTINGS[checkpoint]
    inputs = {"model": model, "seed": 1, "sampler_name": "euler_ancestral", "scheduler": "normal"} | settings
    inputs |= {name: node("CLIPTextEncode", clip=clip, text=text)[0] for name, text in (("positive", prompt), ("negative", ""))}
    latent = node("EmptySD3LatentImage" if checkpoint == FLUX else "EmptyLatentImage", width=side, height=side)[0]
    return Scene(inputs | {"latent_image": latent}, vae)


def _picture() -> Link:
    return node("LoadImage", image=PICTURE)[0]


def _network(name: str) -> Link:
    return node("FIGD_LoadNetwork", name=name)[0]


def _style(**inputs: Any) -> Link:
    return node("FIGD_StyleEnergy", network=_network(VGG), image=_picture(), detector=_network(YUNET), **inputs)[0]


def _quick() -> Link:
    return node("FIGD_Options", decoder=TINY)[0]


def _guided(stage: Scene, energy: Link, *shown: Link) -> list[Link]:
    return [stage.saved(stage.guided(energy, options=_quick())), *(node("PreviewImage", images=image)[0] for image in shown)]


def _band(stage_side: int, start: int, height: int) -> Link:
    empty, band = (
        node("SolidMask", value=value, width=stage_side, height=rows)[0] for value, rows in ((0.0, stage_side), (1.0, height))
    )
    return node("MaskComposite", destination=empty, source=band, y=start, operation="add")[0]


def style_sd15() -> list[Link]:
    """**Load** a painting. **Turn** `strength` for more or less of it, and `color` to 0 to keep the prompt's colours."""
    return _guided(scene(SD15, "a cat wearing glasses"), _style())


def style_sdxl() -> list[Link]:
    """**Load** a painting. **Turn** `strength` for more or less of it, and `color` to 0 to keep the prompt's colours."""
    return _guided(scene(SDXL, "a lighthouse on a cliff"), _style())


def style_flux_model_patch() -> list[Link]:
    """**Load** a painting. The guided MODEL works in any sampler. **Turn** `strength` for more or less of it."""
    stage = scene(FLUX, "a fox in a birch forest")
    model = node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=_style(), options=_quick())[0]
    return [stage.saved(stage.stock(model=model))]


def brand_palette_by_region() -> list[Link]:
    """**Type** or pick the colours of each half. Any mask works in place of the two bands; so does a logo on `image`."""
    top = _band(512, 0, 256)
    sky = node("FIGD_PaletteEnergy", colors="#ffd6a5 50%, #ff8fa3, #fff1e6", mask=top)[0]
    ground = node("FIGD_PaletteEnergy", colors="#10243e 40%, #1f6f8b, #99c1b9", mask=node("InvertMask", mask=top)[0], energy=sky)[
        0
    ]
    return _guided(scene(SD15, "mountains under a wide sky, poster"), ground)


def text() -> list[Link]:
    """**Type** what CLIP should see. **Turn** `weight` below 0 to steer away from it."""
    return _guided(scene(SD15, "a garden"), node("FIGD_TextEnergy", network=_network(CLIP), text="sunflowers at sunset")[0])


def sketch() -> list[Link]:
    """**Load** a drawing or a photo, and describe it in the prompt. The preview shows the lines that are followed."""
    return _guided(scene(SD15, "a photo of a flower"), *node("FIGD_SketchEnergy", image=_picture())[:2])


def parsing_map() -> list[Link]:
    """**Load** a portrait. Put config.json, preprocessor_config.json and model.safetensors of
    [jonathandinu/face-parsing](https://huggingface.co/jonathandinu/face-parsing) (non-commercial) into
    `models/figd/face-parsing`, or pick the DINOv2 or Depth Anything download."""
    return _guided(
        scene(SD15, "portrait photo of an old sailor"), *node("FIGD_MapEnergy", network=_network(PARSER), image=_picture())[:2]
    )


def face_id_with_pose_controlnet() -> list[Link]:
    """**Load** a photo of the person for Face ID Energy, and an OpenPose skeleton for the ControlNet. Keep the face large."""
    face = node("FIGD_FaceEnergy", network=_network(AURAFACE), detector=_network(YUNET), image=_picture())
    return _guided(scene(SD15, "portrait, realistic photo").controlled(POSE, _picture()), *face[:2])


def sketch_controlnet_with_style() -> list[Link]:
    """**Load** a scribble (white on black) for the ControlNet, and a painting for Style Energy."""
    return _guided(scene(SD15, "a bicycle").controlled(SCRIBBLE, _picture()), _style())


def colourise() -> list[Link]:
    """**Load** a black and white photo, set the latent to its aspect, and describe its colours in the prompt."""
    return _guided(scene(SD15, "a colour photo"), node("FIGD_RestoreEnergy", image=_picture(), degradation="grayscale")[0])


def infrared_and_visible() -> list[Link]:
    """**Load** two aligned pictures, in either order. No model is needed. **Turn** `mode` for brackets or a focus stack."""
    image, weights = node("FIGD_FuseSources", image_a=_picture(), image_b=_picture(), mode="infrared")[:2]
    return [node("SaveImage", images=image, filename_prefix="FIGD")[0], node("PreviewImage", images=weights)[0]]


def composite_by_fusion() -> list[Link]:
    """**Load** two pictures of the same aspect. The masks take the top of one and the bottom of the other, and the model
    paints the gap. **Turn** `fidelity` down to let it repaint the rest too."""
    stage = scene(SD15, "a landscape photo")
    masks = {"mask_a": _band(512, 0, 216), "mask_b": _band(512, 296, 216)}
    sources = node("FIGD_FuseSources", image_a=_picture(), image_b=_picture(), mode="blend", **masks)[2]
    model, latent = node("FIGD_JointSourceFusion", model=stage.inputs["model"], vae=stage.vae, sources=sources)[:2]
    image = node("FIGD_FusionDecode", samples=stage.stock(model=model, latent_image=latent), vae=stage.vae, sources=sources)[0]
    return [node("SaveImage", images=image, filename_prefix="FIGD")[0]]


def compare_methods() -> list[Link]:
    """**Load** a painting. The default is beside MPGD and FreeDoM at their published steps. FreeDoM takes many times as
    long, and needs several GB more."""
    stage, energy = scene(SD15, "a cat wearing glasses"), _style(start_percent=0.3, end_percent=0.7)
    default = node("FIGD_StyleEnergy", **{name: energy.node.inputs[name] for name in ("network", "image", "detector")})[0]
    baselines = {"mpgd": 1, "freedom": 3}
    options = {
        method: node("FIGD_Options", method=method, decoder=TINY, time_travel=times)[0] for method, times in baselines.items()
    }
    return [
        stage.saved(stage.guided(default, options=_quick()), "figd"),
        *(stage.saved(stage.guided(energy, options=options[method], steps=100), method) for method in baselines),
    ]


EXAMPLES: list[Callable[[], list[Link]]] = [
    style_sd15,
    style_sdxl,
    style_flux_model_patch,
    brand_palette_by_region,
    text,
    sketch,
    parsing_map,
    face_id_with_pose_controlnet,
    sketch_controlnet_with_style,
    colourise,
    infrared_and_visible,
    composite_by_fusion,
    compare_methods,
]
