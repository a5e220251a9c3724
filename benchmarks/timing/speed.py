"""First runs beside the stock KSampler and the published methods, on random weights of the real shapes.

python -m benchmarks.timing.speed [MODEL:GROUP,GROUP ...]
"""

import argparse
import gc
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tools import pictures
from tools.inprocess import boot, call

from .. import published
from ..studio import table
from .bench import BASE, CLIP, ENERGIES, GIB, GPU, Shape, Stage, capped, energy, install_weights, network, seconds

SIDES = {"sd15": 512 if GPU else 256, "sdxl": 1024, "flux": 1024}


class Cost(NamedTuple):
    seconds: float
    busy: float = 0.0  # the seconds that the GPU's kernels took. A fast card spends the rest waiting for their launch
    peak: float = 0.0  # GiB of the GPU


def _busy(work: Callable[[], object]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(work)
    events = profile.profiler.kineto_results.events()
    return sum(event.duration_ns() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA) / 1e9


def _measured(work: Callable[[], object], repeats: int) -> Cost:
    """The time is the median."""
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    time = statistics.median(seconds(work) for _ in range(repeats))
    return Cost(time, _busy(work), torch.cuda.max_memory_reserved() / GIB) if GPU else Cost(time)


class Race:
    """Prints a row for each run, beside 20 stock steps."""

    def __init__(self, stage: Stage, side: int, repeats: int) -> None:
        self.stage, self.shape, self.repeats = stage, Shape(side, side), repeats
        # The process loads its kernels, and checks the tiny autoencoder against the VAE.
        stage.guided(self.shape, partial(energy, "Palette"), steps=1)
        self.stock = _measured(partial(stage.stock, self.shape), repeats)
        print(f"| {stage.family}, {self.shape} | Seconds | Of stock | GPU busy | Of stock | Peak GiB |\n{'|---' * 6}|")
        self.row("Stock KSampler", self.stock)

    def row(self, name: str, cost: Cost) -> None:
        on_gpu = f"{cost.busy:.2f} | {cost.busy / self.stock.busy:.2f} | {cost.peak:.2f}" if GPU else "| |"
        print(f"| {name} | {cost.seconds:.2f} | {cost.seconds / self.stock.seconds:.2f} | {on_gpu} |", flush=True)

    def guided(self, name: str, make: Callable[[], Any], repeats: int = 0, **inputs: Any) -> None:
        make()  # reads its networks from disk, which the stock run does not count for its model either
        self.row(name, _measured(partial(self.stage.guided, self.shape, make, **inputs), repeats or self.repeats))


def one_energy(kind: str, decoder: str, race: Race) -> None:
    label = kind if decoder == "tiny" else f"{kind}, no tiny decoder"
    race.guided(label, partial(energy, kind), options=call("FIGD_Options", decoder=decoder)[0])


def stack(race: Race) -> None:
    race.guided("Style, Palette and Sketch", partial(energy, "Style", "Palette", "Sketch"))


def few_steps(race: Race) -> None:
    """Beside the stock run's 20 steps, as all rows are."""
    race.row("Stock KSampler, 4 steps", _measured(partial(race.stage.stock, race.shape, steps=4), race.repeats))
    for kind in ("Style", "Palette", "Sketch"):
        race.guided(f"{kind}, 4 steps", partial(energy, kind), steps=4)


def stock(race: Race) -> None:
    """Again, to show how far the machine has drifted."""
    race.row("Stock KSampler", _measured(partial(race.stage.stock, race.shape), race.repeats))


def _as_published(method: str, race: Race) -> None:
    gram = partial(published.gram_energy, network(CLIP), pictures.as_tensor(pictures.strokes()))
    race.guided(f"{method} as published", gram, repeats=1, options=published.options(method), steps=100)


GROUPS: dict[str, Callable[[Race], None]] = {
    **{kind: partial(one_energy, kind, "tiny") for kind in ENERGIES},
    **{f"{kind}_full": partial(one_energy, kind, "full") for kind in ENERGIES},
    **{group.__name__: group for group in (stack, few_steps, stock)},
    **{method: partial(_as_published, method) for method in ("freedom", "mpgd", "lgd_mc")},
}
# With no tiny decoder: a descent, a painter and a nudge. The others work as one of these does.
USUAL = ",".join([*ENERGIES, "Style_full", "Palette_full", "Sketch_full"])
ON_CPU = [f"sd15:{USUAL},stock"]
ON_GPU = [f"sd15:{USUAL},stack,few_steps,mpgd,freedom", f"sdxl:{USUAL},stack,few_steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=ON_GPU if GPU else ON_CPU, help=f"the groups are {', '.join(GROUPS)}")
    parser.add_argument("--side", type=int, help="in pixels")
    parser.add_argument("--repeats", type=int, default=3 if GPU else 1)
    parser.add_argument("--cap", type=float, help="let the process use only this many GiB of the GPU, as on a smaller card")
    parser.add_argument("--base", type=Path, default=BASE, help="where the random weights are kept")
    arguments = parser.parse_args()
    boot(arguments.base, *capped(arguments.cap))
    install_weights(arguments.base)
    table(
        ["Device", "torch"], [[torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} threads", torch.__version__]]
    )
    for job in arguments.jobs:
        family, groups = job.split(":")
        race = Race(Stage(family), arguments.side or SIDES[family], arguments.repeats)
        for group in groups.split(","):
            GROUPS[group](race)
        sys.modules["comfy.model_management"].unload_all_models()
        del race
        print()


if __name__ == "__main__":
    main()
