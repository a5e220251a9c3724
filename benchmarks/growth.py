"""Time and memory at the usual size of each input, and at ten times that. Memory is all that torch allocates on a CPU."""

import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import profile

from tools import pictures

from . import styles
from .studio import Studio, main, table


def tenfold(studio: Studio) -> None:
    photo, network = pictures.as_tensor(pictures.sample("coffee"), 256), studio.network(studio.arguments.network)

    def measured(kind: str, terms: int = 1, **inputs: object) -> None:
        studio.call("FIGD_Measure", image=photo, energy=studio.call(f"FIGD_{kind}Energy", **inputs)[0] * terms)

    def reference(megapixels: int) -> torch.Tensor:
        return torch.rand(1, *[round(1000 * megapixels**0.5)] * 2, 3)

    jobs: dict[str, tuple[int, Callable[[int], Callable[[], object]]]] = {
        "Megapixels of a style reference": (2, lambda n: partial(measured, "Style", network=network, image=reference(n))),
        "Style references": (4, lambda n: partial(measured, "Style", network=network, image=photo.repeat(n, 1, 1, 1))),
        "Palette terms": (3, lambda n: partial(measured, "Palette", terms=n)),
        "Colours": (6, lambda n: partial(measured, "Palette", colors=" ".join(f"#{i:06x}" for i in range(n)))),
        "Exposure sources": (
            3,
            lambda n: partial(studio.call, "FIGD_FuseSources", image_a=photo.repeat(n, 1, 1, 1), mode="exposure"),
        ),
    }
    rows = []
    for name, (usual, make) in jobs.items():
        figures = []
        for work in (make(usual), make(10 * usual)):
            seconds = min(timeit.repeat(work, number=1, repeat=3))
            with profile(profile_memory=True) as recorded:
                work()
            figures.append((seconds, sum(max(event.self_cpu_memory_usage, 0) for event in recorded.events())))
        rows.append([name, f"{usual} to {10 * usual}", *(f"{large / small:.1f}x" for small, large in zip(*figures, strict=True))])
    table(["Input", "From, to", "Time", "Memory"], rows)


if __name__ == "__main__":
    main(__doc__, {"tenfold": tenfold}, network=styles.OPTIONS["network"])
