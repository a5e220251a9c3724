"""Importing this boots the real ComfyUI, with a base directory of its own."""

import atexit
import shutil
import tempfile
from pathlib import Path

import pytest

from tools.inprocess import boot
from tools.server import prepare

BASE = Path(tempfile.mkdtemp(prefix="figd-tests-"))
atexit.register(shutil.rmtree, BASE, ignore_errors=True)
prepare(BASE)
boot(BASE)


@pytest.fixture(scope="module", autouse=True)
def only_the_pocket_models_tiny_decoder():
    """Whether one is installed changes how a model is guided, so no module may leave its own to the next."""
    yield
    for file in (BASE / "models" / "vae_approx").iterdir():
        if not file.name.startswith("taepocket"):
            file.unlink()
