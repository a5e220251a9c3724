"""Repainting fused sources with a model."""

from itertools import product

import comfy.latent_formats
import comfy.sd
import pytest
import torch
import torch.nn.functional as F

import kit
from fusion_kit import AS_GIVEN, COLUMNS, GAP, OTHER, PHOTO, fuse, levels
from kit import picture
from tools.inprocess import call
from tools.models import seeded
from tools.models.pocket_flow import as_flow

HALVES = {"mask_a": kit.left_half(128), "mask_b": 1 - kit.left_half(128)}


class Pooling:
    """A VAE of Stable Diffusion's shape that takes no time."""

    latent_channels, latent_dim, first_stage_model = 4, 2, ()

    def encode(self, image):
        return F.avg_pool2d(F.pad(image, (0, 1)).movedim(-1, 1), 8)

    def decode(self, latent):
        return F.interpolate(latent[:, :3], scale_factor=8).movedim(1, -1)


def sampled(sources, model=None, energy=None, sampler=None, vae=None, **inputs):
    vae = vae or kit.pocket()[2]
    model, latent = call("FIGD_JointSourceFusion", model=model or kit.pocket()[0], vae=vae, sources=sources, **inputs)
    run = {"model": model, "latent_image": latent, "steps": 10} | (sampler or {})
    samples = kit.guided(energy, **run)[0] if energy else kit.stock(**run)
    return call("FIGD_FusionDecode", samples=latent | {"samples": samples}, vae=vae, sources=sources)[0]


def texture(image):
    return image.diff(dim=1).square().mean() + image.diff(dim=2).square().mean()


