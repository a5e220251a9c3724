"""Guidance in inpainting, tiled, batched and split graphs, and the laws that hold for every energy in any of them."""

import re
from functools import cache

import comfy.samplers
import pytest
import torch
from comfy import model_sampling

import kit
from comfyui_figd.host.sampling import guiding
from comfyui_figd.host.sampling.redrawing import denoise_of
from comfyui_figd.host.sampling.run import _noise_of
from kit import ENERGIES, PHOTO, decoded, guided, make, options, palette, patched, stock
from tools import pictures
from tools.inprocess import call
from tools.models.pocket_flow import as_flow

pytestmark = pytest.mark.usefixtures("short_descents")

SMALL, SMALL_PHOTO = {"side": 32}, PHOTO[:, ::2, ::2]
every_energy = pytest.mark.parametrize("kind", ENERGIES)


@cache
def usual(kind):
    return guided(make(kind), **SMALL)[0]


def usual_effect(kind):
    return rms(usual(kind) - stock(**SMALL))


def encoded(image, **more):
    return call("VAEEncode", pixels=image, vae=kit.pocket()[2])[0] | more


def flat(*color):
    return torch.tensor(color, dtype=torch.float32).expand(1, 64, 64, 3)


def rms(x):
    return x.square().mean().sqrt()


def effect(energy, **inputs):
    return rms(guided(energy, **inputs)[0] - stock(**inputs))


def advanced(model, latent, **span):
    inputs = {name: value for name, value in kit.settings(model=model, latent_image=latent).items() if name != "seed"}
    return call("KSamplerAdvanced", noise_seed=1, **inputs | span)[0]


def custom(model, sigmas, latent=None, add_noise=True):
    run = {name: value for name, value in kit.settings(model=model).items() if name in ("model", "positive", "negative", "cfg")}
    latent = latent or kit.settings()["latent_image"]
    sampler = call("KSamplerSelect")[0]
    return call("SamplerCustom", sampler=sampler, sigmas=torch.tensor(sigmas), latent_image=latent, add_noise=add_noise, **run)


@every_energy
def test_a_mask_of_ones_equals_no_mask(kind):
    torch.testing.assert_close(guided(make(kind, mask=torch.ones(1, 64, 64)), **SMALL)[0], usual(kind))


@every_energy
def test_under_a_noise_mask_of_zeros_nothing_changes(kind):
    latent = encoded(SMALL_PHOTO, noise_mask=torch.zeros(1, 1, 64, 64))
    result, report = guided(make(kind), latent_image=latent)
    torch.testing.assert_close(result, stock(latent_image=latent))
    assert "noise mask protects all" in report


@every_energy
def test_a_picture_in_a_batch_equals_that_picture_alone(kind):
    # The host's own arithmetic differs a little with the batch's size, and Style's descent magnifies that.
    allowed = 0.25 if kind == "Style" else 0.1
    assert rms(guided(make(kind), batch=2, **SMALL)[0][:1] - usual(kind)) < allowed * usual_effect(kind)


@every_energy
@pytest.mark.parametrize("at", [2, 4])
def test_a_run_split_in_two_equals_the_whole(kind, at):
    model = patched(make(kind))
    noisy = advanced(model, kit.settings(**SMALL)["latent_image"], end_at_step=at, return_with_leftover_noise="enable")
    joined = advanced(model, noisy, start_at_step=at, add_noise="disable")["samples"]
    assert rms(joined - usual(kind)) < 0.1 * usual_effect(kind)


@every_energy
def test_the_effect_grows_with_the_weight(kind):
    assert 0 < effect(make(kind, weight=0.05), **SMALL) < effect(make(kind, weight=0.3), **SMALL) < usual_effect(kind)


