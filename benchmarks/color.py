"""Palette, Snap to Palette, Keep Colours and Restoration at their defaults, each beside the cheapest thing to do instead."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tools import pictures
from tools.inprocess import pack

from . import judges
from .color_judge import color_errors, drift, shares_found, specks
from .studio import Studio, main, planes, table
from .style_judge import subject_probability
from .subjects import MODELS, generated, photograph

BRANDS = (
    "#264653 40%, #2a9d8f 20%, #e9c46a 20%, #e76f51 20%",
    "#0a1f44 45%, #ff6b57 25%, #fff4e6 30%",
    "#1b1b1e, #5b2a86, #d7263d, #1b998b, #f4b942, #f7f7f2",
)


def _mean(rows: list[list[Any]]) -> Tensor:
    return torch.tensor(rows).mean(0)


def palette(studio: Studio) -> None:
    """Each picture gets one of the brands, in turn."""
    for model in studio.arguments.models:
        figures: dict[str, list[list[Any]]] = {}
        shown = []
        for number in studio.arguments.pictures:
            subject, brand = MODELS[model](studio, number), BRANDS[number % len(BRANDS)]
            colors, shares = pack("imaging.color_text").parse_colors(brand)
            energies = {look: studio.call("FIGD_PaletteEnergy", colors=brand, look=look)[0] for look in ("natural", "flat")}
            made = {"unguided": subject.picture()} | {look: subject.picture(energy) for look, energy in energies.items()}
            for label in ("unguided", "flat"):
                snapped = studio.call("FIGD_SnapPalette", image=made[label], energy=energies["flat"])[0]
                made[f"{label}, snapped"] = studio.fetch(snapped)
            for label, image in made.items():
                errors, off = color_errors(image, colors), 100 * (shares_found(image, colors) - shares).abs().max()
                likely = subject_probability(planes(image), subject.word)
                figures.setdefault(label, []).append(
                    [errors.mean(), likely, off, (errors < 2).float().mean(), specks(image, colors)]
                )
            shown.append(list(made.values()))
        header = [model, "CIEDE2000", "Subject", "Worst share, points off", "Within 2", "Specks", "Worst share of all"]
        table(header, [[label, *_mean(rows), torch.tensor(rows)[:, 2].max()] for label, rows in figures.items()])
        pictures.sheet(list(figures), shown, studio.out / f"palette-{model}.jpg", 256)


def _transferred(image: Tensor, original: Tensor) -> Tensor:
    """The usual colour match: each channel gets the original's mean and deviation."""
    (deviation, mean), (wanted_deviation, wanted_mean) = (
        torch.std_mean(each, (1, 2), keepdim=True) for each in (image, original)
    )
    return ((image - mean) * wanted_deviation / deviation + wanted_mean).clamp(0, 1)


def _detail(image: Tensor) -> float:
    return float((planes(image) - F.avg_pool2d(planes(image), 5, 1, 2, count_include_pad=False)).std())


def keep(studio: Studio) -> None:
    """A second pass at denoise 0.7 over a soft picture: whole, and as four tiles of twice the size."""
    model = studio.call("FIGD_ApplyGuidance", model=studio.model, vae=studio.vae, energy=studio.call("FIGD_KeepEnergy")[0])[0]
    figures: dict[str, list[list[Any]]] = {}
    shown = []

    def passes(subject: Any, start: Tensor, seed: int) -> dict[str, Tensor]:
        run = {"latent_image": studio.call("VAEEncode", pixels=start, vae=studio.vae)[0], "denoise": 0.7, "seed": seed}
        stock = subject.picture(**run)
        kept = subject.picture(model=model, **run)
        return {"start": start, "stock": stock, "stock, then colour match": _transferred(stock, start), "Keep Colours": kept}

    def resized(image: Tensor, scale: float) -> Tensor:
        return F.interpolate(planes(image), scale_factor=scale, mode="bicubic", antialias=True).clamp(0, 1).movedim(1, -1)

    for number in studio.arguments.pictures:
        subject = generated(studio, number)
        made = passes(subject, resized(resized(subject.picture(), 0.25), 4), 100 + number)
        for label, image in made.items():
            share = drift(image, made["start"]) / drift(made["stock"], made["start"])
            figures.setdefault(label, []).append([share, _detail(image) / _detail(made["start"])])
        shown.append(list(made.values()))
    tiles = [tile for row in resized(subject.picture(), 2).chunk(2, 1) for tile in row.chunk(2, 2)]
    done = [passes(subject, tile, 200 + seed) for seed, tile in enumerate(tiles)]
    joined = {label: torch.cat([torch.cat([done[k][label], done[k + 1][label]], 2) for k in (0, 2)], 1) for label in figures}

    def seam(image: Tensor) -> float:
        """The mean step across the two seams, between strips of 8 x 32 px, in levels."""
        strips = [F.avg_pool2d(each, (32, 8)) for each in (planes(image), planes(image).mT)]
        return 255 * float(torch.cat([each.diff()[..., each.shape[3] // 2 - 1] for each in strips]).abs().mean())

    table(
        ["Run", "Drift, of stock's", "Detail, of the start's", "Seam"],
        [[label, *_mean(rows), seam(joined[label])] for label, rows in figures.items()],
    )
    pictures.sheet(list(figures), [*shown, list(joined.values())], studio.out / "keep.jpg", 256)


def restoration(studio: Studio) -> None:
    """PSNR against the true photograph, which did not guide. The photo model draws another one; the checkpoint has no prompt."""
    truth = pictures.as_tensor(pictures.sample("astronaut"), studio.size)
    observed = {
        "downscale": F.avg_pool2d(planes(truth), 8).movedim(1, -1),
        "grayscale": (truth @ torch.tensor([0.299, 0.587, 0.114]))[..., None].expand(-1, -1, -1, 3),
    }
    subjects = {"photo": photograph(studio, 2), "pocket": generated(studio, 1)}
    rows, shown = [], []
    for degradation, image in observed.items():
        energy = studio.call("FIGD_RestoreEnergy", image=image, degradation=degradation)[0]
        made = [subject.picture(energy, steps=steps) for subject in subjects.values() for steps in (4, 20)]
        seen = [F.avg_pool2d(planes(x), 8) if degradation == "downscale" else pack("imaging.color").luma(planes(x)) for x in made]
        rows.append([f"{degradation}, against the observation", *(judges.psnr(x, planes(image))[0] for x in seen)])
        rows.append([f"{degradation}, against the truth", *(judges.psnr(planes(x), planes(truth))[0] for x in made)])
        shown.append([image, *made])
    labels = [f"{model}, {steps} steps" for model in subjects for steps in (4, 20)]
    table(["dB", *labels], rows)
    pictures.sheet(["observed", *labels], shown, studio.out / "restoration.jpg", 256)


if __name__ == "__main__":
    main(
        __doc__,
        {part.__name__: part for part in (palette, keep, restoration)},
        pictures={"type": int, "nargs": "+", "default": range(6), "help": "which of the eight"},
        models={"nargs": "+", "default": list(MODELS)},
    )
