"""The pack as users install it, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from benchmarks.judges.style import texture_ratio
from tools import pictures
from tools.layout import PUBLISHED, ROOT
from tools.server import node, prepare, serving
from tools.workflows import examples


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What a user gets, outside the checkout, under a name that is no Python identifier."""
    folder = tmp_path_factory.mktemp("source") / "My FIGD-pack.v2"
    folder.mkdir()
    for name in (*PUBLISHED, "pyproject.toml", "README.md", "LICENSE"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copyfile)(ROOT / name, folder / name)
    return folder


def pip_install(what, folder):
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, what], check=True)
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, source], check=True)
    return pip_install(*folder.glob("*.whl"), folder / "site")


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    shutil.copytree(source, folder / "repository", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "pack"]):
        subprocess.run(["git", *command], cwd=folder / "repository", check=True, capture_output=True)
    return pip_install(f"git+{(folder / 'repository').as_uri()}", folder / "site")


def test_the_wheel_runs_the_documented_example_without_a_host(from_wheel):
    assert {path.name for path in (from_wheel / "comfyui_figd").iterdir()} - {"__pycache__"} == set(PUBLISHED)
    code = kit.python_blocks("docs/extending.md")[2] + "import comfyui_figd.fusion.sources, comfyui_figd.networks.files"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=from_wheel, text=True).strip() == "[0.9, 0.1, 0.2]"


@pytest.mark.parametrize("way", ["folder", "from_wheel", "from_git"])
def test_an_installed_pack_makes_a_styled_picture(way, source, request, tmp_path, monkeypatch):
    prepare(tmp_path)
    shutil.rmtree(tmp_path / "custom_nodes" / "comfyui_figd")
    if way == "folder":
        shutil.copytree(source, tmp_path / "custom_nodes" / source.name)
    else:
        (tmp_path / "custom_nodes" / "figd.py").write_text(kit.python_blocks("docs/extending.md")[1])
        monkeypatch.setenv("PYTHONPATH", str(request.getfixturevalue(way)), prepend=os.pathsep)
    shutil.copyfile(kit.real_vgg(), tmp_path / "models" / "figd" / "vgg.safetensors")
    stage, painting = examples.scene(examples.POCKET, "sunflower"), pictures.as_tensor(pictures.strokes())
    energy = node("FIGD_StyleEnergy", network=node("FIGD_LoadNetwork", name="vgg.safetensors")[0], image=painting)[0]
    run = {"latent_image": node("EmptyLatentImage", width=128, height=128)[0], "steps": 8}
    with serving(tmp_path) as server:
        styled, plain = server.run([stage.decode(stage.guided(energy, **run)), stage.decode(stage.stock(**run))])
        assert "figd.js" in [Path(script).name for script in server.request("/extensions")]
    assert texture_ratio(*(image.movedim(-1, 1) for image in (styled, plain, painting))) < 0.8