@every_energy
def test_the_effect_shrinks_with_the_denoise(kind):
    energy = make(kind, image=None) if kind == "Keep" else make(kind)
    light, strong = (effect(energy, latent_image=encoded(SMALL_PHOTO), denoise=denoise) for denoise in (0.1, 0.7))
    assert light < 0.5 * strong


@pytest.mark.parametrize("kind", ["Style", "Palette", "Keep", "Restore"])
def test_a_painters_weight_is_about_linear_and_has_no_step(kind):
    half, nearly = (effect(make(kind, weight=weight), **SMALL) / usual_effect(kind) for weight in (0.5, 0.95))
    assert 0.35 < half < 0.8 and 0.88 < nearly < 1.05


@pytest.mark.parametrize("kind", ["Style", "Palette", "Keep"])
def test_a_second_pass_split_in_two_equals_the_whole(kind):
    model, start = patched(make(kind, image=None) if kind == "Keep" else make(kind)), encoded(SMALL_PHOTO)
    whole, plain = (advanced(each, start, steps=20, start_at_step=15)["samples"] for each in (model, kit.pocket()[0]))
    noisy = advanced(model, start, steps=20, start_at_step=15, end_at_step=18, return_with_leftover_noise="enable")
    joined = advanced(model, noisy, steps=20, start_at_step=18, add_noise="disable")["samples"]
    assert rms(joined - whole) < 0.1 * rms(whole - plain)


@pytest.mark.parametrize("scheduler", comfy.samplers.KSampler.SCHEDULERS)
@pytest.mark.parametrize("shift", [None, 6.0], ids=["eps", "flow"])
def test_the_denoise_is_known_on_every_model_and_scheduler(scheduler, shift, monkeypatch):
    known = []
    monkeypatch.setattr(guiding, "denoise_of", lambda *given: known.append(denoise_of(*given)) or known[-1])
    model = as_flow(kit.pocket()[0], shift) if shift else kit.pocket()[0]
    run = {"model": model, "scheduler": scheduler, "latent_image": encoded(SMALL_PHOTO), "steps": 2, "cfg": 1.0}
    guided(kit.nudged(), denoise=0.25, **run)
    assert known == [pytest.approx(0.25, abs=0.03)]


@pytest.mark.parametrize("shift", [None, 6.0], ids=["eps", "flow"])
def test_sigmas_that_were_typed_get_the_models_own_percent(shift):
    sampling = (as_flow(kit.pocket()[0], shift) if shift else kit.pocket()[0]).get_model_object("model_sampling")
    assert denoise_of(torch.tensor([sampling.percent_to_sigma(0.75), 0.0]), sampling) == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("kind", ["Restore", "Palette"])
@pytest.mark.parametrize(("shift", "scheduler"), [(6.0, "simple"), (None, "karras")])
def test_a_tile_at_a_low_denoise_stays_a_light_pass(kind, shift, scheduler):
    whole = torch.cat([flat(0.4, 0.6, 0.9), flat(0.4, 0.25, 0.1)], 1)[:, ::2]
    model = as_flow(kit.pocket()[0], shift) if shift else kit.pocket()[0]
    run = {"model": model, "scheduler": scheduler, "latent_image": encoded(flat(0.4, 0.6, 0.9)), "denoise": 0.25}
    assert rms(decoded(guided(make(kind, image=whole), **run)[0]) - decoded(stock(**run))) < 0.08


def test_a_noise_scale_that_grows_with_the_picture_is_measured():
    class Growing(model_sampling.CONST):
        def noise_scaling(self, sigma, noise, latent_image, max_denoise=False):
            return super().noise_scaling(sigma, noise * noise.shape[-1] / 16, latent_image)

    assert _noise_of(Growing(), torch.Size([2, 3, 64, 64])) == (True, 4.0)
    assert _noise_of(model_sampling.EPS(), torch.Size([1, 4, 8, 8])) == (False, 1.0)


