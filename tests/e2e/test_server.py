"""Through the real server and its executor."""

import asyncio
import json

import aiohttp
import pytest
import torch

import kit
from tools import pictures
from tools.server import Failed, node
from tools.workflows import examples

SMALL = {"steps": 8, "latent_image": node("EmptyLatentImage", width=64, height=64)[0]}
GLASS = pictures.as_tensor(pictures.glass(), 96)


@pytest.fixture
def stage():
    scene = examples.scene(examples.POCKET, "daisy")
    return scene._replace(inputs=scene.inputs | SMALL)


def style(**inputs):
    return node("FIGD_StyleEnergy", network=node("FIGD_LoadNetwork", name="vit")[0], image=GLASS, **inputs)[0]


def report_of(latent):
    return latent._replace(slot=1)


@pytest.mark.parametrize("method", ["figd", "freedom"])
@pytest.mark.parametrize("decoder", ["tiny", "full"])
def test_gradients_work_in_a_queued_workflow_and_the_stock_nodes_are_unchanged_after(server, stage, method, decoder):
    (before,) = server.run([stage.decode(stage.stock())])
    controlled = stage.controlled(examples.POCKET_CANNY, node("Canny", image=GLASS)[0])
    latent = controlled.guided(style(color=0.0), options=node("FIGD_Options", method=method, decoder=decoder)[0])
    guided, plain, report = server.run([stage.decode(latent), stage.decode(controlled.stock())], [report_of(latent)])
    assert kit.energy_of(guided, kit.style(color=0.0)) < kit.energy_of(plain, kit.style(color=0.0)) and "Warning" not in report
    # The same picture by another graph, so that it is not served from the cache.
    (after,) = server.run([stage.decode(stage.stock(denoise=0.99995 + 1e-6 * len(method + decoder)))])
    assert torch.equal(after, before)


def test_strength_zero_and_the_model_patch_give_the_same_pictures(server, stage):
    model = node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=style())[0]
    latents = stage.stock(), stage.guided(style(), strength=0), stage.guided(style()), stage.stock(model=model)
    plain, off, ours, patched = server.run([stage.decode(latent) for latent in latents])
    assert torch.equal(plain, off) and torch.equal(ours, patched) and not torch.equal(plain, ours)


def test_at_strength_zero_no_network_is_loaded_or_downloaded(server, stage):
    # It stands for a download: the run fails if it is reached.
    (server.base / "models" / "figd" / "unreadable.pth").write_text("no weights")
    energy = node("FIGD_StyleEnergy", network=node("FIGD_LoadNetwork", name="unreadable.pth")[0], image=GLASS)[0]
    model = node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=energy, strength=0)[0]
    latent, painted = stage.guided(energy, strength=0), node("FIGD_PaintImage", image=GLASS, energy=energy, strength=0)[0]
    *_, report = server.run([stage.decode(stage.stock(model=model)), painted], [report_of(latent)])
    assert "'strength' is 0" in report
    with pytest.raises(Failed, match="'unreadable.pth' in .* cannot be loaded"):
        server.run([stage.decode(stage.guided(energy))])


def test_the_documented_third_party_energy_runs_as_a_pack_of_its_own(server, stage):
    latent = stage.guided(node("SymmetryEnergy", energy=node("FIGD_PaletteEnergy", weight=0.2)[0])[0])
    guided, plain, report = server.run([stage.decode(latent), stage.decode(stage.stock())], [report_of(latent)])
    assert (guided - guided.flip(2)).square().mean() < 0.5 * (plain - plain.flip(2)).square().mean()
    assert "symmetry: " in report and "palette: " in report


