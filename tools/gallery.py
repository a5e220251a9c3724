"""Runs templates on the stand-in models, and writes their thumbnails and the pictures of docs/gallery.md.

It downloads VGG-16, CLIP and DINOv2, and needs faces/ and taef2/ under FIGD_DATA for their weights.
"""

import argparse
import logging
import shutil
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from . import pictures, stand_ins
from .gallery_shots import SHOTS, Shot
from .inprocess import boot
from .layout import DATA, DEV, ROOT
from .server import Link
from .workflows.templates import JOBS

BASE = DEV / "gallery"
THUMBNAIL, INSET, CAPTION, TILE = 320, 76, 26, 224  # pixels
QUALITY = 80
UNGUIDED = {kind: {"energy": None} for kind in ("FIGD_KSampler", "FIGD_ApplyGuidance")}
# Pictures on the way to the result: for a node, the input whose source made one, and its label.
STAGES = {"FIGD_SnapPalette": ("image", "Guided"), "FIGD_FusionDecode": ("sources", "Pasted")}


def _results(name: str, shot: Shot) -> dict[str, Tensor]:
    """The pictures to show beside the inputs, by their labels. The template's own result is the last."""
    saved, *_ = JOBS[name]()
    changes: dict[str, Any] = {title: given if isinstance(given, tuple) else (given,) for title, given in shot.inputs.items()}
    changes |= shot.changes
    done = stand_ins.run([saved], changes)
    shown = {}
    if any(made.kind in UNGUIDED for made in done):
        (decode,) = (made for made in done if made.kind == "VAEDecode")
        twin = changes | {kind: dict(changes.get(kind, {})) | change for kind, change in UNGUIDED.items()}
        shown["Unguided"] = stand_ins.run([Link(decode, 0)], twin)[decode][0]
    for made in done:
        if made.kind in STAGES:
            socket, label = STAGES[made.kind]
            shown[label] = done[made.inputs[socket].node][0]
    return shown | {"Result": done[saved.node][0]}


def _thumbnail(result: Tensor, inputs: Sequence[Tensor], model: str) -> Image.Image:
    """The result, with its inputs in a corner and the model named below."""
    card = ImageOps.fit(pictures.as_image(result), (THUMBNAIL, THUMBNAIL), Image.Resampling.LANCZOS)
    for place, given in enumerate(inputs):
        inset = ImageOps.fit(pictures.as_image(given), (INSET - 4, INSET - 4), Image.Resampling.LANCZOS)
        card.paste(ImageOps.expand(inset, 2, "white"), (6 + place * INSET, THUMBNAIL - CAPTION - INSET - 6))
    draw = ImageDraw.Draw(card)
    draw.rectangle((0, THUMBNAIL - CAPTION, THUMBNAIL, THUMBNAIL), "#202020")
    draw.text((THUMBNAIL / 2, THUMBNAIL - CAPTION / 2), f"Made with {model}", "white", ImageFont.load_default(15), anchor="mm")
    return card


def write(name: str) -> None:
    shot = SHOTS[name]()
    inputs = {title: given[0] if isinstance(given, tuple) else given for title, given in shot.inputs.items()}
    # A mask is shown as a grey picture.
    inputs = {title: given if given.ndim == 4 else given[..., None].expand(-1, -1, -1, 3) for title, given in inputs.items()}
    shown = inputs | _results(name, shot)
    card = _thumbnail(shown["Result"], [*inputs.values()], shot.model)
    card.save(ROOT / "example_workflows" / f"{name}.jpg", quality=QUALITY, optimize=True)
    row = pictures.sheet([*shown], [[*shown.values()]], ROOT / "docs" / "images" / "gallery" / f"{name}.jpg", TILE, QUALITY)
    print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", default=list(JOBS), help="by default, all of them")
    names = parser.parse_args().templates
    (BASE / "input").mkdir(parents=True, exist_ok=True)
    boot(BASE)
    for folder, files in {"figd": ("faces/*.pth", "faces/*.onnx"), "vae_approx": ("taef2/*.pth",)}.items():
        (BASE / "models" / folder).mkdir(exist_ok=True)
        for file in (file for pattern in files for file in DATA.glob(pattern)):
            shutil.copyfile(file, BASE / "models" / folder / file.name)
    logging.disable(logging.WARNING)  # each unguided twin would warn that it is unguided
    for name in names:
        write(name)


if __name__ == "__main__":
    main()
