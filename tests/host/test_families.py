"""Every image model family, through ComfyUI's own classes with small seeded weights."""

import re
from functools import cache

import comfy.model_management as management
import comfy.sd
import pytest
import torch

import kit
from comfyui_figd.host.vae import decoders, pairing
from kit import guided, options, palette, stock
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA
from tools.models import seeded

pytestmark = pytest.mark.usefixtures("short_descents")

TINY = {"sd15": "taesd", "sdxl": "taesdxl", "sd3": "taesd3", "flux": "taef1", "zimage": "taef1", "flux2": "taef2"}
TINY |= {"wan": "taew2_1", "qwen": "taew2_1", "qwen21": "taeqi2_1"}


@cache
def family(name):
    if name == "qwen21" and not hasattr(vae("pixel"), "pad_channel_value"):
        pytest.skip("this ComfyUI has no VAE with transparency")
    if name in TINY:
        install_tiny(TINY[name])
    return seeded.diffusion_model(name), vae({"sdxl": "sd15", "sd3": "flux", "zimage": "flux", "qwen": "wan"}.get(name, name))


vae = cache(seeded.vae)
install_tiny = cache(lambda name: seeded.install_tiny_decoders(kit.BASE, [name]))


@pytest.fixture(autouse=True)
def small_card(monkeypatch):
    """A seeded VAE restores no card of any size, and a small one is quick."""
    monkeypatch.setattr(pairing, "card", lambda: kit.picture(size=(16, 16)).movedim(-1, 1))


def inputs(name, **changes):
    model = family(name)[0]
    texts = {"positive": model.conditioning, "negative": [[-tokens, extra] for tokens, extra in model.conditioning]}
    # A seeded network does not denoise, so the runs start from little noise, which keeps their latents in range.
    return {
        "model": model.model,
        "cfg": model.cfg,
        "latent_image": model.latent(32),
        "steps": 3,
        "denoise": 0.4,
        **texts,
    } | changes


def energy_left(name, choice, **changes):
    target = torch.tensor([0.9, 0.2, 0.1]).view(3, 1, 1)
    energy = kit.custom(lambda view: (view.image - target.to(view.image)).square().mean((1, 2, 3)), start=0.0, lands=True)
    return kit.gain(energy, vae=family(name)[1], options=choice, **inputs(name, steps=2) | changes)


@pytest.mark.parametrize("name", seeded.FAMILIES)
@pytest.mark.parametrize(("method", "strength"), [("figd", 1.0), ("freedom", 10.0)])
def test_guidance_through_the_familys_own_vae_lowers_the_energy(name, method, strength):
    # FreeDoM's step is made for runs of 100, and this one has two.
    assert energy_left(name, options(method=method, decoder="full"), strength=strength) < (0.95 if method == "figd" else 0.99)


@pytest.mark.parametrize("name", TINY)
def test_the_familys_tiny_autoencoder_is_found(name):
    report = guided(palette(), vae=family(name)[1], **inputs(name))[1]
    assert (
        re.search(rf"tiny \({TINY[name]}(_decoder.*_encoder)?.safetensors\). It is unchecked", report) and "Warning" not in report
    )


@cache
def every_energy():
    """One of each, all on the left half."""
    glass, vit, energy = pictures.as_tensor(pictures.glass(), 64), kit.network("vit"), None
    kinds = {
        "Style": {"network": vit, "image": glass},
        "Palette": {},
        "Keep": {"image": glass},
        "Restore": {"image": glass},
        "Text": {"network": kit.network("clip")},
        "Image": {"network": vit, "image": glass},
        "Map": {"network": vit, "image": glass},
        "Sketch": {"image": glass},
    }
    if (DATA / "faces").exists():
        networks = {"network": kit.network("MobileFaceNet.onnx"), "detector": kit.network("yunet_final.pth")}
        kinds["Face"] = networks | {"image": kit.portrait("female_90")}
    for kind, own in kinds.items():
        energy = call(f"FIGD_{kind}Energy", energy=energy, mask=kit.left_half(), start_percent=0.0, end_percent=1.0, **own)[0]
    return kit.brief(energy)


@pytest.mark.parametrize("name", ["flux2", "qwen", "qwen21", "zimage", "pixel"])
def test_todays_families_run_every_energy_in_a_mask(name):
    run = inputs(name, steps=2, denoise=1.0)
    result, report = guided(every_energy(), vae=family(name)[1], **run)
    # Energies that pull against each other may rise, and a seeded network draws no face. Nothing else may go wrong.
    assert not [line for line in report.splitlines() if "Warning" in line and not re.search("rose during|no face", line)]
    assert all(f"\n{term['name']}" in report for term in every_energy() if not term["helper"] and "face" not in term["name"])
    left, right = (result - stock(**run)).chunk(2, -1)
    assert result.isfinite().all() and left.norm() > 2 * right.norm()


