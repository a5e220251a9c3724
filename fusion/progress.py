"""How far a long job has come. Whoever is told may stop the job by raising."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

STEPS = 1000


class Progress(NamedTuple):
    """The stretch of the bar from `start` to `end`. `show` takes the steps done, and their total."""

    show: Callable[[int, int], None] = lambda done, total: None
    start: float = 0.0
    end: float = 1.0

    def part(self, start: float, end: float) -> "Progress":
        length = self.end - self.start
        return Progress(self.show, self.start + start * length, self.start + end * length)

    def at(self, share: float) -> None:
        self.show(round(STEPS * self.part(share, 1).start), STEPS)

    def over(self, items: Iterable[Item], count: int) -> Iterator[Item]:
        """`items`, with a report after each is made and after each is used."""
        for index, item in enumerate(items):
            self.at((index + 0.5) / count)
            yield item
            self.at((index + 1) / count)
