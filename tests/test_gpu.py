"""The CUDA path: graphs, half precision, offloading and memory."""

import subprocess
import sys
from pathlib import Path

import comfy.model_management as management
import pytest
import torch

import kit
from comfyui_figd.energies.objective import Objective
from comfyui_figd.energies.view import draw_jitter
from comfyui_figd.host import decoders, kept, memory, probe
from comfyui_figd.imaging.tiles import tiled
from comfyui_figd.networks.files import read_weights
from comfyui_figd.networks.tiny import TinyDecoder
from comfyui_figd.nodes.terms import to_terms
from comfyui_figd.samplers.guide import Guide, Rule
from comfyui_figd.samplers.levels import Estimate, Noise, Schedule
from kit import guided
from tools import examples, pictures, seeded
from tools.inprocess import call
from tools.layout import DATA
from tools.server import node

pytestmark = pytest.mark.gpu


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


def probe_for(terms, like, decoding=None, shortcut=True):
    decoding = decoding or decoders.choose(kit.pocket()[0], kit.pocket()[2], "tiny")
    management.load_models_gpu([decoding.patcher, *map(memory.managed, probe.modules_of(terms, decoding))])
    return probe.BatchProbe(terms, decoding, like, shortcut)


@torch.inference_mode()
def test_a_graph_gives_what_the_same_function_gives_eagerly():
    terms, latents = every_energy(), portraits()
    reader, active = probe_for(terms, latents[:1]), tuple(range(len(terms)))
    for latent, jitter in zip(latents.split(1), draw_jitter(2).cuda(), strict=True):
        replayed, eager = reader(latent, jitter, active), reader.objectives[0](latent, jitter, active)
        # In a graph, cuBLAS may add half-precision numbers in another order.
        torch.testing.assert_close(replayed.energies, eager.energies, rtol=2e-3, atol=0, equal_nan=True)
        assert (
            (replayed.gradients - eager.gradients).flatten(2).norm(dim=2) <= 0.03 * eager.gradients.flatten(2).norm(dim=2)
        ).all()
    assert reader.probes[0].graphs[active] is not None


@torch.inference_mode()
def test_a_step_does_not_wait_for_the_gpu():
    terms, latents = every_energy(), portraits()
    schedule = Schedule([0.9, 0.8, 0.7, 0.6, 0.0], Noise(), lambda percent: 1.0 if percent < 0.5 else 0.0)
    guide, sigmas = Guide(terms, probe_for(terms, latents), schedule, Rule(), latents), torch.tensor(schedule.sigmas).cuda()
    guide(lambda x, sigma: Estimate(x), latents, sigmas[0].expand(2))
    torch.cuda.set_sync_debug_mode("error")
    try:
        guide(lambda x, sigma: Estimate(x), latents, sigmas[1].expand(2))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [record.step for record in guide.records] == [0, 1]


def test_an_energy_that_waits_for_the_gpu_runs_without_a_graph():
    energy = kit.custom(lambda view: (view.image - view.image.mean().item() - 0.2).square().mean((1, 2, 3)))
    assert torch.equal(guided((energy[0] | {"static": True},))[0], guided(energy)[0])


def test_half_precision_agrees_with_full():
    latent, jitter, kinds = portraits()[:1], draw_jitter(1)[0], 6
    terms = every_energy(faces=False)
    half = probe_for(terms, latent, shortcut=False)(latent, jitter.cuda(), tuple(range(kinds)))
    assert next(terms[0].models[0].parameters()).dtype == torch.float16
    decoder = TinyDecoder(read_weights(kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comfyui_figd.nodes.structure.load", lambda *_: kit.CPU)
        on_cpu = every_energy(kit.fresh_network("vit"), faces=False)
    full = Objective(on_cpu, decoder, latent.cpu(), (256, 256), shortcut=False)(latent.cpu(), jitter, tuple(range(kinds)))
    torch.testing.assert_close(half.energies.cpu(), full.energies, rtol=0.02, atol=1e-4)
    assert min(kit.cosine(*pair) for pair in zip(half.gradients[0], full.gradients[0], strict=True)) > 0.98


@pytest.mark.parametrize(("decoder", "side"), [("tiny", 512), ("tiny", 1024), ("full", 512)])
@torch.inference_mode()
def test_the_reserve_matches_what_a_step_uses(decoder, side):
    seeded.install_tiny_decoders(kit.BASE)
    terms, latent = to_terms(kit.style()), torch.randn(1, 4, side // 8, side // 8).cuda()
    decoding = decoders.choose(seeded.diffusion_model("sd15").model, seeded.vae("sd15"), decoder)
    objective, jitter = probe_for(terms, latent, decoding).objectives[0], draw_jitter(1)[0].cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    objective(latent, jitter, (0, 1))
    used = torch.cuda.max_memory_allocated() - before
    assert 0.5 < used / probe.working_memory(terms, decoding, latent.shape, latent.device) <= 1


@torch.inference_mode()
def test_tiles_give_styles_gradient_through_stable_diffusions_vae_to_a_tolerance():
    decoding = decoders.choose(seeded.diffusion_model("sd15").model, seeded.vae("sd15"), "full")
    latent, jitter = torch.randn(1, 4, 96, 96, generator=torch.Generator().manual_seed(0)).cuda(), draw_jitter(1)[0].cuda()
    objective = probe_for(to_terms(kit.style(color=0.0)), latent, decoding).objectives[0]
    whole = objective(latent, jitter, (0,)).gradients
    objective.decode = tiled(decoding.decode, 46**2)
    agreement = kit.cosine(whole, objective(latent, jitter, (0,)).gradients)
    assert agreement > 0.95


def test_twenty_runs_leave_memory_flat_and_unloading_frees_it():
    held = []
    for _ in range(20):
        guided(kit.style(), side=256, steps=4)
        held.append(torch.cuda.memory_reserved())
    assert max(held[10:]) <= max(held[:10])
    management.unload_all_models()
    assert not kept._slot


@pytest.mark.parametrize(
    "flags", [["--novram"], ["--novram", "--async-offload"], ["--lowvram", "--reserve-vram", "1000"]], ids=" ".join
)
def test_gradients_are_right_when_weights_are_streamed(flags, tmp_path):
    script = Path(__file__).with_name("streamed.py")
    subprocess.run([sys.executable, script, kit.BASE, tmp_path / "streamed.pt", *flags], check=True)
    import streamed

    for ours, resident in zip(torch.load(tmp_path / "streamed.pt"), streamed.kicks(), strict=True):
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


def test_the_server_outlives_graphs_being_kept_replaced_and_unloaded(server):
    stage, network = examples.scene(examples.POCKET, "daisy"), node("FIGD_LoadNetwork", name="vit")[0]

    def run(color, seed):
        energy = node("FIGD_StyleEnergy", network=network, image=stage.decode(stage.stock(steps=4)), color=color)[0]
        return server.run([stage.decode(stage.guided(energy, seed=seed))])[0]

    first = run(1.0, 1)
    for color, seed in [(1.0, 2), (0.5, 1), (0.0, 1), (0.7, 1)]:
        assert not torch.equal(run(color, seed), first)
    server.request("/free", {"unload_models": True, "free_memory": True})
    assert kit.cosine(run(1.0, 1) - 0.5, first - 0.5) > 0.9
