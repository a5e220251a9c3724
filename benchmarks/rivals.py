"""The paper's comparison: the default rule, FIGD as published, FreeDoM, MPGD and LGD-MC, in face, sketch, text and style.

Every method tries the same strengths on the tuning cases. The one with the best sum of score and quality runs on the held-out cases.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tools import pictures

from . import comparison, published
from .judges.style import quality
from .studio import Studio, main, planes, table
from .tasks import TASKS, Case
from .timing.bench import seconds

# The paper runs each at 50 steps and at 100. FreeDoM keeps its published 100, as times are set against it.
STEPS = {"figd": 20, "figd_paper": 50, "freedom": 100, "mpgd": 50, "lgd_mc": 50}
STRENGTHS = (0.3, 1.0, 3.0)


def _run(studio: Studio, task: str, case: Case, method: str, strength: float) -> Tensor:
    inputs: dict[str, Any] = {"steps": STEPS[method], "strength": strength}
    if method == "figd":
        return studio.pictures(case.prompts, case.energy(), case.seed, **inputs)
    # Only the style experiments travel in time.
    options = published.options(method) if task == "style" else studio.call("FIGD_Options", method=method, decoder="full")[0]
    return studio.pictures(case.prompts, case.published_energy(), case.seed, options=options, **inputs)


def made(studio: Studio, task: str, case: Case, method: str, strength: float) -> tuple[Tensor, Tensor]:
    """The pictures, and the seconds for each."""

    @cache
    def timed() -> tuple[Tensor, Tensor]:
        results: list[Tensor] = []
        took = seconds(lambda: results.append(_run(studio, task, case, method, strength)))
        return results[0], torch.tensor(took / len(case.prompts))

    identity = task, case.name, case.prompts, method, STEPS[method], strength
    return studio.saved(lambda: timed()[0], *identity), studio.saved(lambda: timed()[1], *identity, "seconds")


def _first(cases: Sequence[Case], count: int) -> list[Case]:
    """With about `count` pictures in all, spread over the cases."""
    return [case._replace(prompts=case.prompts[: max(1, count // len(cases))]) for case in cases[:count]]


def _judged(studio: Studio, cases: Sequence[Case], batches: Sequence[Tensor]) -> Tensor:
    """The score and the quality of each picture, (2, N)."""
    scores = [case.score(batch, studio.plain(case.prompts, case.seed)) for case, batch in zip(cases, batches, strict=True)]
    return torch.stack([torch.cat(scores), quality(planes(torch.cat(list(batches))))])


def compare(task: str, studio: Studio) -> None:
    tuning = _first(TASKS[task](studio, False), studio.arguments.tuning)
    held_out = _first(TASKS[task](studio, True), studio.arguments.held_out)
    shown = {"unguided": [studio.plain(case.prompts, case.seed) for case in held_out]}
    rows: list[list[Any]] = [["unguided", "", *_judged(studio, held_out, shown["unguided"]).mean(1), "", ""]]
    for method, steps in STEPS.items():
        tried = {s: _judged(studio, tuning, [made(studio, task, case, method, s)[0] for case in tuning]) for s in STRENGTHS}
        print(
            method, "score and quality by strength:", {s: each.mean(1).numpy().round(2) for s, each in tried.items()}, flush=True
        )
        strength = max(tried, key=lambda s: float(tried[s].sum()))
        batches, times = zip(*(made(studio, task, case, method, strength) for case in held_out), strict=True)
        shown[method], figures = list(batches), _judged(studio, held_out, batches)
        error = figures[0].std() / figures.shape[1] ** 0.5
        rows.append([f"{method}, {steps} steps", strength, *figures.mean(1), error, torch.stack(times).mean()])
    table([task, "Strength", "Score", "Quality", "Standard error of the score", "Seconds"], rows)
    pictures.sheet(list(shown), list(zip(*map(torch.cat, shown.values()), strict=True)), studio.out / f"rivals-{task}.jpg")


if __name__ == "__main__":
    main(
        __doc__,
        {task: partial(compare, task) for task in ("face", "sketch", "text", "style")},
        tuning={"type": int, "default": 4, "help": "pictures for each strength"},
        held_out={"type": int, "default": 8, "help": "pictures for the table"},
        styles=comparison.OPTIONS["styles"],
    )
