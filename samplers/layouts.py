"""Keeping a reference that says what lies where off a picture that it does not describe, such as one tile of a larger one."""

import torch

from ..energies.energy import Canvas, Loss, View

# Halves and quarters of the picture's side.
DISPLACEMENTS = ((2, 0), (0, 2), (1, 1), (2, 2), (3, 1))
# A picture that has the layout scores far lower than its displaced copies; a tile scores about the same.
LEAST_MATCH = 0.8


def lacks_layout(loss: Loss, canvas: Canvas) -> bool:
    """Whether the run starts from a picture that is not laid out as `loss` wants it."""
    if canvas.start is None:
        return False
    start, (height, width) = canvas.start().image, canvas.size
    displaced = [loss(View(start.roll((down * height // 4, across * width // 4), (2, 3)))) for down, across in DISPLACEMENTS]
    return bool(loss(View(start)) > LEAST_MATCH * torch.cat(displaced).mean())
