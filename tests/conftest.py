"""Every test runs against the real ComfyUI, which is booted here with a base directory of its own."""

import atexit
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tools.inprocess import boot  # noqa: E402
from tools.server import prepare, serving  # noqa: E402

BASE = Path(tempfile.mkdtemp(prefix="figd-tests-"))
atexit.register(shutil.rmtree, BASE, ignore_errors=True)
prepare(BASE)
boot(BASE)

import kit  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="module", autouse=True)
def only_the_pocket_models_tiny_decoder():
    """Whether one is installed changes how a model is guided, so no module may leave its own to the next."""
    yield
    for file in (BASE / "models" / "vae_approx").iterdir():
        if not file.name.startswith("taepocket"):
            file.unlink()


@pytest.fixture(scope="session")
def server():
    kit.install_networks()
    kit.install_documented_pack()
    with serving(BASE, "--preview-method", "latent2rgb") as running:
        yield running
