"""How much of its picture a run redraws, and handing that on from one sampler of a split run to the next."""

import bisect
import hashlib
from collections import OrderedDict
from typing import Any

from torch import Tensor

from ...samplers.history import History

MOST_REMEMBERED = 32  # unfinished latents. ComfyUI may keep the first sampler's in its cache, and run the second much later
PERCENTS = 1000

_handed_on: OrderedDict[bytes, History] = OrderedDict()


def denoise_of(sigmas: Tensor, model_sampling: Any) -> float:
    """The KSampler's `denoise` for `sigmas`, which a sampler is never told.

    ComfyUI's nodes cut a partial schedule out of a whole one, and a slice of a tensor still knows its place in the whole. That
    holds however a scheduler bends or shifts its sigmas. For a schedule that is no slice, the model's own percent stands in.
    """
    if skipped := int(sigmas.storage_offset()):
        return 1 - skipped / (sigmas.untyped_storage().nbytes() // sigmas.element_size() - 1)
    noisiest = float(sigmas.max())
    return bisect.bisect(range(1, PERCENTS), noisiest, key=lambda n: model_sampling.percent_to_sigma(1 - n / PERCENTS)) / PERCENTS


def _fingerprint(latent: Tensor) -> bytes:
    """A LATENT loses its other entries on the way to a sampler, so it is known by its values."""
    return hashlib.sha256(latent.cpu().half().numpy().tobytes()).digest()


def hand_on(unfinished: Tensor, history: History) -> None:
    start = None if history.start is None else history.start.cpu()
    key = _fingerprint(unfinished)
    _handed_on[key] = History(start, history.denoise, {row: each.cpu() for row, each in history.first_predictions.items()})
    _handed_on.move_to_end(key)
    if len(_handed_on) > MOST_REMEMBERED:
        _handed_on.popitem(last=False)


def history_of(unfinished: Tensor) -> History:
    """That of the guided sampler which made this latent. After any other sampler, the run counts as one from noise."""
    known = _handed_on.get(_fingerprint(unfinished), History())
    return History(known.start, known.denoise, dict(known.first_predictions))
