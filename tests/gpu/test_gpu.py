"""The CUDA path: half precision, offloading and memory."""

import subprocess
import sys
from pathlib import Path

import comfy.model_management as management
import pytest
import torch

import kit
from comfyui_figd.energies.energy import draw_jitter
from comfyui_figd.energies.term import Window
from comfyui_figd.networks.tiny.families import load_half
from comfyui_figd.nodes.terms import to_terms
from comfyui_figd.samplers.guide import Guide
from comfyui_figd.samplers.levels import Estimate, Noise, Schedule
from comfyui_figd.samplers.methods import METHODS
from comfyui_figd.samplers.objective import Batch, Codec, Objective
from comfyui_figd.samplers.options import Options
from kit import guided
from streamed import kicks, objective_for, workspace_for
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA
from tools.models import seeded
from tools.server import node
from tools.workflows import examples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def every_energy(vit=None, faces=True):
    vit, photo = vit or kit.network("vit"), pictures.as_tensor(pictures.sample("astronaut"))
    energy = kit.style(network=vit)
    for kind, inputs in {
        "Image": {"network": vit},
        "Map": {"network": vit},
        "Sketch": {},
        "Restore": {"degradation": "blur"},
    }.items():
        energy = call(f"FIGD_{kind}Energy", image=photo, energy=energy, **inputs)[0]
    if faces and (DATA / "faces").exists():
        networks = {"network": kit.network("MobileFaceNet.onnx"), "detector": kit.network("yunet_final.pth")}
        energy = call("FIGD_FaceEnergy", image=photo, energy=energy, **networks)[0]
    return to_terms(energy)


def portraits():
    return kit.stock(positive=kit.text("woman portrait"), side=256, batch=2, steps=12).cuda()


def pocket_objective(terms, latent):
    return objective_for(terms, latent, kit.pocket()[0], kit.pocket()[2], "tiny")


@torch.inference_mode()
def test_a_nudge_does_not_wait_for_the_gpu():
    terms, latents = [term._replace(window=Window(0, 1)) for term in every_energy() if term.tuning.nudges], portraits()
    schedule = Schedule([0.9, 0.8, 0.7, 0.6, 0.0], Noise())
    guide = Guide(METHODS["figd"](pocket_objective(terms, latents), schedule, Options(), 0), schedule, None)
    sigmas = torch.tensor(schedule.sigmas).cuda()
    for sigma in sigmas[:2]:
        guide(lambda x, sigma: Estimate(x), latents, sigma.expand(2))
    torch.cuda.set_sync_debug_mode("error")
    try:
        guide(lambda x, sigma: Estimate(x), latents, sigmas[2].expand(2))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert {record.step for record in guide.records} == {1, 2}


def test_half_precision_agrees_with_full():
    latent, jitter, terms = portraits()[:1], draw_jitter(1)[0], every_energy(faces=False)
    half = pocket_objective(terms, latent).read(latent, jitter.cuda(), range(len(terms)))
    assert next(terms[0].energy.models[0].parameters()).dtype == torch.float16
    decoder = load_half(kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors", "decoder", 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comfyui_figd.nodes.structure.load", lambda *_: kit.CPU)
        on_cpu = every_energy(kit.fresh_network("vit"), faces=False)
    objective = Objective(on_cpu, Codec(decoder, None, decoder, 8), Batch(torch.zeros(latent.shape)))
    full = objective.read(latent.cpu(), jitter, range(len(terms)))
    torch.testing.assert_close(half.figures.energy.cpu(), full.figures.energy, rtol=0.02, atol=1e-4)
    assert min(kit.cosine(*pair) for pair in zip(half.gradients[0], full.gradients[0], strict=True)) > 0.98


def sd15_workspace(terms, latent, decoder):
    seeded.install_tiny_decoders(kit.BASE)
    return workspace_for(terms, latent, seeded.diffusion_model("sd15").model, seeded.vae("sd15"), decoder)