def test_a_pixel_space_model_reserves_next_to_nothing_for_its_vae():
    decoding = decoders.choose(family("pixel")[0].model, family("pixel")[1], "tiny")
    assert decoding.scale == 1 and decoding.bytes_per_cell < 100


def test_zero_terminal_snr_is_finite_from_the_first_step():
    model = call("ModelSamplingDiscrete", model=family("sd15")[0].model, sampling="v_prediction", zsnr=True)[0]
    assert energy_left("sd15", options(decoder="full"), model=model, denoise=1.0, steps=4) < 0.8


def test_a_single_frame_5d_latent_takes_a_noise_mask():
    source = torch.randn(1, 16, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    run = inputs("qwen", latent_image={"samples": source, "noise_mask": kit.left_half(32)[None]})
    result = guided(palette(), vae=family("qwen")[1], **run)[0]
    torch.testing.assert_close(result[..., 2:], source[..., 2:], atol=1e-4, rtol=0)
    assert not torch.allclose(result[..., :2], stock(**run)[..., :2], atol=1e-3)


def test_video_and_nested_latents_are_refused():
    from comfy.nested_tensor import NestedTensor

    for samples in (torch.ones(1, 16, 3, 4, 4), NestedTensor([torch.ones(1, 16, 1, 4, 4), torch.ones(1, 16, 8)])):
        with pytest.raises(ValueError, match="FIGD KSampler: FIGD works on still pictures"):
            guided(palette(), vae=family("wan")[1], **inputs("wan", latent_image={"samples": samples}))


@pytest.mark.parametrize("method", ["figd", "freedom"])
def test_a_lora_on_streamed_weights_gives_what_resident_weights_give(method, monkeypatch):
    key, generator = "diffusion_model.middle_block.1.transformer_blocks.0.attn1.to_v", torch.Generator().manual_seed(0)
    lora = {
        f"{key}.lora_{side}.weight": 0.2 * torch.randn(shape, generator=generator)
        for side, shape in (("up", (192, 4)), ("down", (4, 192)))
    }

    def run(model):
        management.unload_all_models()
        return guided(palette(), model=model, options=options(method=method, decoder="full"))[0]

    with torch.inference_mode():
        model = comfy.sd.load_lora_for_models(kit.pocket()[0], None, lora, 1.0, 0)[0]
    plain, resident = run(kit.pocket()[0]), run(model)
    # What --lowvram does on a GPU: a budget too small for any layer.
    load = management.LoadedModel.model_load
    monkeypatch.setattr(management.LoadedModel, "model_load", lambda self, _=0, **more: load(self, 0.1, **more))
    streamed = run(model)
    assert model.model.model_lowvram and kit.pocket()[2].patcher.model.model_lowvram
    management.unload_all_models()
    assert (streamed - resident).norm() < 0.2 * (plain - resident).norm()


def test_a_vae_that_decodes_to_rgba_shows_the_energies_rgb(monkeypatch):
    decoder, shapes = kit.pocket()[2].first_stage_model, []
    rgb = decoder.decode
    monkeypatch.setattr(decoder, "decode", lambda z: torch.cat([rgb(z), rgb(z)[:, :1]], 1), raising=False)
    guided(
        kit.custom(lambda view: shapes.append(view.image.shape) or view.image.square().mean((1, 2, 3))),
        options=options(decoder="full"),
    )
    assert set(shapes) == {(1, 3, 64, 64)}


def test_a_vae_of_another_model_is_refused():
    with pytest.raises(ValueError, match="'vae' decodes latents of 16 channels, but this model makes 4"):
        guided(palette(), vae=family("flux")[1])


def test_a_model_with_no_exact_gradient_says_so_before_sampling():
    import comfy.hooks

    hooked = [[kit.text("daisy")[0][0], {"hooks": comfy.hooks.create_hook_lora({}, 1.0, 1.0)}]]
    with pytest.raises(ValueError, match="'freedom' differentiates the diffusion model, which conditioning with hooks prevents"):
        guided(palette(), positive=hooked, options=options(method="freedom"))


@pytest.mark.parametrize("cache_node", ["EasyCacheNode", "LazyCacheNode"])
def test_a_cache_of_the_models_output_is_refused_by_the_methods_that_differentiate_it(cache_node):
    from comfy_extras import nodes_easycache

    model = getattr(nodes_easycache, cache_node).execute(kit.pocket()[0], 0.2, 0.15, 0.95, False).args[0]
    with pytest.raises(ValueError, match="which EasyCache or LazyCache prevents"):
        guided(palette(), model=model, options=options(method="lgd_mc"))
    assert kit.gain(palette(), model=model) < 0.5


def test_weights_packed_into_plain_integers_count_as_quantised(monkeypatch):
    packed = torch.nn.Parameter(torch.zeros(4, dtype=torch.int8), requires_grad=False)
    monkeypatch.setitem(kit.pocket()[0].model.diffusion_model._parameters, "packed", packed)
    with pytest.raises(ValueError, match="which quantised weights prevents"):
        guided(palette(), options=options(method="freedom"))
