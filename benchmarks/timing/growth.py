"""The time that each energy adds, and how that grows with the picture and the batch, on SD 1.5's autoencoders with random weights.

The diffusion model is a small one, so that its own time does not drown the difference.
"""

from functools import partial

from tools.inprocess import boot, call

from ..studio import table
from .bench import BASE, ENERGIES, Shape, Stage, energy, install_weights, seconds

# After the first: four times its pixels, and four times its batch.
SHAPES = Shape(256, 256), Shape(512, 512), Shape(256, 256, 4)
# A descent, a correction and a nudge. The others work as one of these does.
GROWN = ("Style", "Palette", "Sketch")


def main() -> None:
    boot(BASE)
    install_weights(BASE)
    stage, rows = Stage("sd15", small=True), []
    stage.guided(SHAPES[0], partial(energy, "Palette"), steps=1)
    # A term's work is a budget for the run, so four steps show all of it.
    stock = {shape: seconds(partial(stage.stock, shape, steps=4)) for shape in SHAPES}

    def added(kind: str, shape: Shape, decoder: str = "tiny") -> float:
        energy(kind)  # reads its networks from disk
        options = call("FIGD_Options", decoder=decoder)[0]
        return seconds(partial(stage.guided, shape, partial(energy, kind), steps=4, options=options)) - stock[shape]

    for kind in ENERGIES:
        first = added(kind, SHAPES[0])
        grown = [added(kind, shape) / first if kind in GROWN else "" for shape in SHAPES[1:]]
        rows.append([kind, first, *grown, added(kind, SHAPES[0], "full") if kind in ("Style", "Palette") else ""])
    table(
        [
            "Energy",
            f"Seconds at {SHAPES[0]}",
            *(f"Times that at {shape}" for shape in SHAPES[1:]),
            "Seconds with no tiny decoder",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