@pytest.mark.parametrize(("decoder", "side"), [("tiny", 512), ("tiny", 1024), ("full", 512)])
@torch.inference_mode()
def test_the_reserve_matches_what_a_step_uses(decoder, side):
    terms, latent = to_terms(kit.style()), torch.randn(1, 4, side // 8, side // 8).cuda()
    workspace = sd15_workspace(terms, latent, decoder)
    objective, jitter = Objective(terms, workspace.codec(), Batch(torch.zeros_like(latent))), draw_jitter(1)[0].cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    objective.read(latent, jitter, range(len(terms)))
    used = torch.cuda.max_memory_allocated() - before
    assert 0.5 < used / workspace.reservation.size <= 1


@torch.inference_mode()
def test_tiles_give_styles_gradient_through_stable_diffusions_vae_to_a_tolerance():
    latent, jitter = torch.randn(1, 4, 96, 96, generator=torch.Generator().manual_seed(0)).cuda(), draw_jitter(1)[0].cuda()
    terms = to_terms(kit.style(color=0.0))[:1]
    workspace = sd15_workspace(terms, latent, "full")
    objective = Objective(terms, workspace.codec(), Batch(torch.zeros_like(latent)))
    whole = objective.read(latent, jitter, [0]).gradients
    workspace.most_cells = 46**2
    assert kit.cosine(whole, objective.read(latent, jitter, [0]).gradients) > 0.95


def test_twenty_runs_leave_memory_flat_and_unloading_frees_it():
    held = []
    for _ in range(20):
        guided(kit.style(), side=256, steps=4)
        held.append(torch.cuda.memory_reserved())
    assert max(held[10:]) <= max(held[:10])
    management.unload_all_models()
    assert next(kit.network("vit").part("strokes").parameters()).device == kit.CPU


@pytest.mark.parametrize(
    "flags", [["--novram"], ["--novram", "--async-offload"], ["--lowvram", "--reserve-vram", "1000"]], ids=" ".join
)
def test_gradients_are_right_when_weights_are_streamed(flags, tmp_path):
    script = Path(__file__).parents[1] / "streamed.py"
    subprocess.run([sys.executable, script, kit.BASE, tmp_path / "streamed.pt", *flags], check=True)
    for ours, resident in zip(torch.load(tmp_path / "streamed.pt"), kicks(), strict=True):
        assert kit.cosine(ours, resident) > 0.99


@pytest.mark.parametrize("method", ["figd", "freedom"])
def test_the_server_with_its_own_allocator_and_dynamic_vram_guides_as_this_process_does(server, method):
    stage, settings = examples.scene(examples.POCKET, "daisy"), {"seed": 1, "steps": 3, "denoise": 0.6, "sampler_name": "euler"}
    choice = {"method": method, "decoder": "full"}
    energy = node("FIGD_SketchEnergy", image=stage.decode(stage.stock(seed=3)), weight=3.0)[0]
    served = (
        stage.guided(energy, options=node("FIGD_Options", **choice)[0], **settings),
        stage.stock(**settings),
        stage.stock(seed=3),
    )
    ours, plain, photo = server.run([stage.decode(latent) for latent in served])
    energy = call("FIGD_SketchEnergy", image=photo, weight=3.0)[0]
    here = kit.decoded(guided(energy, options=kit.options(**choice), side=256, **settings)[0])
    assert kit.cosine(ours - plain, here - kit.decoded(kit.stock(side=256, **settings))) > 0.95


def test_the_server_outlives_energies_being_replaced_and_unloaded(server):
    stage, network = examples.scene(examples.POCKET, "daisy"), node("FIGD_LoadNetwork", name="vit")[0]

    def run(color, seed):
        energy = node("FIGD_StyleEnergy", network=network, image=stage.decode(stage.stock(steps=4)), color=color)[0]
        return server.run([stage.decode(stage.guided(energy, seed=seed))])[0]

    first = run(1.0, 1)
    for color, seed in [(1.0, 2), (0.5, 1), (0.0, 1), (0.7, 1)]:
        assert not torch.equal(run(color, seed), first)
    server.request("/free", {"unload_models": True, "free_memory": True})
    assert kit.cosine(run(1.0, 1) - 0.5, first - 0.5) > 0.9
