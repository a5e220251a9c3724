"""The pack's promises: saved workflows, layers, documentation and requirements."""

import ast
import json
import re
from importlib import metadata

import pytest
import tomli
from packaging.requirements import Requirement

from comfyui_figd.networks.downloads import current_name
from comfyui_figd.nodes import NODES
from tools import manual
from tools.layout import HOST, ROOT

PURE = {
    "imaging": set(),
    "networks": set(),
    "paint": {"imaging"},
    "energies": {"paint", "imaging"},
    "samplers": {"energies", "paint", "imaging"},
    "fusion": {"imaging"},
}
MAY_IMPORT = PURE | {"host": set(PURE), "nodes": {"host", *PURE}}
REQUIREMENTS = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]


def test_nothing_that_a_released_workflow_relies_on_has_changed():
    for file in (ROOT / "tests" / "released").glob("*.sockets.json"):
        for kind, then in json.loads(file.read_text("utf-8")).items():
            now = manual.sockets()[kind]
            for part in ("widgets", "outputs"):
                assert now[part][: len(then[part])] == then[part], f"{kind}: new {part} go last"
            assert then["links"].items() <= now["links"].items(), kind
            assert set(now["required"]) <= set(then["required"]), f"{kind}: a new input must be optional"
            for name, (low, high) in then["ranges"].items():
                assert now["ranges"][name][0] <= low and high <= now["ranges"][name][1], f"{kind}: {name} takes less"
            for name, choices in then["choices"].items():
                assert set(map(current_name, choices)) <= set(now["choices"][name]), f"{kind}: {name} lost a choice"
    assert (
        json.loads(max((ROOT / "tests" / "released").glob("*.sockets.json")).read_text("utf-8")).keys() == manual.sockets().keys()
    )


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    of_the_host = {path.stem for path in HOST.iterdir()}
    for file in (ROOT / layer).rglob("*.py"):
        for statement in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(statement, ast.ImportFrom) and statement.level:
                assert (
                    statement.level < len(file.relative_to(ROOT).parts) or statement.module.split(".")[0] in MAY_IMPORT[layer]
                ), file
            elif isinstance(statement, ast.Import | ast.ImportFrom) and layer != "host":
                names = [statement.module] if isinstance(statement, ast.ImportFrom) else [alias.name for alias in statement.names]
                assert {name.split(".")[0] for name in names} & of_the_host <= ({"comfy_api"} if layer == "nodes" else set()), (
                    file
                )


def test_every_socket_has_a_tooltip_and_every_number_has_bounds():
    for inputs, outputs in (each.sockets() for each in NODES):
        assert all(entry.tooltip for entry in inputs + outputs)
        assert all(entry.min is not None and entry.max for entry in inputs if entry.get_io_type() in ("INT", "FLOAT"))


def test_the_help_pages_and_the_node_reference_are_up_to_date():
    stale = [path for path, text in manual.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python3 tools/dev.py run tools.manual"


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_installing_the_requirements_upgrades_no_package_that_is_there():
    assert tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"] == REQUIREMENTS
    lines = (line.partition("#")[0].strip() for line in (HOST / "requirements.txt").read_text().splitlines())
    # ComfyUI imports requests, though its older releases do not list it.
    of_the_host = {Requirement(line).name.lower() for line in lines if line} | {"requests"}
    for needed in map(Requirement, REQUIREMENTS):
        if needed.name in of_the_host:
            assert not needed.specifier, f"{needed} could replace ComfyUI's"
            continue
        assert metadata.version(needed.name) in needed.specifier, "run: python3 tools/dev.py test"
        for brought in map(Requirement, metadata.requires(needed.name) or ()):
            if not brought.marker or brought.marker.evaluate({"extra": ""}):
                # ComfyUI runs on no torch before 2.
                assert "2.0" in brought.specifier if brought.name == "torch" else not brought.specifier, (needed, brought)
    (open_clip,) = (needed for needed in map(Requirement, REQUIREMENTS) if needed.name == "open_clip_torch")
    assert "2.0" in open_clip.specifier, "an old open_clip that another pack installed must stay"


def test_importing_the_pack_imports_no_heavy_library():
    heavy = {"open_clip", "timm", "onnx", "onnx2torch", "kornia", "transformers", "huggingface_hub"}
    for file in (file for layer in MAY_IMPORT for file in (ROOT / layer).rglob("*.py")):
        at_top = [
            statement
            for statement in ast.parse(file.read_text("utf-8")).body
            if isinstance(statement, ast.Import | ast.ImportFrom)
        ]
        assert not heavy & {
            (getattr(s, "module", None) or s.names[0].name).split(".")[0] for s in at_top if not getattr(s, "level", 0)
        }, file
