"""The paper's comparison: the default rule, FIGD as published, FreeDoM, MPGD and LGD-MC, in face, sketch, text and style.

Every method tries the same strengths on the tuning cases. The one with the best sum of score and quality runs on the held-out cases.
"""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tools import pictures

from . import comparison, published
from .judges.style import quality
from .studio import Studio, main, planes, table
from .tasks import TASKS, Case
from .timing.bench import seconds

STEPS = {"figd": 20, "figd_paper": 50, "freedom": 100, "mpgd": 100, "lgd_mc": 100}
STRENGTHS = (0.3, 1.0, 3.0)


def _run(studio: Studio, task: str, case: Case, method: str, strength: float) -> Tensor:
    inputs: dict[str, Any] = {"steps": STEPS[method], "strength": strength}
    if method == "figd":
        return studio.pictures(case.prompts, case.energy(), case.seed, **inputs)
    # Only the style experiments travel in time.
    options = published.options(method) if task == "style" else studio.call("FIGD_Options", method=method, decoder="full")[0]
    return studio.pictures(case.prompts, case.published_energy(), case.seed, options=options, **inputs)


def made(studio: Studio, task: str, case: Case, method: str, strength: float) -> Tensor:
    return studio.saved(partial(_run, studio, task, case, method, strength), task, case.name, method, strength)


def timed(studio: Studio, task: str, case: Case, method: str) -> Tensor:
    """The wall seconds of one picture."""
    one = partial(_run, studio, task, case._replace(prompts=case.prompts[:1]), method, 1.0)
    return studio.saved(lambda: torch.tensor(seconds(one, time.perf_counter)), task, method, "seconds")


def _judged(studio: Studio, cases: Sequence[Case], batches: Sequence[Tensor]) -> Tensor:
    """The score and the quality of each picture, (2, N)."""
    scores = [case.score(batch, studio.plain(case.prompts, case.seed)) for case, batch in zip(cases, batches, strict=True)]
    return torch.stack([torch.cat(scores), quality(planes(torch.cat(list(batches))))])


def compare(task: str, studio: Studio) -> None:
    tuning, held_out = TASKS[task](studio, False), TASKS[task](studio, True)
    shown = {"unguided": [studio.plain(case.prompts, case.seed) for case in held_out]}
    rows: list[list[Any]] = [["unguided", "", *_judged(studio, held_out, shown["unguided"]).mean(1), "", ""]]
    for method, steps in STEPS.items():
        tried = {s: _judged(studio, tuning, [made(studio, task, case, method, s) for case in tuning]).sum() for s in STRENGTHS}
        strength = max(tried, key=lambda s: float(tried[s]))
        shown[method] = [made(studio, task, case, method, strength) for case in held_out]
        figures = _judged(studio, held_out, shown[method])
        error = figures[0].std() / figures.shape[1] ** 0.5
        rows.append([f"{method}, {steps} steps", strength, *figures.mean(1), error, timed(studio, task, tuning[0], method)])
    table([task, "Strength", "Score", "Quality", "Standard error of the score", "Seconds"], rows)
    pictures.sheet(list(shown), list(zip(*map(torch.cat, shown.values()), strict=True)), studio.out / f"rivals-{task}.jpg")


if __name__ == "__main__":
    main(
        __doc__,
        {task: partial(compare, task) for task in ("face", "sketch", "text", "style")},
        styles=comparison.OPTIONS["styles"],
    )
