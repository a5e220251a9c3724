"""Wall time of each node's first run on a small and a large picture, in this process and through the real server.

An energy reads its reference when it is first used, so its row includes measuring one small picture by it.
The samplers are in `speed` and `served`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from tools import pictures
from tools.inprocess import boot, call
from tools.server import Link, Server, node, prepare, serving

from ..studio import table
from .bench import BASE, CLIP, ENERGIES, IDENTITY, VGG, energy_inputs, install_weights, seconds

SIZES = (600, 450), (4032, 3024)
Call = Callable[..., tuple[Any, ...]]


class Job(NamedTuple):
    kind: str
    inputs: dict[str, Any]  # made before the clock starts
    measured: Any = None  # for an energy, the picture to measure by it

    def run(self, call: Call) -> Any:
        if self.measured is None:
            return call(f"FIGD_{self.kind}", **self.inputs)[0]
        return call("FIGD_Measure", image=self.measured, energy=call(f"FIGD_{self.kind}", **self.inputs)[0])[0]


def jobs(call: Call, photo: Any, other: Any, small: Any) -> list[Job]:
    """`other` is `photo`, a little moved and darker."""

    def load(name: str) -> Any:
        return call("FIGD_LoadNetwork", name=name)[0]

    model, _, vae = call("CheckpointLoaderSimple", ckpt_name="pocket.safetensors")[:3]
    palette = call("FIGD_PaletteEnergy")[0]
    sources = call("FIGD_FuseSources", image_a=photo, image_b=other, mode="blend")[2]
    joint = {"model": model, "vae": vae, "sources": sources}
    return [
        *(Job(f"{kind}Energy", energy_inputs(kind, photo, load), small) for kind in ENERGIES),
        Job("Measure", {"image": photo, "energy": palette}),
        Job("SnapPalette", {"image": photo, "energy": palette}),
        Job("ApplyGuidance", {"model": model, "vae": vae, "energy": palette}),
        Job("FuseSources", {"image_a": photo, "image_b": other, "mode": "exposure"}),
        Job("MergeEdit", {"original": photo, "edited": other}),
        Job("JointSourceFusion", joint | {"fidelity": 0.8}),  # not the default, which is in the cache
        Job("FusionDecode", {"samples": call("FIGD_JointSourceFusion", **joint)[1], "vae": vae, "sources": sources}),
    ]


def _served(server: Server, job: Job, keeping: list[Link]) -> float:
    """ComfyUI keeps only what its last graph made, so each graph asks for all of `keeping` too."""

    def queue(*links: Link) -> Callable[[], object]:
        prompt = server.prompt([node("PreviewAny", source=link)[0] for link in (*keeping, *links)])
        return lambda: server.wait(server.queue(prompt))

    queue()()
    return seconds(queue(job.run(node)), time.perf_counter)


def _photos(size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    photo = pictures.as_tensor(pictures.sample("astronaut"), *size)
    return photo, 0.8 * photo.roll((2, 3), (1, 2)), pictures.as_tensor(pictures.sample("astronaut"), 256)


def main() -> None:
    prepare(BASE)
    boot(BASE)
    install_weights(BASE)
    loaders = {f"LoadNetwork, {name}": Job("LoadNetwork", {"name": name}) for name in (VGG, CLIP, IDENTITY)}
    with serving(BASE) as server:
        rows = {
            label: [seconds(partial(job.run, call), time.perf_counter), _served(server, job, [node("EmptyImage")[0]]), "", ""]
            for label, job in loaders.items()
        }
        for size in SIZES:
            photos = _photos(size)
            remote = jobs(node, *map(server.upload, photos))
            keeping = [value for job in remote for value in (*job.inputs.values(), job.measured) if isinstance(value, Link)]
            for here, there in zip(jobs(call, *photos), remote, strict=True):
                times = seconds(partial(here.run, call), time.perf_counter), _served(server, there, keeping)
                rows.setdefault(here.kind, []).extend(times)
    ways = [f"{width} x {height}, {way}" for width, height in SIZES for way in ("node", "server")]
    table(["Seconds", *ways], [[label, *times] for label, times in rows.items()])


if __name__ == "__main__":
    main()
