"""Scoring one way of guiding over a set of style references, prompts and seeds."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from scipy import stats
from torch import Tensor

from tools import pictures
from tools.layout import DATA

from .judges.style import judge
from .studio import Studio, planes

OPTIONS: dict[str, dict[str, Any]] = {
    "network": {"default": "vgg16.safetensors", "help": "the guiding network, as Load Energy Network lists it"},
    "styles": {"type": Path, "default": DATA / "styles", "help": "a folder of style references"},
    "strength": {"type": float, "default": 1.0, "help": "of the default rule with Style, in the comparisons"},
    "prompts": {"nargs": "+", "default": ["daisy", "sunflower", "tulip", "woman"]},
}
COLUMNS = ["Texture", "Likeness", "Subject"]

MakeEnergy = Callable[[Tensor], Any]


class Scores(NamedTuple):
    figures: Tensor  # (pictures, 3): as style_judge.Verdict
    shown: list[Tensor]  # one picture for each reference

    @property
    def means(self) -> list[Tensor]:
        return list(self.figures.nanmean(0))

    def against(self, other: "Scores") -> list[str]:
        """The mean paired difference in texture and in subject, with its 95% confidence interval."""
        difference = (self.figures - other.figures)[:, [0, 2]]
        margins = stats.t.ppf(0.975, len(difference) - 1) * difference.std(0) / len(difference) ** 0.5
        return [f"{mean:+.2f} ± {margin:.2f}" for mean, margin in zip(difference.mean(0), margins, strict=True)]


def references(studio: Studio) -> list[Tensor]:
    return [pictures.as_tensor(file) for file in sorted(studio.arguments.styles.iterdir())]


def own_references() -> list[Tensor]:
    """Pictures that no default was tuned on, and that the docs may show."""
    drawn = [pictures.strokes(), pictures.glass(), pictures.woodcut(), pictures.sample("immunohistochemistry")]
    return [pictures.as_tensor(image) for image in drawn]


def style_energy(studio: Studio, **inputs: Any) -> MakeEnergy:
    network = studio.network(studio.arguments.network)
    return lambda image: studio.call("FIGD_StyleEnergy", network=network, image=image, **inputs)[0]


def score(
    studio: Studio, make: MakeEnergy | None, styles: Sequence[Tensor], each: int | None = None, row: str = "", **inputs: Any
) -> Scores:
    """Every prompt with every seed for each style, or only `each` pictures for each. Without `make`, nothing guides.

    The pictures of a named `row` are saved for --resume. Its name must tell `make` and `inputs` from those of any other.
    """

    def made(work: Callable[[], Tensor], *identity: object) -> Tensor:
        return studio.saved(work, *identity) if row else work()

    figures, shown, seeds = [], [], studio.arguments.seeds
    every = studio.arguments.prompts * len(seeds)
    for index, style in enumerate(styles):
        prompts = tuple((every[index:] + every[:index])[:each])
        seed = seeds[index % len(seeds)] + 10 * (index // len(seeds))
        guided = plain = made(partial(studio.plain, prompts, seed, **inputs), prompts, seed, inputs.get("steps"))
        if make:
            guide = partial(studio.pictures, prompts, make(style), seed, **inputs)
            guided = made(guide, prompts, seed, row, studio.arguments.network, zlib.crc32(style.numpy().tobytes()))
        trios = zip(planes(guided).split(1), planes(plain).split(1), prompts, strict=True)
        figures += [judge(ours, twin, planes(style), prompt.split()[0]) for ours, twin, prompt in trios]
        shown.append(guided[:1])
    return Scores(torch.tensor(figures), shown)