REFUSED = {
    "Connect this node's LATENT": lambda: sampled(
        fuse(PHOTO, OTHER)[2], sampler={"latent_image": {"samples": torch.zeros(1, 4, 8, 8)}}
    ),
    "Fusion Decode: 'samples' is 128 x 64": lambda: call(
        "FIGD_FusionDecode", samples={"samples": torch.zeros(1, 4, 8, 16)}, vae=kit.pocket()[2], sources=fuse(PHOTO, OTHER)[2]
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_latent_of_other_sources_is_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("sampler", ["euler", "euler_ancestral", "dpmpp_2m", "euler_cfg_pp", "uni_pc"])
@pytest.mark.parametrize("flow", [False, True])
def test_full_fidelity_is_the_model_free_picture_at_the_sources_own_size(sampler, flow):
    image, _, sources = fuse(PHOTO[:, :101, :115], OTHER[:, :101, :115], "exposure", **AS_GIVEN)
    model = as_flow(kit.pocket()[0]) if flow else None
    result = sampled(sources, model, sampler={"sampler_name": sampler}, fidelity=1.0, megapixels=0.005)
    torch.testing.assert_close(result, image, atol=1e-3, rtol=0)


def test_fidelity_runs_from_the_sources_to_the_prompt_without_washing_out():
    image, _, sources = fuse(PHOTO, OTHER)
    results = [sampled(sources, fidelity=fidelity) for fidelity in (0.9, 0.6, 0.2)]
    distances = [(result - image).abs().mean() for result in results]
    assert distances == sorted(distances) and distances[0] < 0.004
    assert texture(results[2]) > 0.8 * texture(kit.decoded(kit.stock(side=128, steps=10)))


def on_the_stock_schedule(model, batch):
    return kit.stock(model=model, latent_image=batch, steps=40, cfg=1.0, sampler_name="dpmpp_2m", scheduler="karras")


def down_to_a_thousandth(model, batch):
    """A sampler's last step drops the variance under its last sigma, so a tight posterior needs a schedule that goes lower."""
    run = {"sigmas": call("KarrasScheduler", steps=60, sigma_min=0.001)[0], "latent_image": batch, "cfg": 1.0}
    run |= {"sampler": call("KSamplerSelect", sampler_name="dpmpp_2m")[0], "positive": kit.text(""), "negative": kit.text("")}
    return call("SamplerCustom", model=model, **run)[0]["samples"]


@pytest.mark.parametrize(
    ("sample", "fidelity"),
    [*((on_the_stock_schedule, f) for f in (0.75, 0.7)), *((down_to_a_thousandth, f) for f in (0.9, 0.8, 0.7))],
)
def test_on_a_gaussian_prior_the_nodes_sample_the_closed_form_posterior(sample, fidelity):
    def denoised(x, sigma):
        return 0.3 + 0.5 / (0.5 + sigma**2) * (x - 0.3)

    prior = kit.pocket()[0].clone()
    prior.set_model_unet_function_wrapper(lambda _, given: denoised(given["input"], given["timestep"].view(-1, 1, 1, 1)))
    sources = fuse(PHOTO[:, :32, :32], OTHER[:, :32, :32])[2]
    model, latent = call("FIGD_JointSourceFusion", model=prior, vae=kit.pocket()[2], sources=sources, fidelity=fidelity)
    samples = sample(model, {"samples": latent["samples"].repeat(1000, 1, 1, 1)})
    tau = 4 * (1 - fidelity) ** 2.5
    mean, deviation = denoised(latent["samples"][0], tau), (0.5 * tau**2 / (0.5 + tau**2)) ** 0.5
    assert (samples.mean(0) - mean).norm() < 0.05 * mean.norm()
    assert samples.std(0).mean() == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize("flow", [False, True])
def test_a_gap_is_painted_and_the_rest_is_kept(flow):
    image, weights, sources = fuse(PHOTO, OTHER, **GAP)
    result = sampled(sources, as_flow(kit.pocket()[0]) if flow else None)
    assert not weights[:, :, 48:80].any()
    assert texture(result[:, :, 52:76]) > 5 * texture(image[:, :, 52:76])
    assert (result - image)[:, :, :24].abs().mean() < 0.01


def test_a_seam_is_healed_but_a_mask_between_equal_pictures_is_left_alone():
    image, _, sources = fuse(PHOTO, OTHER, **HALVES)
    cut, healed = ((x[:, :, 64] - x[:, :, 63]).abs().mean() for x in (image, sampled(sources)))
    assert healed < 0.5 * cut
    assert (sampled(fuse(PHOTO, PHOTO, **HALVES)[2]) - PHOTO).abs().max() < 0.1


def test_fusion_and_guidance_work_together_in_either_order():
    sources, energy = fuse(PHOTO, OTHER)[2], kit.palette()
    guided_first, guided_last = sampled(sources, kit.patched(energy), fidelity=0.4), sampled(sources, energy=energy, fidelity=0.4)
    assert torch.equal(guided_first, guided_last)
    assert kit.energy_of(guided_last, energy) < 0.5 * kit.energy_of(sampled(sources, fidelity=0.4), energy)


def test_the_printed_formula_gives_the_mean_of_the_sources_latents():
    model, vae = kit.pocket()[0], kit.pocket()[2]
    fused, latent = call(
        "FIGD_JointSourceFusion", model=model, vae=vae, sources=fuse(PHOTO, OTHER, "focus", **AS_GIVEN)[2], method="as printed"
    )
    mean = call("VAEEncode", vae=vae, pixels=torch.cat([PHOTO, OTHER]))[0]["samples"].mean(0)
    assert kit.cosine(kit.stock(model=fused, latent_image=latent, steps=30, scheduler="karras"), mean) > 0.995


def test_large_sources_are_sampled_at_the_models_own_size():
    image, _, sources = fuse(picture(size=(1500, 1000), count=2))
    latent = call("FIGD_JointSourceFusion", model=kit.pocket()[0], vae=Pooling(), sources=sources)[1]
    assert latent["samples"].shape == (1, 4, 78, 52)
    torch.testing.assert_close(call("FIGD_FusionDecode", samples=latent, vae=Pooling(), sources=sources)[0], image)


def test_a_single_frame_5d_model_can_fuse():
    image, _, sources = fuse(picture(count=2))
    wan = seeded.diffusion_model("wan")
    texts = {"positive": wan.conditioning, "negative": wan.conditioning}
    torch.testing.assert_close(
        sampled(sources, wan.model, sampler=texts, vae=seeded.vae("wan"), fidelity=1.0), image, atol=1e-3, rtol=0
    )


def in_pixel_space():
    """A model and a VAE with the latent format of Chroma Radiance. Only their shapes are used."""
    model = kit.pocket()[0].clone()
    model.add_object_patch("latent_format", comfy.latent_formats.ChromaRadiance())
    return model, comfy.sd.VAE({"pixel_space_vae": torch.ones(())})


def test_a_pixel_space_model_is_sampled_at_a_megapixel_in_whole_patches():
    model, vae = in_pixel_space()
    image, _, sources = fuse(picture(size=(1500, 1000), count=2))
    latent = call("FIGD_JointSourceFusion", model=model, vae=vae, sources=sources)[1]
    assert latent["samples"].shape == (1, 3, 1248, 832)
    torch.testing.assert_close(call("FIGD_FusionDecode", samples=latent, vae=vae, sources=sources)[0], image)


@pytest.mark.parametrize("size", [(600, 620), (519, 1037), (23, 900), (777, 40), (1, 1)])
def test_sources_of_every_size_can_be_decoded(size):
    image, _, sources = fuse(picture(size=size, count=2))
    for (model, vae), megapixels in product((in_pixel_space(), (kit.pocket()[0], Pooling())), (0.0, 0.07)):
        latent = call("FIGD_JointSourceFusion", model=model, vae=vae, sources=sources, megapixels=megapixels)[1]
        torch.testing.assert_close(call("FIGD_FusionDecode", samples=latent, vae=vae, sources=sources)[0], image)


def test_full_fidelity_keeps_every_known_pixel_beside_a_gap():
    known = (COLUMNS < 45) | (COLUMNS >= 83)
    image, _, sources = fuse(PHOTO, mask_a=known.float())
    model, latent = call("FIGD_JointSourceFusion", model=kit.pocket()[0], vae=kit.pocket()[2], sources=sources, fidelity=1.0)
    samples = call("KSampler", **kit.settings(model=model, latent_image=latent))[0]
    result = call("FIGD_FusionDecode", samples=samples, vae=kit.pocket()[2], sources=sources)[0]
    assert levels(result, PHOTO)[known[0]].max() < 0.01
    assert texture(result[:, :, 52:76]) > 3 * texture(image[:, :, 52:76])


def test_seam_sets_the_width_that_is_repainted():
    image, _, sources = fuse(PHOTO, OTHER, **HALVES)
    none, narrow, wide = ((levels(sampled(sources, seam=seam), image).mean(0) > 5).sum() for seam in (0, 20, 50))
    assert none == 0
    # The decoder spreads a change by a cell and a half on either side.
    assert 8 <= narrow <= 0.2 * 128 + 24
    assert narrow + 12 < wide <= 0.5 * 128 + 24


@pytest.mark.parametrize("fidelity", [0.9, 0.3])
def test_what_is_protected_is_not_repainted(fidelity):
    image, _, sources = fuse(PHOTO, OTHER, **HALVES)
    protected = (COLUMNS > 20) & (COLUMNS < 67)
    changes = [levels(sampled(sources, fidelity=fidelity, protect=mask), image) for mask in (protected.float(), None)]
    assert changes[0][protected[0]].max() < 0.01
    assert changes[0][:, 67:75].mean() > 3
    assert changes[1][protected[0]].mean() > 2


def test_a_cut_out_over_a_ground_has_a_seam_to_heal():
    image, _, sources = fuse(PHOTO, OTHER, mask_a=kit.left_half(128))
    cut, healed = ((x[:, :, 64] - x[:, :, 63]).abs().mean() for x in (image, sampled(sources)))
    assert healed < 0.5 * cut


class Misreporting(Pooling):
    """As TAEF2 loaded as a VAE, whose real ratio is twice what it reports."""

    def spacial_compression_decode(self):
        return 4


def test_a_vae_that_misreports_its_ratio_is_measured():
    image, _, sources = fuse(PHOTO, OTHER)
    latent = call("FIGD_JointSourceFusion", model=kit.pocket()[0], vae=Misreporting(), sources=sources)[1]
    torch.testing.assert_close(call("FIGD_FusionDecode", samples=latent, vae=Misreporting(), sources=sources)[0], image)


@pytest.mark.parametrize("mark", ["flow_map", "time_r_in"], ids=["FLUX 3", "Hunyuan"])
def test_a_flow_map_is_asked_only_at_the_scheduled_levels(mark, monkeypatch):
    model, on_schedule = as_flow(kit.pocket()[0]), []
    monkeypatch.setattr(model.model.diffusion_model, mark, True, raising=False)

    def watched(apply, given):
        on_schedule.append(given["timestep"][0] in given["c"]["transformer_options"]["sample_sigmas"])
        return apply(given["input"], given["timestep"], **given["c"])

    model.set_model_unet_function_wrapper(watched)
    image, _, sources = fuse(PHOTO, OTHER)
    assert levels(sampled(sources, model, sampler={"steps": 4}), image).mean() < 1
    assert on_schedule and all(on_schedule)
