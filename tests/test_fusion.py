"""Fusing sources, without the model and with it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import kit
from benchmarks import fusion_scores
from benchmarks.fusion import pairs
from comfyui_figd.fusion import pixels, pyramid, separable
from comfyui_figd.fusion.modes import MODES
from kit import picture
from tools import pictures, seeded
from tools.inprocess import call
from tools.layout import DATA
from tools.pocket_flow import as_flow

PHOTO = pictures.as_tensor(pictures.sample("astronaut"), 128)
OTHER = pictures.as_tensor(pictures.sample("coffee"), 128)
COLUMNS = torch.arange(128).expand(1, 128, 128)
GAP = {"mask_a": (COLUMNS < 48).float(), "mask_b": (COLUMNS >= 80).float()}
FLOORS = {"infrared": (0.63, 0.88), "medical": (0.69, 0.84), "focus": (0.74, 1.35), "exposure": (0.82, 1.54)}

modes = st.sampled_from(list(MODES))
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def fuse(a, b=None, mode="blend", **inputs):
    return call("FIGD_FuseSources", image_a=a, image_b=b, mode=mode, **inputs)


def sampled(sources, model=None, energy=None, sampler=None, vae=None, **inputs):
    vae = vae or kit.pocket()[2]
    model, latent = call("FIGD_JointSourceFusion", model=model or kit.pocket()[0], vae=vae, sources=sources, **inputs)
    run = {"model": model, "latent_image": latent, "steps": 10} | (sampler or {})
    samples = kit.guided(energy, **run)[0] if energy else kit.stock(**run)
    return call("FIGD_FusionDecode", samples={"samples": samples}, vae=vae, sources=sources)[0]


def texture(image):
    return image.diff(dim=1).square().mean() + image.diff(dim=2).square().mean()


@pytest.mark.skipif(not (DATA / "fusion").exists(), reason="needs the fusion pairs under FIGD_DATA")
@pytest.mark.parametrize("mode", FLOORS)
def test_the_scores_reach_their_floors(mode):
    qabf, vif = FLOORS[mode]
    scores = [fusion_scores.score(*(255 * x[0].numpy() for x in (fuse(a, b, mode)[0], a, b))) for a, b in pairs(mode)]
    assert np.mean([s["Qabf"] for s in scores]) >= qabf and np.mean([s["VIF"] for s in scores]) >= vif


def convolved(x, taps, stride):
    kernel = torch.tensor(taps) / sum(taps)
    padded = F.pad(x[:, None], (1, stride, 1, stride), mode="replicate")
    return F.conv2d(padded, kernel.outer(kernel)[None, None], stride=stride)[:, 0]


sides = st.sampled_from([1, 2, 3, 8, 37, separable.SMALL_SIDE, separable.SMALL_SIDE + 1, 256])


@given(st.integers(1, 3), sides, sides, st.integers(1, 3), st.integers(0, 2), st.booleans())
def test_the_pyramid_is_binomial_down_and_bilinear_up(count, height, width, times, blur, strided):
    x = picture(size=(height, width)).movedim(-1, 1)[0, :count]
    x = x if strided else x.contiguous()
    small = x
    for taps, stride in [((1, 3, 3, 1), 2)] * times + [((1, 2, 1), 1)] * blur:
        small = convolved(small, taps, stride)
    reduced = pyramid.reduce(x, times, blur)
    torch.testing.assert_close(reduced.mT if times % 2 else reduced, small)
    large = small[None]
    for _ in range(times):
        large = F.interpolate(large, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(pyramid.expand(reduced, x, times), large[0, :, :height, :width])


@given(modes, sizes, st.integers(2, 4), st.sampled_from([0.0, 1.0]))
def test_identical_sources_give_themselves(mode, size, count, brightness):
    image = brightness * picture(size=size)
    torch.testing.assert_close(fuse(image.repeat(count, 1, 1, 1), mode=mode)[0], image, atol=1e-4, rtol=0)


@given(modes, sizes, st.integers(0, 99), st.floats(0, 1), st.booleans())
def test_any_pair_gives_a_picture_in_gamut_whichever_comes_first(mode, size, seed, balance, masked):
    a, b = picture(seed, size), torch.cat([picture(seed + 1, size)[..., :1]] * 3, -1)
    mask = (picture(seed + 2, size)[..., 0] > 0.5).float() if masked else None
    image, weights, _ = fuse(a, b, mode, balance=balance, mask_a=mask)
    assert image.shape == weights.shape == a.shape and image.min() >= 0 and image.max() <= 1
    torch.testing.assert_close(fuse(b, a, mode, balance=1 - balance, mask_b=mask)[0], image, atol=2e-3, rtol=0)


@pytest.mark.parametrize("mode", MODES)
def test_balance_and_masks_choose_between_the_sources(mode):
    distances = [(fuse(PHOTO, OTHER, mode, balance=balance)[0] - PHOTO).abs().mean() for balance in (0.0, 0.3, 0.5, 0.7, 1.0)]
    assert distances == sorted(distances) and distances[0] < 0.01
    hidden = [torch.where(COLUMNS[..., None] < 64, PHOTO, fill) for fill in (0.0, 1.0)]
    torch.testing.assert_close(*(fuse(a, OTHER, mode, mask_a=kit.left_half(128))[0] for a in hidden))


@pytest.mark.parametrize("mode", MODES)
def test_strips_and_matrices_do_not_change_the_picture(mode, monkeypatch):
    sources = picture(size=(83, 101), count=3)
    inputs = {"mode": mode, "balance": 0.4, "mask_b": picture(5, (83, 101))[..., 0]}
    whole = fuse(sources[:2], sources[2:], **inputs)[:2]
    monkeypatch.setattr(pixels, "PIXELS_PER_THREAD", 100)
    monkeypatch.setattr(separable, "SMALL_SIDE", 0)
    torch.testing.assert_close(fuse(sources[:2], sources[2:], **inputs)[:2], whole, atol=0.5 / 255, rtol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("other", [OTHER, OTHER[..., :1]], ids=["colour", "grey"])
def test_a_grey_source_fuses_as_one_that_is_all_but_grey_and_neither_is_changed(mode, other):
    grey = PHOTO[..., :1].repeat(1, 1, 1, 3)
    nearly, before = grey.clone(), other.clone()
    nearly[0, -1, -1, 2] += 1e-5
    torch.testing.assert_close(fuse(grey, other, mode)[0], fuse(nearly, other, mode)[0], atol=1e-3, rtol=0)
    assert torch.equal(grey, PHOTO[..., :1].expand_as(grey)) and torch.equal(other, before)


@pytest.mark.parametrize("mode", MODES)
def test_the_weight_map_shows_each_source_in_its_own_colour(mode):
    thirds = torch.stack([(COLUMNS[0] // 43 == index).float() for index in range(3)])
    weights = fuse(picture(size=(128, 128), count=3), mode=mode, mask_a=thirds)[1]
    torch.testing.assert_close(weights[0, 64, [20, 64, 108]], torch.tensor(pixels.SOURCE_COLORS[:3]), atol=1e-3, rtol=0)


def test_a_hot_object_in_a_dark_saturated_area_is_bright_and_keeps_the_hue():
    visible, thermal = torch.tensor([0.0, 0.05, 0.35]).expand(1, 96, 96, 3), torch.zeros(1, 96, 96, 1)
    thermal[:, 40:56, 40:56] = 0.95
    image = fuse(thermal, visible, "infrared")[0][0]
    assert image[48, 48].min() > 0.7 and image[4, 4].tolist() == pytest.approx([0, 0.05, 0.35], abs=0.05)
    assert (image[..., 2] >= image[..., 1] - 1e-5).all() and (image[..., 1] >= image[..., 0] - 1e-5).all()


def test_a_focus_stack_takes_each_half_from_its_sharp_frame():
    soft = F.avg_pool2d(PHOTO.movedim(-1, 1), 7, 1, 3, count_include_pad=False).movedim(1, -1)
    left = COLUMNS[..., None] < 64
    assert (fuse(PHOTO.where(left, soft), soft.where(left, PHOTO), "focus")[0] - PHOTO).abs().mean() < 0.003


def test_a_chain_a_batch_alpha_and_a_smaller_copy_all_count_as_sources():
    three = picture(count=3)
    chained = fuse(three[2:], sources=fuse(three[:1], three[1:2])[2])[0]
    torch.testing.assert_close((chained, fuse(three)[0]), (three.mean(0, keepdim=True),) * 2)
    rgba = torch.cat([PHOTO, GAP["mask_a"][..., None]], -1)
    torch.testing.assert_close(fuse(rgba, OTHER)[0], fuse(PHOTO, OTHER, mask_a=GAP["mask_a"])[0])
    assert fuse(picture(size=(33, 50)), picture(size=(101, 151)))[0].shape == (1, 101, 151, 3)


REFUSED = {
    r"only one source \(128 x 128\)": lambda: fuse(PHOTO),
    "differ in aspect ratio: 128 x 128, 128 x 64": lambda: fuse(PHOTO, OTHER[:, :64]),
    "The masks leave nothing": lambda: fuse(PHOTO, OTHER, mask_a=torch.zeros(1, 8, 8), mask_b=torch.zeros(1, 8, 8)),
    "'mask_b' has no picture": lambda: fuse(picture(count=2), mask_b=torch.ones(1, 8, 8)),
    "the limits are 64 sources": lambda: fuse(picture(count=65)),
    "Connect this node's LATENT": lambda: sampled(
        fuse(PHOTO, OTHER)[2], sampler={"latent_image": {"samples": torch.zeros(1, 4, 8, 8)}}
    ),
    "Fusion Decode: 'samples' is 128 x 64": lambda: call(
        "FIGD_FusionDecode", samples={"samples": torch.zeros(1, 4, 8, 16)}, vae=kit.pocket()[2], sources=fuse(PHOTO, OTHER)[2]
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_sources_are_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("sampler", ["euler", "euler_ancestral", "dpmpp_2m", "euler_cfg_pp", "uni_pc"])
@pytest.mark.parametrize("flow", [False, True])
def test_full_fidelity_is_the_model_free_picture_at_the_sources_own_size(sampler, flow):
    image, _, sources = fuse(PHOTO[:, :101, :115], OTHER[:, :101, :115], "exposure")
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
    halves = {"mask_a": kit.left_half(128), "mask_b": 1 - kit.left_half(128)}
    image, _, sources = fuse(PHOTO, OTHER, **halves)
    cut, healed = ((x[:, :, 64] - x[:, :, 63]).abs().mean() for x in (image, sampled(sources)))
    assert healed < 0.5 * cut
    assert (sampled(fuse(PHOTO, PHOTO, **halves)[2]) - PHOTO).abs().max() < 0.1


def test_fusion_and_guidance_work_together_in_either_order():
    sources, energy = fuse(PHOTO, OTHER)[2], kit.palette()
    guided_first, guided_last = sampled(sources, kit.patched(energy), fidelity=0.4), sampled(sources, energy=energy, fidelity=0.4)
    assert torch.equal(guided_first, guided_last)
    assert kit.energy_of(guided_last, energy) < 0.5 * kit.energy_of(sampled(sources, fidelity=0.4), energy)


def test_the_printed_formula_gives_the_mean_of_the_sources_latents():
    model, vae = kit.pocket()[0], kit.pocket()[2]
    fused, latent = call(
        "FIGD_JointSourceFusion", model=model, vae=vae, sources=fuse(PHOTO, OTHER, "focus")[2], method="as printed"
    )
    mean = call("VAEEncode", vae=vae, pixels=torch.cat([PHOTO, OTHER]))[0]["samples"].mean(0)
    assert kit.cosine(kit.stock(model=fused, latent_image=latent, steps=30, scheduler="karras"), mean) > 0.995


def test_large_sources_are_sampled_at_the_models_own_size():
    sources = fuse(picture(size=(1500, 1000), count=2))[2]
    latent = call("FIGD_JointSourceFusion", model=kit.pocket()[0], vae=kit.pocket()[2], sources=sources)[1]
    assert latent["samples"].shape == (1, 4, 78, 52)
    torch.testing.assert_close(
        call("FIGD_FusionDecode", samples=latent, vae=kit.pocket()[2], sources=sources)[0], sources.image.movedim(1, -1)
    )


def test_a_single_frame_5d_model_can_fuse():
    image, _, sources = fuse(picture(count=2))
    wan = seeded.diffusion_model("wan")
    texts = {"positive": wan.conditioning, "negative": wan.conditioning}
    torch.testing.assert_close(
        sampled(sources, wan.model, sampler=texts, vae=seeded.vae("wan"), fidelity=1.0), image, atol=1e-3, rtol=0
    )
