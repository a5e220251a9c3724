"""Every image model family, through ComfyUI's own classes with small seeded weights."""

from functools import cache

import comfy.model_management as management
import comfy.sd
import pytest
import torch

import kit
from kit import guided, options, palette, stock
from tools import seeded
from tools.inprocess import call


@cache
def family(name):
    seeded.install_tiny_decoders(kit.BASE)
    return seeded.diffusion_model(name), vae({"sdxl": "sd15", "sd3": "flux", "qwen": "wan"}.get(name, name))


vae = cache(seeded.vae)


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


def lowers(name, choice, **changes):
    energy = call("FIGD_RestoreEnergy", image=kit.picture(), degradation="downscale", amount=32.0, start_percent=0.0)[0]
    energy = tuple(term | {"repeats": 1} for term in energy)
    return kit.gain(energy, vae=family(name)[1], options=choice, **inputs(name, **changes)) < 1


@pytest.mark.parametrize("name", seeded.FAMILIES)
@pytest.mark.parametrize("method", ["figd", "freedom"])
def test_guidance_through_the_familys_own_vae_lowers_the_energy(name, method):
    assert lowers(name, options(method=method, decoder="full"))


@pytest.mark.parametrize(
    ("name", "file"), {"sd15": "taesd_", "sdxl": "taesdxl_", "sd3": "taesd3_", "flux": "taef1_", "wan": None}.items()
)
def test_the_familys_tiny_decoder_is_found_or_the_vae_is_used(name, file):
    report = guided(palette(), vae=family(name)[1], **inputs(name))[1]
    assert (f"tiny ({file}decoder" if file else "the connected VAE") in report and "Warning" not in report


def test_zero_terminal_snr_is_finite_from_the_first_step():
    model = call("ModelSamplingDiscrete", model=family("sd15")[0].model, sampling="v_prediction", zsnr=True)[0]
    assert lowers("sd15", options(decoder="full"), model=model, denoise=1.0, steps=4)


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