def test_a_feathered_noise_mask_feathers_the_guidance():
    latent = encoded(PHOTO, noise_mask=torch.linspace(0, 1, 64).expand(1, 1, 64, 64))
    change = (guided(palette(), latent_image=latent)[0] - stock(latent_image=latent)).square().mean((0, 1, 2)).sqrt()
    assert change[0] < 0.1 * change[-1]
    assert change[1] < 0.3 * change[-1]


def test_a_palette_in_a_hole_does_not_make_up_for_the_protected_part():
    hole = torch.zeros(1, 1, 64, 64)
    hole[..., 16:48, 16:48] = 1
    latent = encoded(pictures.as_tensor(pictures.sample("coffee"), 128), noise_mask=hole)
    inside = decoded(guided(palette("black, gray, white"), latent_image=latent)[0])[0, 44:84, 44:84]
    assert inside.mean((0, 1)).std() < 0.04


def test_references_that_place_things_pair_up_with_the_batch():
    colors = decoded(guided(make("Restore", image=torch.cat([flat(1, 0, 0), flat(0, 0, 1)])), batch=2)[0]).mean((1, 2))
    torch.testing.assert_close(colors, torch.tensor([[1.0, 0, 0], [0, 0, 1]]), atol=0.15, rtol=0)
    drawings = torch.cat([pictures.as_tensor(pictures.drawing(petals), 128) for petals in (3, 8)])
    both = guided(make("Sketch", image=drawings), batch=2)[0]
    assert torch.equal(both[1], guided(make("Sketch", image=drawings[1:]), batch=2)[0][1])


def test_a_tile_is_not_turned_into_the_whole_picture():
    whole = torch.cat([flat(0.4, 0.6, 0.9), flat(0.4, 0.25, 0.1)], 1)[:, ::2]
    run = {"latent_image": encoded(flat(0.4, 0.6, 0.9)), "denoise": 0.25}
    restored, report = guided(make("Restore", image=whole), **run)
    torch.testing.assert_close(restored, stock(**run))
    assert "restoration was skipped for picture 1: it is not laid out like the reference" in report
    assert "skipped" not in guided(make("Restore", image=whole), **run | {"latent_image": encoded(whole)})[1]
    tile = decoded(guided(make("Palette", image=whole), **run)[0])
    assert (tile[..., 2] > tile[..., 0] + 0.2).all()


def test_at_a_denoise_of_nearly_nothing_a_palette_moves_no_more_than_the_sampler():
    run = {"latent_image": encoded(PHOTO), "denoise": 0.01}
    assert effect(palette(), **run) < rms(stock(**run) - run["latent_image"]["samples"])


def test_a_picture_taken_from_a_batch_keeps_its_own_mask():
    masks = torch.cat([kit.left_half(), 1 - kit.left_half()])
    second = call("LatentFromBatch", samples=kit.settings(batch=2)["latent_image"], batch_index=1, length=1)[0]
    expected = guided(palette(mask=masks[1:]), latent_image=second)[0]
    assert torch.equal(stock(model=patched(palette(mask=masks)), latent_image=second), expected)


def test_an_empty_mask_or_a_count_that_does_not_fit_is_reported():
    masks = torch.cat([kit.left_half(), 0 * kit.left_half()])
    assert "palette was skipped for picture 2: its mask is empty there" in guided(palette(mask=masks), batch=2)[1]
    assert "palette has 2 masks for a batch of 3, which got number 1, 2, 1" in guided(palette(mask=masks), batch=3)[1]


@pytest.mark.parametrize("method", ["figd", "mpgd"])
def test_the_last_descent_of_sigmas_that_rise_again_is_guided(method):
    model, down = patched(palette(), options=options(method=method)), [8.0, 3.0, 1.5, 0.7, 0.3, 0.1]
    for sigmas, run in (([*down, *down, 0.0], {}), ([*down[:0:-1], *down, 0.0], {"latent": encoded(PHOTO), "add_noise": False})):
        ours, plain = (
            kit.energy_of(decoded(custom(each, sigmas, **run)[0]["samples"]), palette()) for each in (model, kit.pocket()[0])
        )
        assert ours < 0.8 * plain


