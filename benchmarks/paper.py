"""The paper's style experiments, on any checkpoint and network: Tables 1 and 3, and Figures 2 and 3.

For the paper's own setting: --base COMFYUI --checkpoint sd-v1-4.safetensors --size 512 --cfg 5
--styles FOLDER --prompts "a cat wearing glasses" --controlnet CANNY_FILE
"""

from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from matplotlib.figure import Figure

from tools import pictures
from tools.inprocess import pack

from . import comparison, published
from .comparison import COLUMNS, Scores, score
from .judges import content
from .studio import Studio, main, planes, table

ROWS = [(method, steps) for method in ("freedom", "mpgd", "lgd_mc") for steps in (100, 50)] + [
    ("figd_paper", n) for n in (100, 50, 30)
]
CLIP = "clip-vit-b-16-openai.safetensors"  # the published energy's network
PAIRED = ["Texture, ours minus this", "Subject, ours minus this"]


def _gram(studio: Studio) -> comparison.MakeEnergy:
    return partial(published.gram_energy, studio.network(CLIP), lean=True)


def _against_ours(studio: Studio, references: list[torch.Tensor], rows: dict[str, Scores], name: str) -> None:
    label = f"figd, 20 steps, strength {studio.arguments.strength:g}"
    ours = score(studio, comparison.style_energy(studio), references, row=label, strength=studio.arguments.strength)
    plain = score(studio, None, references, row="unguided")
    table(
        ["Method", *COLUMNS, *PAIRED],
        [["unguided, 20 steps", *plain.means, "", ""], [label, *ours.means, "", ""]]
        + [[other, *scores.means, *ours.against(scores)] for other, scores in rows.items()],
    )
    columns = [references, plain.shown, ours.shown, *(scores.shown for scores in rows.values())]
    pictures.sheet(["reference", "unguided", label, *rows], list(zip(*columns, strict=True)), studio.out / f"{name}.jpg")


def _wanted(studio: Studio, label: str) -> bool:
    return not studio.arguments.only or any(part in label for part in studio.arguments.only)


def table1(studio: Studio) -> None:
    """Each baseline with its own published energy and settings."""
    references = comparison.references(studio)
    rows = {
        label: score(studio, _gram(studio), references, row=label, steps=steps, options=published.options(method))
        for method, steps in ROWS
        if _wanted(studio, label := f"{method}, {steps} steps")
    }
    _against_ours(studio, references, rows, "table1")


def like_for_like(studio: Studio) -> None:
    """Every method with our Style Energy and decoder, at several settings, so that they can be compared at equal subject."""
    references, rows = comparison.references(studio), {}
    windows = {"their window": published.WINDOW, "our window": {}}
    ways: list[tuple[str, int, float, str]] = [("figd", 20, 2.5, "our window"), ("figd_paper", 50, 1, "their window")]
    for method, strengths in (("freedom", (1, 0.7, 0.4)), ("mpgd", (1, 0.4, 0.2))):
        ways += [(method, 100, 1, "their window"), *((method, 100, strength, "our window") for strength in strengths)]
    for method, steps, strength, window in ways:
        if _wanted(studio, label := f"{method}, {steps} steps, strength {strength}, {window}"):
            settings = {"steps": steps, "strength": strength, "options": published.options(method, "auto")}
            rows[label] = score(studio, comparison.style_energy(studio, **windows[window]), references, row=label, **settings)
    _against_ours(studio, references, rows, "like-for-like")


def table3(studio: Studio) -> None:
    """Style with a ControlNet. The edges' F-score stands in for the paper's CLIP score against the sketch."""
    edges = studio.edges(studio.plain(tuple(studio.arguments.prompts[:1]), seed=5))
    ways: dict[str, dict[str, Any]] = {
        "ControlNet alone": {"make": None},
        "figd, 20 steps": {"make": comparison.style_energy(studio), "strength": studio.arguments.strength},
        "figd_paper, 100 steps": {"make": _gram(studio), "steps": 100, "options": published.options("figd_paper")},
        "freedom, 100 steps": {"make": _gram(studio), "steps": 100, "options": published.options("freedom")},
    }
    rows = []
    for label, way in ways.items():
        scores = score(studio, styles=comparison.references(studio), each=1, control=edges, **way)
        followed = content.edge_score(planes(studio.edges(torch.cat(scores.shown)))[:, :1] > 0.5, planes(edges)[:, :1] > 0.5)
        rows.append([label, *scores.means, followed.mean()])
    table(["Method", *COLUMNS, "Edge F-score"], rows)


def gradient_norms(studio: Studio) -> None:
    """Figures 2 and 3: the gradient in the clean prediction, the exact one through the denoiser, and FIGD's stand-in for it."""
    figure = Figure(figsize=(12, 2.9), layout="constrained")
    energy = published.gram_energy(studio.network(CLIP), comparison.own_references()[0], {"start_percent": 0, "end_percent": 1})
    options, reporter = studio.call("FIGD_Options", method="freedom")[0], pack("host.page.report").Reporter
    for axes, steps in zip(figure.subplots(1, 4, sharey=True), (200, 100, 50, 30), strict=True):
        with patch.object(reporter, "begin", autospec=True, side_effect=reporter.begin) as begin:
            studio.latents(tuple(studio.arguments.prompts[:1]), energy, steps=steps, options=options)
        guide = begin.call_args.args[1]
        clean = torch.tensor([record.figures.gradient_norm.item() for record in guide.records])
        exact = torch.tensor([record.figures.state_gradient_norm.item() for record in guide.records])
        bound = torch.tensor([2 * (1 + guide.schedule.step(r.step, r.step).s ** 2) ** 0.5 for r in guide.records])
        for label, norms in {
            "in the clean prediction": clean,
            "exact, in the state": exact,
            "FIGD's bound": bound * clean,
        }.items():
            axes.semilogy([record.step for record in guide.records], norms, label=label)
        axes.set(title=f"{steps} steps", xlabel="step")
    figure.axes[0].set_ylabel("norm of the gradient")
    figure.axes[-1].legend()
    figure.savefig(studio.out / "gradient-norms.png", dpi=80)


if __name__ == "__main__":
    only = {"nargs": "+", "help": "only the rows whose label holds one of these, such as 'freedom, 100'"}
    main(
        __doc__,
        {part.__name__: part for part in (table1, like_for_like, table3, gradient_norms)},
        only=only,
        **comparison.OPTIONS,
    )