def test_errors_reach_the_user_by_name(server, stage):
    linked = node("PrimitiveString", value="red blurple")[0]
    with pytest.raises(Failed, match="Palette Energy: 'blurple' is not a colour"):
        server.run([stage.decode(stage.guided(node("FIGD_PaletteEnergy", colors=linked)[0]))])
    outside = node("FIGD_LoadNetwork", name="../checkpoints/pocket.safetensors")[0]
    with pytest.raises(Failed, match="is not in models/figd"):
        server.run([stage.decode(stage.guided(node("FIGD_StyleEnergy", network=outside, image=GLASS)[0]))])


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "message"),
    [
        ("FIGD_PaletteEnergy", {}, {"colors": "red blurple"}, "'blurple' is not a colour"),
        ("FIGD_PaletteEnergy", {"end_percent": 0.3}, {"start_percent": 0.8}, "0.8 to 0.3, is empty"),
        ("FIGD_KeepEnergy", {"end_percent": 0.3}, {"start_percent": 0.8}, "0.8 to 0.3, is empty"),
        ("FIGD_KeepEnergy", {}, {"end_percent": 2.0}, "'end_percent' is 2.0; it must be from 0 to 1"),
        ("FIGD_TextEnergy", {"network": node("FIGD_LoadNetwork", name="clip")[0]}, {"text": " "}, "'text' is empty"),
        ("FIGD_Options", {"time_travel": 2}, {"travel_start": 0.9}, "The travel window is empty"),
        ("FIGD_Options", {"method": "mpgd"}, {"inner_steps": 2}, "'mpgd' has no inner steps"),
    ],
)
def test_a_typed_mistake_is_refused_before_the_run_and_a_linked_one_in_it(server, kind, right, wrong, message):
    def queue(**inputs):
        return server.queue(server.prompt([node("PreviewAny", source=node(kind, **right, **inputs)[0])[0]]))

    with pytest.raises(Failed, match=f"custom_validation_failed.*{message}"):
        queue(**wrong)
    ((name, value),) = wrong.items()
    primitive = {str: "PrimitiveString", float: "PrimitiveFloat", int: "PrimitiveInt"}[type(value)]
    queued = queue(**{name: node(primitive, value=value)[0]})
    with pytest.raises(Failed, match=message):
        server.wait(queued)


def test_unreadable_colours_are_no_mistake_when_an_image_takes_their_place(server):
    (swatch,) = server.run([node("FIGD_PaletteEnergy", colors="blurple", image=node("EmptyImage", color=0xFF0000)[0])[1]])
    assert swatch.mean((0, 1, 2)).tolist() == pytest.approx([1, 0, 0], abs=0.01)


def test_every_pass_of_a_guided_model_reaches_its_own_node_even_from_the_cache(server, stage):
    def guiding(colors):
        return node(
            "FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=node("FIGD_PaletteEnergy", colors=colors)[0]
        )[0]

    twice, once = guiding("red"), guiding("blue")
    first = stage.stock(model=twice, steps=3)
    second = stage.stock(model=twice, steps=3, latent_image=first, denoise=0.5)
    prompt = server.prompt([stage.saved(stage.stock(model=once, steps=3, latent_image=second, denoise=0.5))])
    panels = [key for key, entry in prompt.items() if entry["class_type"] == "FIGD_ApplyGuidance"]
    counts = {key: 2 if prompt[prompt[key]["inputs"]["energy"][0]]["inputs"]["colors"] == "red" else 1 for key in panels}
    for _ in ("new", "cached"):
        server.wait(queued := server.queue(prompt))
        results = server.request(f"/figd/results/{queued}")["results"]
        assert {key: len(results[key]) for key in panels} == counts


def test_progress_previews_and_the_chart_arrive_and_a_cancel_leaves_no_trace(server, stage):
    async def watch(prompt):
        kinds = set()
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{server.url}/ws?clientId=tools") as socket:
            queued = server.queue(prompt)
            while not kinds >= {"preview", "progress", "points"}:
                message = await socket.receive(120)
                event = message.json() if message.type == aiohttp.WSMsgType.TEXT else {"type": "preview"}
                charted = event["type"] == "figd.result" and json.loads(event["data"]["result"])["lines"][-1]["points"]
                kinds.add("points" if charted else event["type"])
            server.request("/interrupt", {})
        return queued

    (before,) = server.run([stage.decode(stage.guided(style(), seed=7))])
    # Style has figures only at the end of a run, and Sketch from its first steps.
    sketch = node("FIGD_SketchEnergy", image=GLASS, energy=style())[0]
    long_run = server.prompt([stage.saved(stage.guided(sketch, steps=2000))])
    with pytest.raises(Failed, match="interrupted"):
        server.wait(asyncio.run(watch(long_run)))
    assert torch.equal(server.run([stage.decode(stage.guided(style(), seed=7, denoise=0.99999))])[0], before)
