"""Fuse Sources against OpenCV's Mertens on the same frames: time, and peak memory. Linux only."""

import multiprocessing
import resource
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import torch
import torch.nn.functional as F

from tools import pictures
from tools.inprocess import boot, call
from tools.layout import DEV

from .studio import table

MODES = ("Mertens", "infrared", "exposure", "medical", "focus", "blend")


def _cell(mode: str, height: int, threads: int, results: Any) -> None:
    torch.set_num_threads(threads)
    photo = pictures.as_tensor(pictures.sample("coffee")).movedim(-1, 1)
    bright = F.interpolate(photo, (height, height * 3 // 2), mode="bilinear").movedim(1, -1).contiguous()
    dark = bright**3
    work: Callable[[], object] = partial(call, "FIGD_FuseSources", image_a=dark, image_b=bright, mode=mode)
    if mode == "Mertens":
        work = partial(cv2.createMergeMertens(1, 1, 1).process, [(255 * x[0]).byte().numpy() for x in (dark, bright)])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = statistics.median(timeit.repeat(work, number=1, repeat=3 if height > 2000 else 15))
    results.put(f"{taken:.3f} s, {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20:.2f} GiB")


def main() -> None:
    # Each cell is a process of its own, for its peak memory. One would hang if torch's threads had started before the fork.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    boot(DEV / "base")
    context, rows = multiprocessing.get_context("fork"), []
    for height in (400, 816, 1632, 4000):
        rows.append([f"{height * height * 1.5 / 1e6:.2g}"])
        for mode in MODES:
            results = context.SimpleQueue()
            process = context.Process(target=_cell, args=(mode, height, threads, results))
            process.start()
            rows[-1].append(results.get())
            process.join()
    table(["Megapixels", *MODES], rows)


if __name__ == "__main__":
    main()
