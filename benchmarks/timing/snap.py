"""The CPU time and memory of Snap to Palette at 12 megapixels, on one core."""

import statistics
import time
import tracemalloc

import torch

from tools import pictures
from tools.inprocess import boot, call
from tools.layout import DEV

from ..studio import table

PALETTES = ("#0a1f44, #ff6b57, #fff4e6", "#1b1b1e, #5b2a86, #d7263d, #1b998b, #f4b942, #f7f7f2")
HEIGHT, WIDTH = 3000, 4000


def main() -> None:
    torch.set_num_threads(1)
    boot(DEV / "base")
    photo = pictures.sample("astronaut")
    # Edges take the time, and tiles of a small photograph hold more of them than any camera's picture.
    images = {
        "enlarged": pictures.as_tensor(photo, WIDTH, HEIGHT),
        "tiled": pictures.as_tensor(photo).repeat(1, 6, 8, 1)[:, :HEIGHT, :WIDTH].contiguous(),
    }
    rows = []
    for name, image in images.items():
        for colors in PALETTES:
            energy, seconds = call("FIGD_PaletteEnergy", colors=colors)[0], []
            for _ in range(3):
                start = time.process_time()
                call("FIGD_SnapPalette", image=image, energy=energy)
                seconds.append(time.process_time() - start)
            tracemalloc.start()
            call("FIGD_SnapPalette", image=image, energy=energy)
            rows.append([name, colors.count("#"), statistics.median(seconds), tracemalloc.get_traced_memory()[1] / image.nbytes])
            tracemalloc.stop()
    table(["Photograph", "Colours", "CPU, s", "Peak of NumPy's arrays, in pictures"], rows)


if __name__ == "__main__":
    main()
