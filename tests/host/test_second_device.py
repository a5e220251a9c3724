"""The GPU's path on a device that obeys its rules: half precision, offloading, eviction and waits."""

import subprocess
import sys
from functools import cache

import pytest
import torch

import kit
import on_card

JOBS = {name: cache(job) for name, job in on_card.jobs().items()}


@cache
def results_with(flags):
    file = kit.BASE / f"card {flags}.pt"
    subprocess.run([sys.executable, on_card.__file__, file, *flags.split()], check=True)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("flags", ["float16", "bfloat16 --novram"])
def test_it_does_there_what_it_does_on_the_cpu(flags, name):
    (change, report), (expected, _) = results_with(flags)[name], JOBS[name]()
    assert "not finite" not in report
    assert kit.cosine(change, expected) > 0.8
    assert change.norm().item() == pytest.approx(expected.norm().item(), rel=0.2)


def test_a_step_waits_only_for_its_sigma_its_figures_and_its_painter():
    """The first two are copied in the background on CUDA. A descent's updates wait for nothing."""
    added = {kind: counts.tolist() for kind, counts in results_with("float16")["waits"].items()}
    assert max(added["Text"]) <= 3
    # The first repaint also samples the reference, once for each layer of each draw.
    assert sorted(added["Style"])[-2] <= 5 and max(added["Style"]) <= 6 + 4 * 4
    assert sorted(added["Palette"])[-2] <= 1 and max(added["Palette"]) <= 5
    assert added["Palette"][-1] == 0
