"""What the fusion tests share."""

from contextlib import contextmanager

import comfy.model_management as management
import comfy.utils
import pytest
import torch

from tools import pictures
from tools.inprocess import call

PHOTO = pictures.as_tensor(pictures.sample("astronaut"), 128)
OTHER = pictures.as_tensor(pictures.sample("coffee"), 128)
COLUMNS = torch.arange(128).expand(1, 128, 128)
GAP = {"mask_a": (COLUMNS < 48).float(), "mask_b": (COLUMNS >= 80).float()}
# For pictures that are not of one scene.
AS_GIVEN = {"align": False, "deghost": False}


def fuse(a, b=None, mode="blend", **inputs):
    """The picture, the weights and the sources."""
    return call("FIGD_FuseSources", image_a=a, image_b=b, mode=mode, **inputs)[:3]


def report(a, b=None, mode="blend", **inputs):
    return call("FIGD_FuseSources", image_a=a, image_b=b, mode=mode, **inputs)[3]


def levels(image, truth):
    """The error at each pixel of the first picture, in 8-bit levels: (H, W)."""
    return 255 * (image - truth)[0].abs().mean(-1)


@contextmanager
def cancelled_at(share):
    """Presses Cancel when the progress bar reaches `share`, and expects the work to stop. Gives the bar's readings."""
    shares = []

    def watch(done, total, *args, **kwargs):
        shares.append(done / total)
        management.interrupt_current_processing(shares[-1] >= share)

    comfy.utils.set_progress_bar_global_hook(watch)
    try:
        with pytest.raises(management.InterruptProcessingException):
            yield shares
    finally:
        comfy.utils.set_progress_bar_global_hook(None)
        management.interrupt_current_processing(False)
