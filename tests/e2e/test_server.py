"""Through the real server and its executor."""

import asyncio
import json

import aiohttp
import pytest
import torch

import kit
from tools import examples, pictures
from tools.server import Failed, node

SMALL = {"steps": 8, "latent_image": node("EmptyLatentImage", width=96, height=96)[0]}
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


def test_the_documented_third_party_energy_runs_as_a_pack_of_its_own(server, stage):
    latent = stage.guided(node("SymmetryEnergy", energy=node("FIGD_PaletteEnergy", weight=0.2)[0])[0])
    guided, plain, report = server.run([stage.decode(latent), stage.decode(stage.stock())], [report_of(latent)])
    assert (guided - guided.flip(2)).square().mean() < 0.5 * (plain - plain.flip(2)).square().mean()
    assert "symmetry: " in report and "palette: " in report


def test_errors_reach_the_user_by_name(server, stage):
    with pytest.raises(Failed, match="Palette Energy: 'blurple' is not a colour"):
        server.run([stage.decode(stage.guided(node("FIGD_PaletteEnergy", colors="red blurple")[0]))])
    outside = node("FIGD_LoadNetwork", name="../checkpoints/pocket.safetensors")[0]
    with pytest.raises(Failed, match="is not in models/figd"):
        server.run([stage.decode(stage.guided(node("FIGD_StyleEnergy", network=outside, image=GLASS)[0]))])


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
    long_run = server.prompt([stage.saved(stage.guided(style(start_percent=0.0), steps=2000))])
    with pytest.raises(Failed, match="interrupted"):
        server.wait(asyncio.run(watch(long_run)))
    assert torch.equal(server.run([stage.decode(stage.guided(style(), seed=7, denoise=0.99999))])[0], before)
