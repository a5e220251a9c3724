"""The settings of FIGD Options, and their defaults."""

from typing import NamedTuple


class Options(NamedTuple):
    method: str = "figd"
    decoder: str = "auto"
    inner_steps: int = 1
    time_travel: int = 1
    travel_start: float = 0.3
    travel_end: float = 0.6
    draws: int = 3
