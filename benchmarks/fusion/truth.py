"""Fuse Sources and Merge Edit on simulated shoots, whose right result is known, beside Hugin and Enfuse if they are installed."""

import logging
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tools import pictures
from tools.inprocess import boot, call
from tools.layout import DEV

from ..studio import table
from . import scenes

PHOTOS = ("coffee", "astronaut", "rocket", "chelsea")
SHAPE = (384, 512)
HAS_PEERS = bool(shutil.which("align_image_stack") and shutil.which("enfuse"))
STACKING = ("--exposure-weight=0", "--saturation-weight=0", "--contrast-weight=1", "--hard-mask")

Fuser = Callable[[Tensor, str], Tensor]


def ours(frames: Tensor, mode: str) -> Tensor:
    return call("FIGD_FuseSources", image_a=frames, mode=mode)[0]


def as_given(frames: Tensor, mode: str) -> Tensor:
    return call("FIGD_FuseSources", image_a=frames, mode=mode, align=False, deghost=False)[0]


def peer_commands(frames: Tensor, mode: str, folder: Path) -> list[list[str]]:
    """Saves `frames`, and gives the commands that align them with the first and write `folder`/fused.tif."""
    names = [str(folder / f"{index}.tif") for index in range(len(frames))]
    for frame, name in zip(frames, names, strict=True):
        pictures.as_image(frame).save(name)
    zoom, weights = (["-m"], STACKING) if mode == "focus" else ([], ())
    aligned = [str(folder / f"aligned{index:04}.tif") for index in range(len(frames))]
    return [
        ["align_image_stack", *zoom, "--use-given-order", "-a", str(folder / "aligned"), *names],
        ["enfuse", *weights, "-o", str(folder / "fused.tif"), *aligned],
    ]


def run_all(commands: Sequence[Sequence[str]]) -> None:
    for command in commands:
        subprocess.run(command, check=True, capture_output=True)


def peers(frames: Tensor, mode: str) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        # The middle exposure goes first, so that it gives the view, as it does for us.
        run_all(peer_commands(frames[[1, 0, 2]] if mode == "exposure" else frames, mode, Path(folder)))
        return pictures.as_tensor(Path(folder, "fused.tif"))


def _shoots(fuse: Fuser, whole: np.ndarray) -> list[float]:
    """A bracket is held against the same program's result from a tripod, and a stack against the sharp scene."""
    shaken, still = (fuse(scenes.bracket([whole] * 3, poses), "exposure") for poses in (scenes.SHAKEN, [scenes.STILL] * 3))
    places = 0.25, 0.5, 0.75
    moving, resting = (fuse(scenes.bracket([scenes.with_thing(whole, x) for x in xs]), "exposure") for xs in (places, [0.5] * 3))
    error = 255 * (moving - resting)[0].abs().mean(-1)
    ghost = max(float(error[scenes.under_thing(whole, x)].mean()) for x in places)
    stacked = fuse(scenes.stack([whole] * 7), "focus")
    return [scenes.psnr(shaken, still), scenes.psnr(stacked, scenes.saved(scenes.view(whole))), ghost]


def _edit(name: str) -> list[list[float]]:
    """CIEDE2000 outside and inside the edit: of the merged picture, and of the edit only enlarged."""
    whole = scenes.scene(name, (768, 1024))
    intended, inside = scenes.with_thing(whole, 0.4), scenes.under_thing(whole, 0.4)
    edited = scenes.as_edited(intended, (496, 672))
    merged = call("FIGD_MergeEdit", original=scenes.saved(scenes.view(whole)), edited=edited)[0]
    enlarged = call("ImageScale", image=edited, upscale_method="lanczos", width=1024, height=768)[0]
    errors = (scenes.color_error(image, scenes.saved(scenes.view(intended))) for image in (merged, enlarged))
    return [[error[~inside].mean(), error[inside].mean()] for error in errors]


def _ranges(figures: Tensor, digits: int) -> list[str]:
    return [f"{low:.{digits}f} to {high:.{digits}f}" for low, high in zip(*figures.aminmax(dim=0), strict=True)]


def main() -> None:
    boot(DEV / "base")
    logging.disable(logging.INFO)
    ways = {"Fuse Sources": ours, "`align` and `deghost` off": as_given} | ({"Hugin and Enfuse": peers} if HAS_PEERS else {})
    wholes = [scenes.scene(name, SHAPE) for name in PHOTOS]
    rows = [[way, *_ranges(torch.tensor([_shoots(fuse, whole) for whole in wholes]), 1)] for way, fuse in ways.items()]
    table(["", "Hand-held bracket, dB", "Breathing stack of 7, dB", "Ghost, levels"], rows)
    merged, enlarged = torch.tensor([_edit(name) for name in PHOTOS]).unbind(1)
    table(
        ["", "Outside the edit", "Inside"], [["Merge Edit", *_ranges(merged, 2)], ["The edit, enlarged", *_ranges(enlarged, 2)]]
    )


if __name__ == "__main__":
    main()
