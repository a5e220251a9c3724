"""Time and memory as inputs grow. Memory is all that torch allocates on a CPU."""

import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import profile

from tools import pictures
from tools.layout import DATA

from . import comparison
from .studio import Studio, main, table

IGNORING = ("Style", "Image", "Palette", "Sketch", "Face")


def tenfold(studio: Studio) -> None:
    """At the usual size of each input, and at ten times that."""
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


def large_reference(studio: Studio) -> None:
    """Seconds to make each energy from a photo and to measure one picture by it. The 512 px column is the networks' part."""
    small = pictures.as_tensor(pictures.sample("astronaut"))
    photo = pictures.as_tensor(pictures.sample("coffee").resize((6000, 4000)))
    photo[:, 1000:1512, 4000:4512] = small  # the face is about 100 px wide
    ignore = (torch.arange(6000) < 1500).float().expand(1, 4000, -1).contiguous()
    networks = {"Style": studio.arguments.network, "Image": "dinov2-small", "Map": "dinov2-small"}
    nodes: dict[str, dict[str, object]] = {kind: {"network": studio.network(name)} for kind, name in networks.items()}
    nodes |= {kind: {} for kind in ("Palette", "Sketch", "Restore", "Keep")}
    if (DATA / "faces").exists():
        nodes["Face"] = {"network": studio.network("MobileFaceNet.onnx"), "detector": studio.network("yunet_final.pth")}

    def seconds(kind: str, **inputs: object) -> str:
        def work() -> None:
            studio.call("FIGD_Measure", image=small, energy=studio.call(f"FIGD_{kind}Energy", **nodes[kind], **inputs)[0])

        wall, cpu = (
            min(timeit.repeat(work, timer=clock, number=1, repeat=2)) for clock in (time.perf_counter, time.process_time)
        )
        return f"{wall:.1f} (CPU {cpu:.1f})"

    rows = [
        [
            kind,
            seconds(kind, image=small),
            seconds(kind, image=photo),
            seconds(kind, image=photo, ignore=ignore) if kind in IGNORING else "",
        ]
        for kind in nodes
    ]
    table(["Energy", "512 px", "24 MP", "24 MP with ignore"], rows)


if __name__ == "__main__":
    main(__doc__, {"tenfold": tenfold, "large_reference": large_reference}, network=comparison.OPTIONS["network"])
