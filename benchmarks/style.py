"""Style at its defaults, judged apart from its colours: on both stand-in models, and across steps, sizes and weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tools import pictures

from . import comparison, judges
from .studio import Studio, main, planes, table
from .style_judge import Verdict, judge, recolour, square
from .subjects import MODELS, Subject, photograph


def _energy(studio: Studio, reference: Tensor, **inputs: Any) -> Any:
    """As the templates wire it."""
    detector = None if studio.arguments.no_detector else studio.network("yunet_final.pth")
    return comparison.style_energy(studio, detector=detector, **inputs)(reference)


def _cases(studio: Studio, model: str) -> list[tuple[Subject, Tensor]]:
    references = comparison.references(studio)
    return [(MODELS[model](studio, number), references[number % len(references)]) for number in studio.arguments.pictures]


def _scored(cases: Sequence[tuple[Subject, Tensor]], made: Sequence[Tensor], plain: Sequence[Tensor]) -> Tensor:
    trios = zip(cases, made, plain, strict=True)
    return torch.tensor(
        [judge(planes(ours), planes(twin), planes(style), subject.word) for (subject, style), ours, twin in trios]
    )


def _compare(studio: Studio, name: str, cases: Sequence[tuple[Subject, Tensor]], ways: dict[str, dict[str, Any]]) -> None:
    """Each of `ways` gives the sampler's inputs. The cheapest rival, a recolouring, stands beside them."""
    plain = [subject.picture() for subject, _ in cases]
    columns = {
        "recoloured": [
            recolour(square(planes(x)), square(planes(style))).movedim(1, -1) for x, (_, style) in zip(plain, cases, strict=True)
        ]
    }
    columns |= {
        label: [subject.picture(_energy(studio, style), **way) for subject, style in cases] for label, way in ways.items()
    }
    scores = {label: _scored(cases, made, plain) for label, made in columns.items()}
    table(
        [name, *Verdict._fields, "each subject"],
        [[label, *(f"{v:.3f}" for v in s.mean(0)), s[:, 2].numpy().round(2)] for label, s in scores.items()],
    )
    rows = list(zip([style for _, style in cases], plain, *columns.values(), strict=True))
    pictures.sheet(["reference", "unguided", *columns], rows, studio.out / f"style-{name}.jpg", 256)


def photo(studio: Studio) -> None:
    _compare(studio, "photo", _cases(studio, "photo"), {"Style": {"options": studio.call("FIGD_Options", decoder="full")[0]}})


def pocket(studio: Studio) -> None:
    _compare(studio, "pocket", _cases(studio, "pocket"), {"Style": {}})


def steps(studio: Studio) -> None:
    _compare(studio, "steps", _cases(studio, "photo"), {f"{count} steps": {"steps": count} for count in (4, 8, 30)})


def weights(studio: Studio) -> None:
    _compare(studio, "weights", _cases(studio, "photo"), {f"weight {weight}": {"strength": weight} for weight in (0.3, 1, 3)})


def sizes(studio: Studio) -> None:
    """Saved at full size, to be looked at."""
    references, rows = comparison.references(studio), []
    for number, size in ((3, (1024, 1024)), (2, (768, 512))):
        subject, style = photograph(studio, number, size), references[number % len(references)]
        made = subject.picture(_energy(studio, style))
        rows.append(["{} x {}".format(*size), *_scored([(subject, style)], [made], [subject.picture()])[0]])
        pictures.as_image(made).save(studio.out / "style-{}x{}.png".format(*size))
    table(["Size", *Verdict._fields], rows)


def controlnet(studio: Studio) -> None:
    """Brushwork adds edges of its own, so the row without the ControlNet shows what is matched by chance."""
    edges, prompt = studio.edges(studio.plain(("sunflower",), seed=12)), ("sunflower",)
    energies = [_energy(studio, style) for style in comparison.references(studio)[:2]]
    columns = {
        "ControlNet alone": [studio.plain(prompt, control=edges)] * len(energies),
        "ControlNet and Style": [studio.pictures(prompt, energy, control=edges) for energy in energies],
        "Style alone": [studio.pictures(prompt, energy) for energy in energies],
    }
    found = {label: planes(studio.edges(torch.cat(made)))[:, :1] > 0.5 for label, made in columns.items()}
    table(
        ["Run", "Control edges found within 1 px"],
        [[label, judges.matched(planes(edges)[:, :1] > 0.5, lines, 1).mean()] for label, lines in found.items()],
    )
    pictures.sheet(
        ["edges", *columns], [[edges, *row] for row in zip(*columns.values(), strict=True)], studio.out / "controlnet.jpg", 256
    )


if __name__ == "__main__":
    main(
        __doc__,
        {part.__name__: part for part in (photo, pocket, steps, weights, sizes, controlnet)},
        pictures={"type": int, "nargs": "+", "default": range(8), "help": "which of the eight"},
        no_detector={"action": "store_true", "help": "as in a workflow that does not wire one"},
        network=comparison.OPTIONS["network"],
        styles=comparison.OPTIONS["styles"],
    )
