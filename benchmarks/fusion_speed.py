"""Fuse Sources, through its node, against OpenCV's Mertens on the same frames: time, and peak memory. Linux only."""

import multiprocessing
import resource
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from tools import pictures
from tools.inprocess import boot, pack
from tools.layout import DATA, DEV

from .fusion import FOLDERS, pairs
from .studio import table

WAYS = ("Mertens", *FOLDERS, "blend")
HEIGHTS = (208, 400, 816, 1632, 4000)


def _work(way: str, frames: Sequence[Tensor]) -> Callable[[], object]:
    if way == "Mertens":
        return partial(cv2.createMergeMertens(1, 1, 1).process, [(255 * frame[0]).byte().numpy() for frame in frames])
    # Not through `call`, which builds the node's schema on every run.
    node = pack("nodes.fusion").FuseSources
    return torch.inference_mode()(partial(node.execute, image_a=frames[0], image_b=frames[1], mode=way, balance=0.5))


def _median(work: Callable[[], object], runs: int) -> float:
    # torch's threads spin for a while after their work, which would slow OpenCV's.
    time.sleep(0.1)
    return statistics.median(timeit.repeat(work, number=1, repeat=runs))


def _milliseconds(ways: Sequence[str], frames: Sequence[Tensor]) -> list[float]:
    """Medians. The ways take turns, so that all meet the same machine and the same state of the allocator."""
    works, runs = [_work(way, frames) for way in ways], min(31, 1 + 2**24 // frames[0].numel())
    rounds = [[_median(work, runs) for work in works] for _ in range(3)]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def _frames(height: int) -> tuple[Tensor, Tensor]:
    """Both in colour, which is the slowest case."""
    photo = pictures.as_tensor(pictures.sample("coffee")).movedim(-1, 1)
    bright = F.interpolate(photo, (height, height * 3 // 2), mode="bilinear").movedim(1, -1).contiguous()
    return bright**3, bright


def _peak(way: str, height: int) -> str:
    work = _work(way, _frames(height))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work()
    return f"{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20:.2f}"


def memory() -> None:
    """Each cell is a process of its own, for its peak."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = [[f"{1.5 * h**2 / 1e6:.2g}", *(pool.apply(_peak, (way, h)) for way in WAYS)] for h in HEIGHTS[2:]]
    table(["Megapixels", *(f"{way}, GiB" for way in WAYS)], rows)


def sizes() -> None:
    rows = [[f"{1.5 * h**2 / 1e6:.2g}", *(f"{ms:.1f}" for ms in _milliseconds(WAYS, _frames(h)))] for h in HEIGHTS]
    table(["Megapixels", *(f"{way}, ms" for way in WAYS)], rows)


def evaluation_pairs() -> None:
    rows: list[list[Any]] = []
    for mode in FOLDERS:
        for frames in pairs(mode):
            theirs, ours = _milliseconds(("Mertens", mode), frames)
            rows.append([mode, "{2} x {1}".format(*frames[0].shape), theirs, ours, ours / theirs])
    table(["Mode", "Size", "Mertens, ms", "Fuse Sources, ms", "Ratio"], rows)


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


if __name__ == "__main__":
    main()
