"""pure/ needs no ComfyUI. The other folders run against the real one: host/ in this process, e2e/ as a server, gpu/ on CUDA."""

import sys
from pathlib import Path

import pytest
from hypothesis import settings

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tools.inprocess import import_pack  # noqa: E402
from tools.server import serving  # noqa: E402

import_pack()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    import kit

    kit.install_networks()
    kit.install_documented_pack()
    with serving(kit.BASE, "--preview-method", "latent2rgb") as running:
        yield running
