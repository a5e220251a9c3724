"""How far a long job has come. Whoever is told may stop the job by raising."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

STEPS = 1000
PULSE = 0.25  # seconds


@dataclass
class _Bar:
    show: Callable[[int, int], None]
    done: int = 0
    shown_at: float = 0.0

    def move(self, done: int) -> None:
        self.done, self.shown_at = done, time.monotonic()
        self.show(done, STEPS)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def reporting(show: Callable[[int, int], None]) -> Iterator[None]:
    """Tells `show` the steps done and their total, for the work inside."""
    token = _bar.set(_Bar(show))
    try:
        yield
    finally:
        _bar.reset(token)


def pulse() -> None:
    """Repeats the last report now and then. One step on a large picture takes seconds, and must be stoppable within."""
    if (bar := _bar.get()) and time.monotonic() - bar.shown_at > PULSE:
        bar.move(bar.done)


class Progress(NamedTuple):
    """The stretch of the bar that a part of the job fills."""

    start: float = 0.0
    end: float = 1.0

    def part(self, start: float, end: float) -> "Progress":
        length = self.end - self.start
        return Progress(self.start + start * length, self.start + end * length)

    def at(self, share: float) -> None:
        if bar := _bar.get():
            bar.move(round(STEPS * self.part(share, 1).start))

    def over(self, items: Iterable[Item], count: int) -> Iterator[Item]:
        """`items`, with a report after each is made and after each is used."""
        for index, item in enumerate(items):
            self.at((index + 0.5) / count)
            yield item
            self.at((index + 1) / count)
