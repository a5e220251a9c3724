"""The cost of fusion: Fuse Sources against OpenCV's Mertens and through the server, and the model's patch. Linux only."""

import multiprocessing
import resource
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from tools import pictures
from tools.inprocess import boot, call, pack
from tools.layout import DATA, DEV
from tools.server import node, prepare, serving

from .fusion import FOLDERS, pairs
from .studio import table

WAYS = ("Mertens", *FOLDERS, "blend")
HEIGHTS = (208, 272, 400, 816, 1632, 4000)


def _work(way: str, frames: Sequence[Tensor], **masks: Tensor) -> Callable[[], object]:
    if way == "Mertens":
        return partial(cv2.createMergeMertens(1, 1, 1).process, [(255 * frame[0]).byte().numpy() for frame in frames])
    # Not through `call`, which builds the node's schema on every run.
    execute = pack("nodes.fusion").FuseSources.execute
    return torch.inference_mode()(partial(execute, image_a=frames[0], image_b=frames[1], mode=way, balance=0.5, **masks))


def _median(work: Callable[[], object], runs: int) -> float:
    # torch's threads spin for a while after their work, which would slow OpenCV's.
    time.sleep(0.1)
    return statistics.median(timeit.repeat(work, number=1, repeat=runs))


def _in_turns(works: Sequence[Callable[[], object]], runs: int) -> list[float]:
    """Median milliseconds. The works take turns, so that all meet the same machine and the same state of the allocator."""
    rounds = [[_median(work, runs) for work in works] for _ in range(3)]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def _milliseconds(ways: Sequence[str], frames: Sequence[Tensor]) -> list[float]:
    return _in_turns([_work(way, frames) for way in ways], min(31, 1 + 2**24 // frames[0].numel()))


def _frames(height: int) -> tuple[Tensor, Tensor]:
    """Both in colour, which is the slowest case."""
    photo = pictures.as_tensor(pictures.sample("coffee")).movedim(-1, 1)
    bright = F.interpolate(photo, (height, height * 3 // 2), mode="bilinear").movedim(1, -1).contiguous()
    return bright**3, bright


def _megapixels(height: int) -> str:
    return f"{1.5 * height**2 / 1e6:.2g}"


def _peak(way: str, height: int) -> str:
    work = _work(way, _frames(height))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work()
    return f"{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20:.2f}"


def memory() -> None:
    """Each cell is a process of its own, for its peak."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = [[_megapixels(h), *(pool.apply(_peak, (way, h)) for way in WAYS)] for h in HEIGHTS[-3:]]
    table(["Megapixels", *(f"{way}, GiB" for way in WAYS)], rows)


def sizes() -> None:
    rows = [[_megapixels(h), *(f"{ms:.1f}" for ms in _milliseconds(WAYS, _frames(h)))] for h in HEIGHTS]
    table(["Megapixels", *(f"{way}, ms" for way in WAYS)], rows)


def evaluation_pairs() -> None:
    rows: list[list[Any]] = []
    for mode in FOLDERS:
        for frames in pairs(mode):
            theirs, ours = _milliseconds(("Mertens", mode), frames)
            rows.append([mode, "{2} x {1}".format(*frames[0].shape), theirs, ours, ours / theirs])
    table(["Mode", "Size", "Mertens, ms", "Fuse Sources, ms", "Ratio"], rows)


def masked(height: int = 400) -> None:
    frames = _frames(height)
    part = (torch.arange(frames[0].shape[2]) < height).float().repeat(1, height, 1)
    cases = {"No mask": {}, "A mask": {"mask_a": part}, "A gap": {"mask_a": part, "mask_b": part}}
    rows = [[way, *_in_turns([_work(way, frames, **masks) for masks in cases.values()], 11)] for way in WAYS[1:]]
    table([f"{_megapixels(height)} megapixels", *(f"{case}, ms" for case in cases)], rows)


def patch(steps: int = 20) -> None:
    """A step's time varies by more than the patch adds, so that is timed around a network that returns at once."""
    model, clip, vae = call("CheckpointLoaderSimple", ckpt_name="pocket.safetensors")
    hollow, text = model.clone(), call("CLIPTextEncode", clip=clip, text="daisy")[0]
    hollow.set_model_unet_function_wrapper(lambda _, given: given["input"] / 2)
    rows = []
    for height in (208, 400):
        sources = call("FIGD_FuseSources", image_a=torch.cat(_frames(height)), mode="exposure")[2]
        patched, latent = call("FIGD_JointSourceFusion", model=hollow, vae=vae, sources=sources)
        sample = partial(call, "KSampler", positive=text, negative=text, latent_image=latent, steps=steps)
        [whole] = _in_turns([partial(sample, model=model)], 1)
        without, with_patch = _in_turns([partial(sample, model=hollow), partial(sample, model=patched)], 11)
        added = with_patch - without
        rows.append([_megapixels(height), whole / steps, added / steps, f"{added / whole:.2%}"])
    table(["Megapixels", "A step of the pocket model, ms", "The patch, ms", "Share"], rows)


def served() -> None:
    """From queueing to a saved 64 px corner, with the frames loaded already, beside ComfyUI's own Image Blend."""
    base, turns, rows = DEV / "fusion-speed", count(), []
    prepare(base)
    with serving(base) as server:

        def run(way: str, height: int) -> None:
            a, b = (node("LoadImage", image=f"{height}-{index}.png")[0] for index in range(2))
            # A new value each time, or ComfyUI would answer from its cache.
            share = 0.5 + 1e-4 * next(turns)
            if way == "Image Blend":
                image = node("ImageBlend", image1=a, image2=b, blend_factor=share)[0]
            else:
                image = node("FIGD_FuseSources", image_a=a, image_b=b, mode=way, balance=share)[0]
            server.run([node("ImageCrop", image=image, width=64, height=64)[0]])

        ways = ("Image Blend", *WAYS[1:])
        for height in HEIGHTS[2:]:
            for index, frame in enumerate(_frames(height)):
                pictures.as_image(frame).save(base / "input" / f"{height}-{index}.png", compress_level=1)
            rows.append([_megapixels(height), *(f"{ms:.0f}" for ms in _in_turns([partial(run, way, height) for way in ways], 1))])
    table(["Megapixels", *(f"{way}, served, ms" for way in ways)], rows)


def main() -> None:
    # A forked process would hang if torch's threads had started before.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    boot(DEV / "base")
    memory()
    torch.set_num_threads(threads)
    if (DATA / "fusion").exists():
        evaluation_pairs()
    sizes()
    masked()
    patch()
    served()


if __name__ == "__main__":
    main()
