"""What each template is given for its thumbnail: a stand-in model, a prompt that this knows, and pictures. Boot the host first."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from benchmarks.fusion import scenes

from . import pictures, stand_ins
from .inprocess import call
from .workflows import examples

SIDE, PHOTO_SIDE = examples.USUAL[examples.POCKET].side, 384
FRAME = 384, 384
# Prompts, with seeds at which the unguided pocket model draws them well.
MEADOW, SUNFLOWERS, TULIPS = ("daisy", 1), ("yellow sunflower", 6), ("red tulip", 2)
ROSE, MAN, WOMAN = ("pink rose", 2), ("man portrait", 2), ("woman portrait", 2)


class Shot(NamedTuple):
    inputs: Mapping[str, Any]  # by the title of the node that loads it: a picture, a mask, or both
    model: str = "no checkpoint"
    changes: stand_ins.StandIns = {}


def _drawn(draw: Callable[[], Image.Image]) -> Tensor:
    return pictures.as_tensor(draw())


def _photograph(name: str, side: int) -> Tensor:
    return pictures.as_tensor(pictures.sample(name), side)


@cache
def _generated(subject: tuple[str, int]) -> Tensor:
    prompt, seed = subject
    stage = examples.scene(examples.POCKET, prompt)
    image = stage.decode(stage.stock(seed=seed))
    return stand_ins.run([image], {})[image.node][0]


def _grey(image: Tensor) -> Tensor:
    return pictures.as_tensor(pictures.as_image(image).convert("L"))


def pocket(subject: tuple[str, int], inputs: Mapping[str, Any], **changes: dict[str, Any]) -> Shot:
    """Only the size, the cfg, the prompt and the seed differ from the template's."""
    prompt, seed = subject
    sampling = {"cfg": examples.USUAL[examples.POCKET].sampling["cfg"], "seed": seed}
    loaded: dict[str, Any] = {"CheckpointLoaderSimple": {"ckpt_name": examples.POCKET}, "Prompt": {"text": prompt}}
    loaded |= {"Picture size": {"width": SIDE, "height": SIDE}}
    return Shot(inputs, "the pocket model (a toy)", loaded | {"KSampler": sampling, "FIGD_KSampler": sampling} | changes)


def photo(name: str, painting: Callable[[], Image.Image]) -> Shot:
    model, vae, latent, conditioning = call("PhotoModel", image=_photograph(name, PHOTO_SIDE))
    changes = {**stand_ins.loaders(model, vae, conditioning), "ModelSamplingAuraFlow": (model,), "Picture size": (latent,)}
    return Shot({"Painting": _drawn(painting)}, "the photo model (a stand-in)", changes)


def _face() -> Shot:
    """The person is made up, as no real one has agreed."""
    return pocket(("man portrait", 6), {"Person": _generated(MAN)}, **{"Face network": {"name": "MobileFaceNet.onnx"}})


def _cut_out() -> tuple[Tensor, Tensor]:
    """As Load Image gives it: the mask is white where the picture is transparent."""
    opaque = torch.zeros(1, SIDE, SIDE)
    opaque[:, SIDE // 2 :] = 1
    return _generated(TULIPS) * opaque[..., None], 1 - opaque


def _thrice(name: str) -> list[np.ndarray]:
    return [scenes.scene(name, FRAME)] * 3


def _frames(titles: tuple[str, ...], frames: Tensor) -> Shot:
    return Shot({f"{title} frame": frame for title, frame in zip(titles, frames.split(1), strict=True)})


def _two_sensors() -> Shot:
    """A warm horse, which the visible frame does not show, before a launch pad at dusk."""
    from skimage import data

    visible = _photograph("rocket", FRAME[0])
    heat = ImageOps.grayscale(pictures.as_image(visible)).point(lambda level: level // 2)
    heat.paste(235, (225, 262), Image.fromarray(~data.horse()).resize((130, 106)))
    return Shot({"Visible": visible, "Infrared": pictures.as_tensor(heat.filter(ImageFilter.GaussianBlur(1)))})


def _edit() -> Shot:
    """One of the cat's eyes turns blue."""
    whole = scenes.scene("chelsea", FRAME)
    edited = whole + scenes.disc(whole.shape, 0.39, 0.32, 0.09) * (np.flip(whole, 2) - whole)
    return Shot({"Original": scenes.saved(scenes.view(whole)), "Edited": scenes.as_edited(edited, (192, 192))})


SHOTS: dict[str, Callable[[], Shot]] = {
    "a_photo_in_brand_colours": lambda: Shot({"Photo": _photograph("astronaut", PHOTO_SIDE)}),
    "a_photo_painted_in_a_style": lambda: Shot(
        {"Photo": _photograph("coffee", PHOTO_SIDE), "Painting": _drawn(pictures.strokes)}
    ),
    "style_sdxl": lambda: pocket(SUNFLOWERS, {"Painting": _drawn(pictures.glass)}),
    "style_z_image": lambda: photo("chelsea", pictures.strokes),
    "style_flux2_klein": lambda: photo("coffee", pictures.glass),
    "style_qwen_image": lambda: photo("astronaut", pictures.woodcut),
    "brand_palette": lambda: pocket(SUNFLOWERS, {}),
    "second_pass_keeps_colours": lambda: pocket(("red rose", 1), {"First pass": _generated(ROSE)}, Enlarge={"width": SIDE}),
    "text": lambda: pocket(("flower", 3), {}),
    "image_similarity": lambda: pocket(("", 3), {"Reference": _generated(SUNFLOWERS)}),
    "sketch": lambda: pocket(("daisy", 12), {"Drawing": _drawn(pictures.drawing)}),
    "layout_map": lambda: pocket(("man portrait", 6), {"Reference": _generated(WOMAN)}),
    "face_id": _face,
    "colourise": lambda: pocket(("yellow sunflower", 1), {"Grey photo": _grey(_generated(SUNFLOWERS))}),
    "exposure_bracket": lambda: _frames(("Dark", "Middle", "Bright"), scenes.bracket(_thrice("coffee"), scenes.SHAKEN)),
    "focus_stack": lambda: _frames(("Far", "Middle", "Near"), scenes.stack(_thrice("chelsea"))),
    "frames_from_a_folder": lambda: Shot({"Frames": scenes.stack([scenes.scene("astronaut", FRAME)] * 7)[[3, 0, 6, 1, 5, 2, 4]]}),
    "infrared_and_visible": _two_sensors,
    "merge_edit": _edit,
    "composite_by_fusion": lambda: pocket(
        ("daisy, red tulip", 1),
        {"Background": _generated(MEADOW), "Cut-out": _cut_out()},
        FIGD_JointSourceFusion={"megapixels": SIDE**2 / 1e6},
    ),
}
