"""Telling the user what guidance did: as text, in the log, and step by step to the browser's chart."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import torch
from comfy_execution.utils import get_executing_context
from server import PromptServer
from torch import Tensor

from ..energies.term import Term
from ..samplers.guide import Guide
from ..samplers.objective import Figures, Objective
from ..samplers.options import Options
from .plan import Plan

EVENT = "figd.chart"
# An energy has risen if it grew by more than the jitter of its crops explains, and to more than next to nothing.
RISE, NOTHING = 1.05, 1e-3


def _figure(values: Tensor) -> float | None:
    mean = values.nanmean().item()
    return mean if math.isfinite(mean) else None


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
        self._run: tuple[Guide, Objective] | None = None
        self._read = 0
        self._points: list[list[tuple[int, float]]] = []
        self._names: list[str] = []

    def begin(self, guide: Guide, objective: Objective) -> None:
        self._run = guide, objective
        self.warnings += [*objective.warnings, *guide.method.warnings]
        names = [term.name for term in objective.terms]
        counts = Counter(names)
        self._names = [f"{name} {names[: k + 1].count(name)}" if counts[name] > 1 else name for k, name in enumerate(names)]
        self._points = [[] for _ in names]
        self._send()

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
            self._send()

    def finish(self, result: Tensor | None = None) -> None:
        """`result` is the finished latent, if the run gives one."""
        self.update(wait=True)
        text = "\n".join([*self._summary(result), *(f"Warning: {warning}" for warning in self.warnings)])
        logging.log(logging.WARNING if self.warnings else logging.INFO, text)
        self._send()
        if self.plan.on_report:
            self.plan.on_report(text)

    def _summary(self, result: Tensor | None) -> list[str]:
        guidance = self.plan.guidance
        if self._run is None or guidance is None or guidance.decoding is None:
            return ["FIGD: no step was guided." if guidance else "FIGD: sampling with fused sources."]
        (guide, objective), method = self._run, (guidance.options or Options()).method
        last = guide.schedule.steps - 1
        # A term that corrected the result has measured it already, and a helper is not worth another decode.
        unmeasured = [
            k for k, steps in enumerate(guide.method.steps) if steps and last + 1 not in steps and not objective.terms[k].helper
        ]
        if result is not None and unmeasured:
            for k, energies in zip(unmeasured, objective.measure(result, unmeasured).T, strict=True):
                if self._points[k] and (energy := _figure(energies)) is not None:
                    self._points[k].append((last, energy))
        lines = [self._line(guide, k, term) for k, term in enumerate(objective.terms)]
        steps = len({min(record.step, last) for record in guide.records})
        return [
            f"FIGD: guided {steps} of {last + 1} steps with '{method}'; the energies added {self.stopwatch.seconds():.2f} s.",
            *filter(None, lines),
            f"Decoder: {guidance.decoding.label}. {guidance.decoding.advice}".strip(),
        ]

    def _line(self, guide: Guide, k: int, term: Term) -> str | None:
        name, points = self._names[k], self._points[k]
        records = [record for record in guide.records if k in record.terms]
        if not records:
            if term.helper:
                return None
            self.warnings.append(
                f"{name} guided no step: none of its work falls in this run. Its window is {term.window.start:g} to "
                f"{term.window.end:g}. Widen start_percent and end_percent, or raise the denoise."
            )
            return f"{name}: not measured"
        columns = ([figure[:, record.terms.index(k)] for figure in record.figures] for record in records)
        seen = Figures(*map(torch.stack, zip(*columns, strict=True)))
        for skipped, why in ((seen.absent, term.energy.absent), (seen.broken, "the gradient was not finite")):
            if skipped.any():
                # A correction's updates are not recorded one by one.
                count = f"{int(skipped.sum())} of {skipped.numel()}" if guide.method.needs_gradient(term) else "some"
                self.warnings.append(f"{name}: {why} in {count} updates, which were skipped.")
        if not seen.gradient_norm.any() and not seen.absent.all():
            self.warnings.append(f"{name}: the gradient was zero in every step, so it changed nothing.")
        if not points:
            return f"{name}: not measured"
        first, final = points[0][1], points[-1][1]
        if term.weight > 0 and not term.helper and final > RISE * first + NOTHING:
            self.warnings.append(
                f"{name} rose during the run, so the picture ended further from what you asked for. "
                "Try another seed or prompt, another weight, or a window that reaches the end."
            )
        steps = {min(record.step, guide.schedule.steps - 1) for record in records}
        return f"{name}: {first:.3g} -> {final:.3g} in {len(steps)} steps"

    def _send(self) -> None:
        server, context = getattr(PromptServer, "instance", None), get_executing_context()
        if server is None or context is None or self.plan.guidance is None:
            return
        steps = self._run[0].schedule.steps if self._run else 0
        windows = [sorted(min(number, steps - 1) for number in each) for each in self._run[0].method.steps] if self._run else []
        chart: dict[str, Any] = {
            "node": context.node_id,
            "steps": steps,
            "lines": [
                {"name": name, "window": window[:1] + window[-1:], "points": list(points)}
                for name, window, points in zip(self._names, windows, self._points, strict=True)
            ],
            "warnings": list(self.warnings),
        }
        server.send_sync(EVENT, chart, server.client_id)
