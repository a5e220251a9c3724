"""Telling the user what guidance did: as text, in the log, and step by step on the result panel."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile

import torch
from torch import Tensor

from ...energies.term import Term
from ...samplers.guide import Guide
from ...samplers.objective import Figures, Objective
from ...samplers.options import Options
from ..sampling.plan import Plan
from .results import Line, Result, show

# An energy has risen if it grew by more than the jitter of its crops explains, and to more than next to nothing.
RISE, NOTHING = 1.05, 1e-3
UNGUIDED = "The picture was not guided."


def _figure(values: Tensor) -> float | None:
    mean = values.nanmean().item()
    return mean if math.isfinite(mean) else None


def _when(steps: Collection[int], count: int) -> str:
    """In words. Steps count from 0, and number `count` is the finished latent."""
    first, last = min(steps), max(steps)
    if first == count:
        return "on the finished picture"
    if last == count:
        return f"from step {first + 1} to the end"
    return f"in step {first + 1}" if first == last else f"in steps {first + 1} to {last + 1}"


class Stopwatch:
    """Adds up the time that guidance takes. On a GPU it leaves marks in the queue, and reads them only at the end."""

    def __init__(self) -> None:
        self._on_host = 0.0
        self._spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    @contextmanager
    def running(self, device: torch.device) -> Iterator[None]:
        if device.type == "cuda":
            stream = torch.cuda.current_stream(device)
            start = stream.record_event(torch.cuda.Event(enable_timing=True))
            yield
            self._spans.append((start, stream.record_event(torch.cuda.Event(enable_timing=True))))
        else:
            started = time.perf_counter()
            yield
            self._on_host += time.perf_counter() - started

    def seconds(self) -> float:
        if self._spans:
            self._spans[-1][1].synchronize()
        return self._on_host + sum(start.elapsed_time(stop) for start, stop in self._spans) / 1000


class Reporter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.warnings = list(plan.guidance.notes) if plan.guidance else []
        self.stopwatch = Stopwatch()
        self._started = time.perf_counter()
        self._run: tuple[Guide, Objective] | None = None
        self._read = 0
        self._points: list[list[tuple[int, float]]] = []
        self._results: dict[int, float | None] = {}
        self._names: list[str] = []

    def begin(self, guide: Guide, objective: Objective) -> None:
        self._run = guide, objective
        self.warnings += guide.method.warnings
        names = [term.name for term in objective.terms]
        counts = Counter(names)
        self._names = [f"{name} {names[: k + 1].count(name)}" if counts[name] > 1 else name for k, name in enumerate(names)]
        self._points = [[] for _ in names]
        self._show("Guiding…", running=True)

    def update(self, wait: bool = False) -> None:
        """Charts the updates whose figures have arrived from the GPU."""
        if self._run is None:
            return
        guide, before = self._run[0], self._read
        for record in takewhile(lambda record: wait or record.readback.ready, guide.records[before:]):
            for k, energies in zip(record.terms, record.figures.energy.T, strict=True):
                if (energy := _figure(energies)) is not None:
                    self._points[k].append((min(record.step, guide.schedule.steps - 1), energy))
            self._read += 1
        if self._read > before:
            self._show("Guiding…", running=True)

    def finish(self, result: Tensor | None = None) -> None:
        """`result` is the finished latent, if the run gives one."""
        self.update(wait=True)
        text = "\n".join([*self._summary(result), *(f"Warning: {warning}" for warning in self.warnings)])
        logging.log(logging.WARNING if self.warnings else logging.INFO, text)
        if self._run and self._run[0].records:
            added, whole = self.stopwatch.seconds(), time.perf_counter() - self._started
            self._show(f"Guidance took {added:.2f} s of this sampler's {whole:.2f} s.")
        else:
            self._show(UNGUIDED)
        if self.plan.on_report:
            self.plan.on_report(text)

    def _summary(self, result: Tensor | None) -> list[str]:
        guidance = self.plan.guidance
        if self._run is None or guidance is None or guidance.decoding is None:
            return ["FIGD: no step was guided." if guidance else "FIGD: sampling with fused sources."]
        (guide, objective), method = self._run, (guidance.options or Options()).method
        self.warnings += dict.fromkeys(objective.warnings)
        last = guide.schedule.steps - 1
        measured = [k for k, term in enumerate(objective.terms) if self._points[k] and not term.helper]
        if result is not None and measured:
            # Through the connected VAE, so that the figure is that of the picture which the user gets.
            energies = objective.measure(result, measured, objective.codec.final_decode).cpu()
            self._results = {k: _figure(each) for k, each in zip(measured, energies.T, strict=True)}
        lines = [self._line(guide, k, term) for k, term in enumerate(objective.terms) if not term.helper]
        steps = len({min(record.step, last) for record in guide.records})
        return [
            f"FIGD: guided {steps} of {last + 1} steps with '{method}'; the energies added {self.stopwatch.seconds():.2f} s.",
            *lines,
            f"Decoder: {guidance.decoding.label}. {guidance.decoding.advice}".strip(),
        ]

    def _line(self, guide: Guide, k: int, term: Term) -> str:
        name, points = self._names[k], self._points[k]
        records = [record for record in guide.records if k in record.terms]
        if not records:
            self.warnings.append(
                f"{name} guided no step: none of its work falls in this run. Its window is {term.window.start:g} to "
                f"{term.window.end:g}. Widen start_percent and end_percent, or raise the denoise."
            )
            return f"{name}: not measured"
        columns = ([figure[:, record.terms.index(k)] for figure in record.figures] for record in records)
        seen = Figures(*map(torch.stack, zip(*columns, strict=True)))
        for skipped, why in ((seen.absent, term.energy.absent), (seen.broken, "the gradient was not finite")):
            if skipped.any():
                # A repaint's updates are not recorded one by one.
                count = f"{int(skipped.sum())} of {skipped.numel()}" if guide.method.needs_gradient(term) else "some"
                self.warnings.append(f"{name}: {why} in {count} updates, which were skipped.")
        if not seen.gradient_norm.any() and not seen.absent.all():
            why = "the gradient was zero in every step" if guide.method.needs_gradient(term) else "it found nothing to paint"
            self.warnings.append(f"{name}: {why}, so it changed nothing.")
        if not points:
            return f"{name}: not measured"
        (first_step, first), (last_step, last) = points[0], points[-1]
        result = self._results.get(k)
        final, end = (last, f"that in step {last_step + 1}") if result is None else (result, "the decoded result")
        if term.weight > 0 and final > RISE * first + NOTHING:
            self.warnings.append(
                f"{name} rose during the run, so the picture ended further from what you asked for. "
                "Try another seed or prompt, another weight, or a window that reaches the end."
            )
        steps = {min(record.step, guide.schedule.steps - 1) for record in records}
        return f"{name}: {first:.3g} -> {final:.3g} in {len(steps)} steps, from the model's prediction in step {first_step + 1} to {end}"

    def _lines(self) -> Iterator[Line]:
        """A helper is left out, as the user did not ask for it."""
        if self._run is None:
            return
        guide, objective = self._run
        for k, (term, steps) in enumerate(zip(objective.terms, guide.method.steps, strict=True)):
            if steps and not term.helper:
                points = tuple((step + 1, energy) for step, energy in self._points[k])
                yield Line(self._names[k], points, _when(steps, guide.schedule.steps), term.weight < 0, self._results.get(k))

    def _show(self, text: str, running: bool = False) -> None:
        if (guidance := self.plan.guidance) is not None:
            decoding = guidance.decoding
            advice = f"Decoder: {decoding.label}. {decoding.advice}" if decoding and decoding.advice else ""
            show(Result(text, tuple(self.warnings), tuple(self._lines()), advice, running), guidance.panels)


def without_steps() -> str:
    """The report of a sampler that never ran its model."""
    warning = "The sampler took no steps. Raise 'denoise'."
    show(Result(UNGUIDED, (warning,)))
    return f"FIGD: no step was guided.\nWarning: {warning}"