def test_denoised_output_equals_output_when_sigma_ends_at_0():
    output, denoised = custom(patched(palette()), [8.0, 2.0, 0.5, 0.0])
    assert torch.equal(output["samples"], denoised["samples"])


def test_with_its_only_energy_bypassed_the_sampler_gives_the_stock_picture_and_says_so():
    latent, report = guided(None)
    assert torch.equal(latent, stock())
    assert "No energy is connected, or it is bypassed or muted" in report
    assert torch.equal(stock(model=patched(None)), stock())


def guided_steps(energy, **inputs):
    """The steps, from 0, in which a custom energy is differentiated; and the report."""
    model, calls, steps = kit.pocket()[0].clone(), [], []
    model.set_model_sampler_post_cfg_function(lambda args: calls.append(1) or args["denoised"])

    def loss(view):
        steps.extend([len(calls) - 1] * view.image.requires_grad)
        return view.image.square().mean((1, 2, 3))

    return steps, guided(kit.custom(loss, **energy), model=model, **inputs)[1]


def test_nothing_outside_a_window_is_guided_unless_it_holds_no_step_and_then_the_report_says_so():
    steps, report = guided_steps({"start": 0.9}, steps=20)
    assert steps and min(steps) == 18
    assert "instead" not in report
    steps, report = guided_steps({"start": 0.4, "end": 0.6}, steps=4)
    assert set(steps) == {1}
    assert "custom: no step starts between 0.4 and 0.6, so it acted in step 2 instead" in report


@pytest.mark.parametrize("sampler", ["euler", "heun"])
def test_time_travel_kicks_once_each_time_it_takes_a_step(sampler):
    def kicks(times):
        return len(
            guided_steps(
                {"start": 0.3, "end": 0.6}, steps=10, sampler_name=sampler, options=options(method="mpgd", time_travel=times)
            )[0]
        )

    assert (kicks(1), kicks(3)) == (3, 9)


@pytest.mark.parametrize("sampler", comfy.samplers.KSampler.SAMPLERS)
def test_time_travel_leaves_no_noise_or_is_refused(sampler):
    run = {"sampler_name": sampler, "cfg": 1.0, "steps": 6, "side": 32}
    try:
        latent = guided(palette(end_percent=0.3, weight=0.01), options=options(time_travel=3), **run)[0]
    except ValueError as error:
        assert "uni_pc" in sampler and "cannot travel in time" in str(error)
    else:
        assert latent.std() < max(1.5, 1.3 * stock(**run).std())


def test_styles_colour_helper_scales_with_color_and_has_no_vote_in_measure():
    def helper_effect(color):
        return rms(guided(kit.style(color=color)[1:], options=options(method="mpgd"))[0] - stock())

    assert helper_effect(0.05) < 0.15 * helper_effect(1.0)
    batch, energy = kit.picture(count=4), kit.style(color=0.05)
    assert call("FIGD_Measure", image=batch, energy=energy)[1] == call("FIGD_Measure", image=batch, energy=energy[:1])[1]


@pytest.mark.parametrize("weight", [1.0, -1.0])
def test_in_measure_a_picture_whose_mask_is_empty_comes_last(weight):
    energy = palette(mask=torch.cat([0 * kit.left_half(), kit.left_half()]), weight=weight)
    assert re.match(
        r"1\. picture 2, .*\n2\. picture 1, palette: nothing", call("FIGD_Measure", image=kit.picture(count=2), energy=energy)[1]
    )


def test_an_energy_that_rises_during_the_run_gets_a_warning():
    count = iter(range(1000))
    assert "custom rose during the run" in guided(kit.custom(lambda view: view.image.square().mean((1, 2, 3)) + next(count)))[1]
