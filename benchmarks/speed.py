"""Time and peak memory of everything that a user can call, beside the stock KSampler, on seeded weights of the real shapes.

python -m benchmarks.speed [GROUP ...]
"""

import argparse
import gc
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from tools import pictures, seeded
from tools.inprocess import boot, call
from tools.layout import DATA, DEV

from . import published

GPU = torch.cuda.is_available()
SIDES = {"sd15": 512 if GPU else 256, "sdxl": 1024, "flux": 1024, "pocket": 256}
OTHER_SIZES = {"sd15": [(256, 1), (256, 8), (512, 8), (768, 1)], "sdxl": [(2048, 1)], "pocket": [(256, 4), (512, 1), (832, 1)]}
GIB = 2**30
Row = dict[str, Any]


def seconds(work: Callable[[], object]) -> float:
    if GPU:
        torch.cuda.synchronize()
    started = time.perf_counter()
    work()
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def fresh_memory() -> None:
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak() -> float:
    return torch.cuda.max_memory_reserved() / GIB if GPU else 0.0


@cache
def network(name: str) -> Any:
    return call("FIGD_LoadNetwork", name=name)[0]


def energy(kind: str, earlier: Any = None) -> Any:
    photo, painting = pictures.as_tensor(pictures.sample("astronaut")), pictures.as_tensor(pictures.strokes())
    clip = partial(network, "clip-openai.safetensors")
    inputs: dict[str, Callable[[], dict[str, Any]]] = {
        "Keep": lambda: {"image": photo},
        "Style": lambda: {"network": network("vgg16.safetensors"), "image": painting},
        "Palette": dict,
        "Text": lambda: {"network": clip()},
        "Image": lambda: {"network": clip(), "image": photo},
        "Map": lambda: {"network": clip(), "image": photo},
        "Face": lambda: {"network": network("identity.onnx"), "detector": network("yunet_final.pth"), "image": photo},
        "Sketch": lambda: {"image": pictures.as_tensor(pictures.drawing())},
        "Restore": lambda: {"image": photo},
    }
    if kind == "Colourise":
        return call("FIGD_RestoreEnergy", image=photo, degradation="grayscale")[0]
    return call(f"FIGD_{kind}Energy", energy=earlier, **inputs[kind]())[0]


def stack(*kinds: str) -> Any:
    return energy(kinds[-1], stack(*kinds[:-1])) if kinds else None


class Bench:
    def __init__(self, family: str, repeats: int, rows: list[Row]) -> None:
        self.family, self.repeats, self.rows = family, repeats, rows
        if family == "pocket":
            # For a CPU: the time that guidance adds does not depend on the diffusion model.
            model, clip, self.vae = call("CheckpointLoaderSimple", ckpt_name="pocket.safetensors")
            self.seeded = seeded.Seeded(model, call("CLIPTextEncode", clip=clip, text="woman portrait")[0], 3.0)
        else:
            self.seeded, self.vae = seeded.diffusion_model(family, small=False), seeded.vae(family)
        self.stock: dict[tuple[int, int], tuple[float, float]] = {}  # seconds and peak memory, by side and batch

    def sample(self, side: int, batch: int, steps: int = 20, node: str = "FIGD_KSampler", **inputs: Any) -> Any:
        text = self.seeded.conditioning
        stock = {"model": self.seeded.model, "positive": text, "negative": text, "latent_image": self.seeded.latent(side, batch)}
        return call(node, steps=steps, cfg=self.seeded.cfg, sampler_name="euler_ancestral", scheduler="normal", **stock | inputs)

    def compare(
        self, name: str, side: int = 0, batch: int = 1, repeats: int = 0, make: Callable[[], Any] | None = None, **inputs: Any
    ) -> None:
        """Each guided run is a first run: it includes `make`, which gives a new energy."""
        side = side or SIDES[self.family]
        stock = partial(self.sample, side, batch, node="KSampler")
        added: list[float] = []  # by the report, which times guidance inside the run, and so does not drift with the machine

        def work(**changes: Any) -> None:
            outputs = self.sample(side, batch, **inputs | changes | ({"vae": self.vae, "energy": make()} if make else {}))
            added.append(float(outputs[1].split("added ")[1].split()[0]) if make else 0.0)

        if GPU or (side, batch) not in self.stock:
            # The process loads its kernels, and reads the models from disk.
            stock(steps=1)
            if GPU:
                work(steps=1)
            fresh_memory()
            self.stock[side, batch] = statistics.median(seconds(stock) for _ in range(self.repeats)), peak()
        base, base_peak = self.stock[side, batch]
        fresh_memory()
        first = statistics.median(seconds(work) for _ in range(repeats or self.repeats))
        self.record(
            name, side, batch, stock=base, first=first, ratio=first / base, added=added[-1], extra=peak() - base_peak, peak=peak()
        )

    def record(self, name: str, side: int, batch: int, **figures: float) -> None:
        self.rows.append(
            {"name": name, "model": self.family, "side": side, "batch": batch} | {k: round(v, 3) for k, v in figures.items()}
        )
        print(json.dumps(self.rows[-1]), flush=True)

    def alone(self, name: str, side: int, batch: int, work: Callable[[], object]) -> None:
        first = seconds(work)
        self.record(name, side, batch, first=first, repeat=statistics.median(seconds(work) for _ in range(max(1, self.repeats))))


