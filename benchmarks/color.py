"""Palette, Snap to Palette, Keep Colours and Restoration at their defaults, each beside the cheapest thing to do instead."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tools import pictures
from tools.inprocess import pack
from tools.layout import DATA

from .judges import content
from .judges.color import Verdict, color_errors, drift, judge
from .studio import Studio, main, planes, table
from .subjects import drawing, generated, photograph
from .timing.bench import seconds

BRANDS = (
    "#264653, #2a9d8f, #e9c46a, #e76f51",
    "#0a2342, #d72638, #f4f4f9, #3f88c5",
    "#1b1b1e, #5b2a86, #1b998b, #f4b942, #f7f7f2",
)
# Paths under the evaluation files, or scikit-image's names. The defaults were chosen without the last four.
PHOTOGRAPHS = (
    *(f"portraits/{name}.jpg" for name in ("female_93", "male_93", "female_94", "male_94")),
    *("coffee", "chelsea", "rocket", "astronaut"),
    *(
        "portraits/female_95.jpg",
        "portraits/male_95.jpg",
        "edits/things_removed/original.jpg",
        "edits/day_to_night/original.jpg",
    ),
)


def _mean(rows: list[list[Any]]) -> Tensor:
    return torch.tensor(rows).nanmean(0)


def _photographs(studio: Studio) -> Iterator[tuple[Tensor, str, Tensor]]:
    """Each with one of the brands, in turn, and its colours."""
    for name, brand in zip(PHOTOGRAPHS, cycle(BRANDS)):
        image = pictures.as_tensor(DATA / name if "/" in name else pictures.sample(name), studio.size)
        yield image, brand, pack("imaging.color_text").parse_colors(brand)[0]


def natural(studio: Studio) -> None:
    """Beside a plain colour transfer to the palette's swatch."""
    faces, detector = pack("imaging.faces.finding"), studio.network("yunet_final.pth")
    figures: dict[str, list[list[Any]]] = {}
    shown = []
    for seed, (image, brand, colors) in enumerate(_photographs(studio)):
        energy, swatch = studio.call("FIGD_PaletteEnergy", colors=brand, detector=detector)
        blind = pack("energies.palette").palette(colors, torch.ones(len(colors)), held=torch.zeros(len(colors), dtype=torch.bool))
        subject = drawing(studio, image, "", seed)
        made = {
            "colour transfer": (_transferred(image, swatch), image),
            "Paint Image": (studio.call("FIGD_PaintImage", image=image, energy=energy)[0], image),
            "with no detector": (studio.call("FIGD_PaintImage", image=image, energy=[blind.as_dict()])[0], image),
            "sampler, 20 steps": (subject.picture(energy, steps=20), subject.picture()),
        }
        found = faces.ovals(faces.face_boxes(detector.part("faces"), planes(image)), planes(image), 0.9)[0, 0] > 0.9
        for label, (result, original) in made.items():
            figures.setdefault(label, []).append(list(judge(result, original, colors, found)))
        shown.append([image, *(result for result, _ in made.values())])
    rows = [
        [label + part, *(f"{v:.3f}" for v in _mean(each[first:]))]
        for label, each in figures.items()
        for part, first in (("", 0), (", held out", -4))
    ]
    table(["Natural", *Verdict._fields], rows)
    pictures.sheet(["photograph", *figures], shown, studio.out / "natural.jpg", studio.size)


def flat(studio: Studio) -> None:
    cases = {
        "photo": [(drawing(studio, image, "", 0), brand) for image, brand, _ in islice(_photographs(studio), 0, None, 2)],
        "pocket": list(zip((generated(studio, number) for number in studio.arguments.pictures), cycle(BRANDS))),
    }
    rows, shown = [], []
    for model, each in cases.items():
        figures = []
        for subject, brand in each:
            energy, colors = (
                studio.call("FIGD_PaletteEnergy", colors=brand, look="flat")[0],
                pack("imaging.color_text").parse_colors(brand)[0],
            )
            made = subject.picture(energy)
            snapped = studio.fetch(studio.call("FIGD_SnapPalette", image=made, energy=energy)[0])
            figures.append([color_errors(made, colors).mean(), (color_errors(snapped, colors) < 2).float().mean()])
            shown.append([made, snapped])
        rows.append([model, *_mean(figures)])
    table(["Flat", "CIEDE2000", "Within 2, after Snap"], rows)
    pictures.sheet(["flat", "snapped"], shown, studio.out / "flat.jpg", 256)


def large(studio: Studio) -> None:
    """Paint Image at 12 megapixels: CPU seconds of a first and a second run."""
    image = pictures.as_tensor(DATA / PHOTOGRAPHS[0], 4032, 3024)
    rows = []
    for look in ("natural", "flat"):
        energy = studio.call("FIGD_PaletteEnergy", colors=BRANDS[0], look=look, detector=studio.network("yunet_final.pth"))[0]
        rows.append([look, *(seconds(partial(studio.call, "FIGD_PaintImage", image=image, energy=energy)) for _ in range(2))])
    table(["Look", "First", "Second"], rows)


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
        rows.append([f"{degradation}, against the observation", *(content.psnr(x, planes(image))[0] for x in seen)])
        rows.append([f"{degradation}, against the truth", *(content.psnr(planes(x), planes(truth))[0] for x in made)])
        shown.append([image, *made])
    labels = [f"{model}, {steps} steps" for model in subjects for steps in (4, 20)]
    table(["dB", *labels], rows)
    pictures.sheet(["observed", *labels], shown, studio.out / "restoration.jpg", 256)


if __name__ == "__main__":
    main(
        __doc__,
        {part.__name__: part for part in (natural, flat, large, keep, restoration)},
        pictures={"type": int, "nargs": "+", "default": range(6), "help": "which of the eight"},
    )
