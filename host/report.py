"""Telling the user what guidance did: as text, in the log, and step by step to the browser's chart."""

import logging
import math
import time
from collections import Counter
from typing import Any

import torch
from comfy_execution.utils import get_executing_context
from server import PromptServer
from torch import Tensor

from ..energies.objective import Reading
from ..samplers.guide import Guide, Probe
from .plan import Plan

EVENT = "figd.chart"


def _figure(values: Tensor) -> float | None:
    mean = values.nanmean().item()
    return mean if math.isfinite(mean) else None


class Stopwatch:
    """Adds up the time of a probe's calls. On a GPU it leaves marks in the queue, and reads them only at the end."""

    def __init__(self) -> None:
        self.on_host = 0.0
        self._spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    def timed(self, probe: Probe) -> Probe:
        def read(latent: Tensor, jitter: Tensor, active: tuple[int, ...]) -> Reading:
            if not latent.is_cuda:
                started = time.perf_counter()
                reading = probe(latent, jitter, active)
                self.on_host += time.perf_counter() - started
                return reading
            stream = torch.cuda.current_stream(latent.device)
            start = stream.record_event(torch.cuda.Event(enable_timing=True))
            reading = probe(latent, jitter, active)
            self._spans.append((start, stream.record_event(torch.cuda.Event(enable_timing=True))))
            return reading

        return read

    def seconds(self) -> float:
        if self._spans:
            self._spans[-1][1].synchronize()
        return self.on_host + sum(start.elapsed_time(stop) for start, stop in self._spans) / 1000


class Reporter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.warnings = list(plan.guidance.notes) if plan.guidance else []
        self.stopwatch = Stopwatch()
        self._guide: Guide | None = None
        self._read = 0
        self._points: list[list[tuple[int, float]]] = []
        self._names: list[str] = []

    def begin(self, guide: Guide, seconds: float) -> None:
        self._guide, self.stopwatch.on_host = guide, seconds
        self._points = [[] for _ in guide.terms]
        names = [term.name for term in guide.terms]
        counts = Counter(names)
        self._names = [f"{name} {names[: k + 1].count(name)}" if counts[name] > 1 else name for k, name in enumerate(names)]
        self._send()

    def update(self, wait: bool = False) -> None:
        """Charts the steps whose figures have arrived from the GPU."""
        records, before = self._guide.records if self._guide else [], self._read
        while self._read < len(records) and (wait or records[self._read].values.ready):
            record = records[self._read]
            for k, energies in zip(record.terms, record.values.tensor()[0].T, strict=True):
                if (energy := _figure(energies)) is not None:
                    self._points[k].append((record.step, energy))
            self._read += 1
        if self._read > before:
            self._send()

    def finish(self, final: Tensor | None = None) -> None:
        """`final` (B, K) holds the energies of the finished pictures."""
        self.update(wait=True)
        text = "\n".join([*self._summary(final), *(f"Warning: {warning}" for warning in self.warnings)])
        logging.log(logging.WARNING if self.warnings else logging.INFO, text)
        self._send()
        if self.plan.on_report:
            self.plan.on_report(text)

    def _summary(self, final: Tensor | None) -> list[str]:
        guide, guidance = self._guide, self.plan.guidance
        if guide is None or guidance is None or guidance.decoding is None:
            return ["FIGD: no step was guided." if guidance else "FIGD: sampling with fused sources."]
        lines = [self._line(guide, k, None if final is None else _figure(final[:, k])) for k in range(len(guide.terms))]
        steps = len({record.step for record in guide.records})
        return [
            f"FIGD: guided {steps} of {guide.schedule.steps} steps with '{guide.rule.method}'; the energies added {self.stopwatch.seconds():.2f} s.",
            *lines,
            f"Decoder: {guidance.decoding.label}. {guidance.decoding.advice}".strip(),
        ]

    def _line(self, guide: Guide, k: int, final: float | None) -> str:
        term, name, points = guide.terms[k], self._names[k], self._points[k]
        seen = [record.values.tensor()[..., record.terms.index(k)] for record in guide.records if k in record.terms]
        if not seen:
            self.warnings.append(
                f"{name} guided no step: none that is denoised afterwards lies between {term.start:g} and {term.end:g}. "
                "Widen start_percent and end_percent, or raise the steps or the denoise."
            )
            return f"{name}: not measured"
        energies, norms, passed = torch.stack(seen, 1)
        absent = energies.isnan() & (norms == 0)
        broken = ~(energies + norms + passed).isfinite() & ~absent
        for skipped, why in ((absent, term.absent), (broken, "the gradient was not finite")):
            if skipped.any():
                self.warnings.append(f"{name}: {why} in {int(skipped.sum())} of {skipped.numel()} updates, which were skipped.")
        if not norms.any() and not absent.all():
            self.warnings.append(f"{name}: the gradient was zero in every step, so it changed nothing.")
        if not points:
            return f"{name}: not measured"
        after = points[-1][1] if final is None else final
        return f"{name}: {points[0][1]:.3g} -> {after:.3g} in {len({step for step, _ in points})} steps"

    def _send(self) -> None:
        server, context = getattr(PromptServer, "instance", None), get_executing_context()
        if server is None or context is None or self.plan.guidance is None:
            return
        windows = self._guide.windows if self._guide else []
        chart: dict[str, Any] = {
            "node": context.node_id,
            "steps": self._guide.schedule.steps if self._guide else 0,
            "lines": [
                {"name": name, "window": window[:1] + window[-1:], "points": list(points)}
                for name, window, points in zip(self._names, windows, self._points, strict=True)
            ],
            "warnings": list(self.warnings),
        }
        server.send_sync(EVENT, chart, server.client_id)