def default(bench: Bench) -> None:
    bench.compare("Style", make=partial(energy, "Style"))


def colors(bench: Bench) -> None:
    for kind in ("Palette", "Keep"):
        bench.compare(kind, make=partial(energy, kind))


def energies(bench: Bench) -> None:
    face = ["Face"] if (DATA / "faces").exists() else []
    for kind in ("Text", "Image", "Map", "Sketch", "Restore", "Colourise", *face):
        bench.compare(kind, make=partial(energy, kind))
    stacks(bench)


def stacks(bench: Bench) -> None:
    kinds = ("Style", "Palette", "Sketch", "Face" if (DATA / "faces").exists() else "Text")
    bench.compare(" + ".join(kinds), make=partial(stack, *kinds))


def full(bench: Bench) -> None:
    """What a user gets who has no tiny decoder."""
    bench.compare("Style, no tiny decoder", make=partial(energy, "Style"), options=call("FIGD_Options", decoder="full")[0])


def methods(bench: Bench) -> None:
    clip, painting = network("clip-openai.safetensors"), pictures.as_tensor(pictures.strokes())
    everywhere = published.gram_energy(clip, painting, {"start_percent": 0.0, "end_percent": 1.0})
    bench.compare("figd_paper, 30 steps", make=lambda: everywhere, options=published.options("figd_paper"), steps=30, repeats=1)
    for method in ("mpgd", "freedom", "lgd_mc"):
        gram = partial(published.gram_energy, clip, painting)
        bench.compare(f"{method}, 100 steps", make=gram, options=published.options(method), steps=100, repeats=1)


def freedom_steps(bench: Bench) -> None:
    """For a CPU, where the whole run takes half an hour: its 100 guided and 60 plain steps, from two of each."""
    side = SIDES[bench.family]
    gram = published.gram_energy(
        network("clip-openai.safetensors"), pictures.as_tensor(pictures.strokes()), {"start_percent": 0, "end_percent": 1}
    )
    options = call("FIGD_Options", method="freedom", decoder="full")[0]
    guided = partial(bench.sample, side, 1, vae=bench.vae, energy=gram, options=options)
    # The difference of two runs leaves out what is done once.
    each = (seconds(partial(guided, steps=3)) - min(seconds(partial(guided, steps=1)) for _ in range(2))) / 2
    plain = seconds(partial(bench.sample, side, 1, 2, "KSampler")) / 2
    bench.record(
        "freedom, 100 steps, summed", side, 1, stock=20 * plain, first=100 * each + 60 * plain, ratio=5 * each / plain + 3
    )


def sizes(bench: Bench) -> None:
    for side, batch in OTHER_SIZES.get(bench.family, ()):
        bench.compare("Style", side, batch, repeats=min(bench.repeats, 2), make=partial(energy, "Style"))


