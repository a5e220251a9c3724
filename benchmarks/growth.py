"""The time that guidance adds as the picture and the batch grow, on SD 1.5's autoencoders with random weights.

python -m benchmarks.growth [ENERGY ...]
"""

import sys
from functools import partial

from tools.inprocess import boot

from .bench import BASE, Shape, Stage, energy, install_weights, seconds
from .studio import table

# After the first: four times its pixels, four times its batch, and a size that nothing was tuned to.
SHAPES = Shape(256, 256), Shape(512, 512), Shape(256, 256, 4), Shape(904, 600)


def main() -> None:
    boot(BASE)
    install_weights(BASE)
    stage, rows = Stage("sd15", small=True), []
    stage.guided(SHAPES[0], partial(energy, "Palette"), steps=1)
    # A term's work is a budget for the run, so four steps show all of it.
    stock = {shape: seconds(partial(stage.stock, shape, steps=4)) for shape in SHAPES}
    for kind in sys.argv[1:] or ("Style", "Palette", "Sketch"):
        energy(kind)  # reads its networks from disk
        added = [seconds(partial(stage.guided, shape, partial(energy, kind), steps=4)) - stock[shape] for shape in SHAPES]
        rows.append([kind, *(f"{time:.1f} s, {time / added[0]:.2f}x" for time in added)])
        print(rows[-1], flush=True)
    table(["Energy", *map(str, SHAPES)], rows)


if __name__ == "__main__":
    main()
