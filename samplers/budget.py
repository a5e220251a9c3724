"""Sharing a term's work among the steps of a run.

Each piece of work is due at a fixed progress, whatever the steps are. So 4 steps do as much as 30, two halves of a run do what
the whole does, and a run that starts late does only what is left.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeVar

from ..energies.term import Term, Window
from .levels import ROUNDING, Schedule

Work = TypeVar("Work")


def steps_for(window: Window, schedule: Schedule, descent: list[int]) -> list[int]:
    """The steps of `descent` that start inside `window`. If a run of few steps leaps over it, the step that leaps stands in."""
    if inside := sorted(set(descent) & set(schedule.inside(window))):
        return inside
    before = [number for number in descent if schedule.progress(number) < window.start]
    return before[-1:] if schedule.progress(descent[-1] + 1) >= window.end else []


def leap_warning(term: Term, steps: Collection[int], schedule: Schedule) -> list[str]:
    outside = set() if term.helper else set(steps) - {*schedule.inside(term.window), schedule.steps}
    start, end = term.window
    return [f"{term.name}: no step starts between {start:g} and {end:g}, so it acted in step {n + 1} instead." for n in outside]


def _first_due(window: Window, schedule: Schedule, descent: list[int]) -> float:
    """The progress from which the work is left to `descent`."""
    start = schedule.progress(descent[0])
    if not schedule.resumed or descent[0] > 0:
        return start
    # If the run before this one took its last step from outside the window, it has done none of the work.
    step_before = 2 * start - schedule.progress(1)
    return start if step_before >= window.start else 0.0


def share_out(due: Sequence[tuple[float, Work]], window: Window, schedule: Schedule) -> dict[int, list[Work]]:
    """The work of each step. A piece goes to the first step that ends after the progress at which it is `due`, or to the last."""
    work = defaultdict(list)
    for descent in schedule.descents():
        steps, end = steps_for(window, schedule, descent), descent[-1] + 1
        finishes, since = schedule.sigmas[end] == 0, _first_due(window, schedule, descent)
        for progress, piece in due:
            progress += ROUNDING  # work that is due just where a step starts belongs to that step
            if steps and since <= progress and (finishes or progress < schedule.progress(end)):
                ending_later = (number for number in steps[:-1] if schedule.progress(number + 1) > progress)
                work[next(ending_later, steps[-1])].append(piece)
    return dict(work)