def others(bench: Bench) -> None:
    side = SIDES[bench.family]
    frames = torch.cat([pictures.as_tensor(pictures.sample(name), side) for name in ("coffee", "chelsea")])
    sources = call("FIGD_FuseSources", image_a=frames, mode="blend")[2]
    joint = partial(call, "FIGD_JointSourceFusion", model=bench.seeded.model, vae=bench.vae, sources=sources)
    model, latent = joint()
    bench.compare(
        "Sampling with Joint Source Fusion", node="KSampler", model=model, latent_image=latent, repeats=max(6, bench.repeats)
    )
    bench.alone("Joint Source Fusion node", side, 1, joint)
    bench.alone("Fusion Decode", side, 1, partial(call, "FIGD_FusionDecode", samples=latent, vae=bench.vae, sources=sources))
    bench.alone("Measure, Style", side, 8, partial(call, "FIGD_Measure", image=frames.repeat(4, 1, 1, 1), energy=energy("Style")))
    bench.alone("Load CLIP ViT-B/16", 0, 1, partial(call, "FIGD_LoadNetwork", name="clip-openai.safetensors"))


def leaks(bench: Bench) -> None:
    """Twenty runs, each with a new energy, whose reference is encoded anew."""
    held = []
    for _ in range(20):
        bench.sample(SIDES[bench.family], 1, steps=6, vae=bench.vae, energy=energy("Style"))
        held.append(torch.cuda.memory_reserved() / GIB if GPU else 0.0)
    bench.record("Twenty runs", SIDES[bench.family], 1, early=max(held[:5]), late=max(held[-5:]))


GROUPS = {
    group.__name__: group for group in (default, colors, energies, stacks, full, methods, freedom_steps, sizes, others, leaks)
}
ON_GPU = ["sd15:default,colors,energies,full,methods,sizes,others,leaks", "sdxl:default,stacks,full,sizes", "flux:default"]
ON_CPU = ["sd15:default,colors,full,freedom_steps", "pocket:default,energies,sizes,others"]


def install_weights(base: Path) -> None:
    folder = base / "models" / "figd"
    if not (folder / "identity.onnx").exists():
        seeded.install_tiny_decoders(base)
        seeded.install_clip(folder / "clip-openai.safetensors")
        seeded.install_identity(folder / "identity.onnx")
    if not (folder / "vgg16.safetensors").exists():
        seeded.install_vgg(folder / "vgg16.safetensors")
    if (DATA / "faces").exists():
        shutil.copyfile(DATA / "faces" / "yunet_final.pth", folder / "yunet_final.pth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=ON_GPU if GPU else ON_CPU, help=f"MODEL:GROUP,GROUP with groups from {list(GROUPS)}"
    )
    parser.add_argument("--repeats", type=int, default=3 if GPU else 1)
    parser.add_argument("--cap", type=float, help="let the process use only this many GiB of the GPU, as on a smaller card")
    parser.add_argument(
        "--base", type=Path, default=Path(tempfile.gettempdir()) / "figd-seeded", help="where the seeded weights are kept"
    )
    parser.add_argument("--out", type=Path, default=DEV / "results" / "speed.json")
    arguments = parser.parse_args()
    flags = []
    if arguments.cap:
        free, total = torch.cuda.mem_get_info()
        # The allocator enforces the cap; the reserve tells ComfyUI of it.
        torch.cuda.set_per_process_memory_fraction(arguments.cap * GIB / total)
        flags = ["--reserve-vram", str(free / GIB - arguments.cap + 0.6)]
    boot(arguments.base, *flags)
    install_weights(arguments.base)
    rows: list[Row] = []
    for job in arguments.jobs:
        family, groups = job.split(":")
        bench = Bench(family, arguments.repeats, rows)
        for group in groups.split(","):
            GROUPS[group](bench)
            arguments.out.parent.mkdir(parents=True, exist_ok=True)
            hardware = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU cores"
            arguments.out.write_text(
                json.dumps({"hardware": hardware, "torch": torch.__version__, "cap": arguments.cap, "rows": rows}, indent=1)
            )
        sys.modules["comfy.model_management"].unload_all_models()


if __name__ == "__main__":
    main()
