"""The time and memory of Fuse Sources and Merge Edit, beside OpenCV's Mertens, and Hugin with Enfuse. Linux only.

OMP_NUM_THREADS sets the threads of all of them.
"""

import logging
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from tools.inprocess import boot, call
from tools.layout import DEV

from ..studio import table
from . import scenes
from .truth import HAS_PEERS, ours, peer_commands, run_all

ROUNDS = 3


def _enlarged(frames: Tensor, height: int, width: int) -> Tensor:
    """With grain, which an enlargement lacks."""
    large = torch.empty(len(frames), height, width, 3)
    for frame, small in zip(large, frames, strict=True):
        frame.normal_(0, 0.004).add_(F.interpolate(small.movedim(-1, 0)[None], (height, width), mode="bicubic")[0].movedim(0, -1))
    return large.clamp_(0, 1)


def _stack(count: int) -> Tensor:
    return _enlarged(scenes.stack([scenes.scene("coffee", (384, 512))] * count, 0.035 / count), 1536, 2048)


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds of wall time, and of CPU time with that of child processes."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def _compare(title: str, works: Mapping[str, Callable[[], object]]) -> None:
    """Medians. The works take turns, so that all meet the same load on the machine."""
    rounds = [[_timed(work) for work in works.values()] for _ in range(ROUNDS)]
    medians = [map(statistics.median, zip(*times, strict=True)) for times in zip(*rounds, strict=True)]
    table([title, "Wall, s", "CPU, s"], [[name, *times] for name, times in zip(works, medians, strict=True)])


def stack() -> None:
    frames = _stack(7)
    with tempfile.TemporaryDirectory() as folder:
        peers = {"Hugin and Enfuse": partial(run_all, peer_commands(frames, "focus", Path(folder)))} if HAS_PEERS else {}
        _compare("Seven frames of 3 megapixels", {"`auto`": partial(ours, frames, "auto"), **peers})


def pair() -> None:
    whole = scenes.scene("coffee", (400, 600))
    still, shaken = (
        _enlarged(scenes.bracket([whole] * 3, poses)[::2], 4000, 6000) for poses in ([scenes.STILL] * 3, scenes.SHAKEN)
    )
    works: dict[str, Callable[[], object]] = {
        "OpenCV's Mertens, which does not align": partial(
            cv2.createMergeMertens(1, 1, 1).process, list((255 * still).byte().numpy())
        ),
        "`exposure`, from a tripod": partial(ours, still, "exposure"),
        "`exposure`, hand-held": partial(ours, shaken, "exposure"),
    }
    _compare(
        "A pair of 24 megapixels", works | {f"`{mode}`": partial(ours, still, mode) for mode in ("infrared", "medical", "blend")}
    )


def edit() -> None:
    whole = scenes.scene("coffee", (768, 1024))
    original = _enlarged(scenes.saved(scenes.view(whole)), 3000, 4000)
    edited = scenes.as_edited(scenes.with_thing(whole, 0.4), (880, 1184))
    _compare("12 megapixels", {"Merge Edit": partial(call, "FIGD_MergeEdit", original=original, edited=edited)})


def _peak(count: int) -> float:
    frames = _stack(count)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ours(frames, "focus")
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20


def memory() -> None:
    """Each row is a process of its own, for its peak."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        table(["Frames of 3 megapixels", "GiB beyond the inputs"], [[count, pool.apply(_peak, (count,))] for count in (7, 28)])


def main() -> None:
    # A forked process would hang if torch's threads had started before.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    boot(DEV / "base")
    logging.disable(logging.INFO)
    memory()
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    stack()
    edit()
    pair()


if __name__ == "__main__":
    main()
