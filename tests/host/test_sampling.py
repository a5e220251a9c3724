"""Guidance through the nodes, on the pocket model."""

import re

import comfy.samplers
import pytest
import torch

import kit
from comfyui_figd.samplers.methods import METHODS
from kit import decoded, energy_of, gain, guided, options, palette, patched, stock
from tools.inprocess import call
from tools.models.pocket_flow import as_flow

pytestmark = pytest.mark.usefixtures("short_descents")


@pytest.mark.parametrize("idle", [{"strength": 0.0}, {"weight": 0.0}])
def test_strength_or_weight_zero_is_the_stock_sampler_and_loads_nothing(idle):
    import comfy.model_management

    energy = kit.style(network=kit.fresh_network("vit"), weight=idle.get("weight", 1.0))
    latent, report = guided(energy, strength=idle.get("strength", 1.0), sampler_name="euler_ancestral")
    assert torch.equal(latent, stock(sampler_name="euler_ancestral"))
    assert "style was skipped: its weight or the strength is 0" in report
    assert not [p for p in comfy.model_management.loaded_models() if energy[0]["models"][0] in p.model.modules()]


def test_the_model_patch_in_the_stock_sampler_equals_our_sampler():
    energy = kit.style()
    assert torch.equal(stock(model=patched(energy)), guided(energy)[0])


def test_the_report_gives_steps_energies_decoder_and_time():
    report = guided(palette(), steps=10)[1]
    assert re.match(r"FIGD: guided 2 of 10 steps with 'figd'; the energies added \d+\.\d\d s\.", report)
    line = r"palette: (\S+) -> (\S+) in 2 steps, from the model's prediction in step 4 to the decoded result"
    before, after = map(float, re.search(line, report).groups())
    assert after < 0.2 * before
    assert "Decoder: tiny (taepocket_decoder.safetensors)" in report and "Warning" not in report


@pytest.mark.parametrize("kind", ["Style", "Palette", "Restore", "Sketch"])
def test_the_reports_last_figure_is_that_of_the_decoded_result(kind):
    latent, report = guided(energy := kit.make(kind), side=32)
    assert float(re.search(r"-> (\S+)", report)[1]) == pytest.approx(energy_of(decoded(latent), energy), rel=0.01)


def test_a_report_names_no_helper_term():
    reports = [
        guided(kit.style(**inputs), side=32)[1] for inputs in ({"weight": 0.0}, {"start_percent": 0.42, "end_percent": 0.44})
    ]
    assert all("Warning: style" in report and "style colour" not in report for report in reports)


@pytest.mark.parametrize("name", comfy.samplers.KSampler.SAMPLERS)
def test_every_stock_sampler_lowers_the_energy(name):
    assert gain(kit.nudged(), sampler_name=name, steps=8, cfg=1.0 if "cfg_pp" in name else 3.0) < 0.6


@pytest.mark.parametrize("name", comfy.samplers.KSampler.SCHEDULERS)
def test_every_stock_scheduler_lowers_the_energy(name):
    assert gain(kit.nudged(), scheduler=name, steps=8, side=32) < 0.4


def test_cfg_plus_plus_is_guided_as_its_plain_twin():
    twins = [
        guided(kit.nudged(), sampler_name=name, cfg=1.0, negative=kit.text("daisy"))[0] for name in ("euler", "euler_cfg_pp")
    ]
    torch.testing.assert_close(*twins, atol=0.05, rtol=0)


@pytest.mark.parametrize("guider", ["BasicGuider", "CFGGuider", "DualCFGGuider", "PerpNegGuider"])
def test_sampler_custom_advanced_is_guided_with_each_stock_guider(guider):
    daisy, blank = kit.text("daisy"), kit.text("")
    texts = {
        "BasicGuider": {"conditioning": daisy},
        "CFGGuider": {"positive": daisy, "negative": blank, "cfg": 3.0},
        "DualCFGGuider": {
            "cond1": daisy,
            "cond2": kit.text("photo"),
            "negative": blank,
            "cfg_conds": 3.0,
            "cfg_cond2_negative": 2.0,
        },
        "PerpNegGuider": {"positive": daisy, "negative": kit.text("rose"), "empty_conditioning": blank, "cfg": 3.0},
    }[guider]

    def run(model):
        inputs = {
            "noise": call("RandomNoise")[0],
            "sampler": call("KSamplerSelect")[0],
            "sigmas": call("BasicScheduler", model=model, steps=8)[0],
        }
        outputs = call(
            "SamplerCustomAdvanced",
            guider=call(guider, model=model, **texts)[0],
            latent_image=kit.settings()["latent_image"],
            **inputs,
        )
        return [energy_of(decoded(latent["samples"]), kit.nudged()) for latent in outputs]

    assert max(run(patched(kit.nudged()))) < 0.4 * min(run(kit.pocket()[0]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("times", [1, 2])
def test_every_method_lowers_the_energy_with_and_without_time_travel(method, times):
    # Time travel draws noise of its own, so the comparison is with the same run, barely guided.
    run = {"options": options(method=method, time_travel=times), "steps": 8, "sampler_name": "euler_ancestral"}
    pushed, barely = (energy_of(decoded(guided(palette(), strength=strength, **run)[0]), palette()) for strength in (1.0, 1e-6))
    assert pushed < 0.95 * barely


@pytest.mark.parametrize("method", ["mpgd", "freedom"])
@pytest.mark.parametrize(("cfg", "prompt"), [(1.0, "daisy"), (3.0, "")], ids=["cfg 1", "equal prompts"])
def test_the_baselines_guide_where_their_published_scale_is_undefined(method, cfg, prompt):
    assert gain(palette(), options=options(method=method), steps=8, cfg=cfg, positive=kit.text(prompt)) < 0.95


def test_time_travel_repeats_only_the_steps_of_its_window():
    model, sigmas = kit.pocket()[0].clone(), []
    model.set_model_sampler_post_cfg_function(lambda args: sigmas.append(args["sigma"].item()) or args["denoised"])
    guided(palette(), model=model, steps=10, options=options(time_travel=3))
    assert [sigmas.count(sigma) for sigma in dict.fromkeys(sigmas)] == [1, 1, 1, 3, 3, 3, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "way", [{"steps": 4, "cfg": 1.0, "scheduler": "simple"}, {"sampler_name": "lcm", "steps": 8, "cfg": 1.0}]
)
def test_few_steps_at_cfg_1_work_on_both_kinds_of_model(way):
    assert gain(palette(start_percent=0.0), model=as_flow(kit.pocket()[0]), **way) < 0.3
    assert gain(palette(), **way) < 0.3


@pytest.mark.parametrize("steps", [1, 4])
def test_in_very_few_steps_the_model_still_draws_on_from_styles_strokes(steps):
    def last_prediction(energy):
        model, seen = kit.pocket()[0].clone(), []
        model.set_model_sampler_post_cfg_function(lambda args: seen.append(args["denoised"]) or args["denoised"])
        report = guided(energy, model=model, steps=steps, scheduler="sgm_uniform")[1]
        return energy_of(decoded(seen[-1]), kit.style()), report

    (drawn, report), (plain, _) = last_prediction(kit.style(finish=0.0)), last_prediction(None)
    assert drawn < 0.9 * plain and "Warning" not in report


def test_an_image_is_guided_the_same_whatever_else_is_in_its_batch():
    def last_of(indices):
        latent = {"samples": torch.zeros(len(indices), 4, 8, 8), "batch_index": indices}
        return guided(kit.style(), latent_image=latent)[0][-1]

    assert torch.equal(last_of([0, 2]), last_of([1, 2]))
    assert kit.cosine(last_of([2]), last_of([0, 2])) > 0.99


def test_two_masked_palettes_each_colour_their_own_half():
    energy = palette("blue", look="flat", mask=1 - kit.left_half(), energy=palette("red", look="flat", mask=kit.left_half()))
    image = decoded(guided(energy, steps=10)[0])[0]
    assert image[:, :24].mean((0, 1)).tolist() == pytest.approx([1, 0, 0], abs=0.25)
    assert image[:, 40:].mean((0, 1)).tolist() == pytest.approx([0, 0, 1], abs=0.25)


def test_each_image_of_a_batch_takes_its_own_mask():
    blue = decoded(guided(palette("blue", mask=torch.cat([kit.left_half(), 1 - kit.left_half()])), batch=2, steps=10)[0])[..., 2]
    assert blue[0, :, :24].mean() > blue[1, :, :24].mean() + 0.2 and blue[1, :, 40:].mean() > blue[0, :, 40:].mean() + 0.2


def test_a_negative_weight_moves_away_and_stops():
    assert 1.2 < gain(palette("darkgreen, olivedrab, white", weight=-1.0), steps=12) < 8
    assert guided(palette("darkgreen, olivedrab, white", weight=-10.0), steps=12)[0].std() < 2.5


def test_strength_has_a_wide_usable_range():
    weak, normal, strong = (gain(palette(), strength=strength, steps=10) for strength in (0.2, 1.0, 8.0))
    assert normal < weak < 1 and strong < 1.1 * normal


def test_img2img_is_guided_and_a_noise_mask_protects_the_rest():
    source = stock(seed=5)
    latent = {"samples": source, "noise_mask": kit.left_half()[None]}
    result = guided(palette(), latent_image=latent, denoise=0.7)[0]
    torch.testing.assert_close(result[..., 4:], source[..., 4:], atol=1e-4, rtol=0)
    half = palette(mask=kit.left_half())
    assert energy_of(decoded(result), half) < 0.5 * energy_of(decoded(stock(latent_image=latent, denoise=0.7)), half)


def test_percent_means_what_it_means_on_apply_controlnet():
    controlnet = call("ControlNetLoader", control_net_name="pocket_canny.safetensors")[0]
    texts = {"positive": kit.text("daisy"), "negative": kit.text("")}
    applied = call(
        "ControlNetApplyAdvanced", control_net=controlnet, image=kit.picture(), start_percent=0.1, end_percent=0.8, **texts
    )
    energy, controlled = palette(start_percent=0.1, end_percent=0.8), []
    with controlnet.control_model.register_forward_hook(lambda *_: controlled.append(1)):
        run = {"steps": 12, "scheduler": "karras", "cfg": 1.0, "options": options(method="mpgd")}
        report = guided(energy, positive=applied[0], negative=applied[1], **run)[1]
    assert 0 < len(controlled) < 12
    assert f"guided {len(controlled)} of 12" in report


def test_a_window_that_holds_no_step_is_reported_and_costs_nothing():
    energy = kit.custom(lambda view: pytest.fail("measured outside its window"), start=0.0, end=0.3)
    latent, report = guided(energy, denoise=0.3)
    assert "custom guided no step" in report and torch.equal(latent, stock(denoise=0.3))
    assert "took no steps" in guided(palette(), denoise=0.0)[1]


def test_style_works_with_the_stock_controlnet_and_the_edges_are_still_followed():
    from benchmarks.judges.content import edge_score

    def edges(latent):
        return call("Canny", image=decoded(latent), low_threshold=0.2, high_threshold=0.5)[0].cpu()

    def followed(latent):
        return edge_score(*(e[..., 0][:, None] > 0.5 for e in (edges(latent), wanted)), tolerance=1)

    wanted, controlnet = (
        edges(stock(side=128, seed=9, steps=10)),
        call("ControlNetLoader", control_net_name="pocket_canny.safetensors")[0],
    )
    applied = call(
        "ControlNetApplyAdvanced", positive=kit.text("daisy"), negative=kit.text(""), control_net=controlnet, image=wanted
    )
    texts = dict(zip(("positive", "negative"), applied, strict=True))
    assert followed(guided(kit.style(), side=128, **texts)[0]) > 1.3 * followed(guided(kit.style(), side=128)[0])
    assert gain(kit.style(), side=128, **texts) < 0.9


@pytest.mark.parametrize(
    "change",
    [{"seed": 2}, {"steps": 7}, {"cfg": 2.0}, {"sampler_name": "heun"}, {"scheduler": "karras"}, {"denoise": 0.8}],
    ids=str,
)
def test_each_stock_widget_does_what_it_does_on_the_stock_sampler(change):
    ours = guided(palette(), **change)[0]
    assert torch.equal(ours, stock(model=patched(palette()), **change))
    assert not torch.equal(ours, guided(palette())[0])


@pytest.mark.parametrize(
    ("settings", "updates"),
    [({}, 16), ({"inner_steps": 2}, 32), ({"method": "mpgd"}, 8), ({"method": "lgd_mc", "draws": 3}, 24)],
    ids=str,
)
def test_the_options_set_how_often_an_energy_is_differentiated(settings, updates):
    wanted = []
    energy = kit.custom(lambda view: wanted.append(view.image.requires_grad) or view.image.square().mean((1, 2, 3)), lands=True)
    del energy[0]["updates"]
    guided(energy, options=options(**settings), steps=10, side=32)
    assert sum(wanted) == updates


def test_the_travel_window_moves_the_steps_that_are_repeated():
    model, sigmas = kit.pocket()[0].clone(), []
    model.set_model_sampler_post_cfg_function(lambda args: sigmas.append(args["sigma"].item()) or args["denoised"])
    guided(palette(), model=model, steps=10, options=options(time_travel=2, travel_start=0.1, travel_end=0.3))
    assert [sigmas.count(sigma) for sigma in dict.fromkeys(sigmas)] == [1, 2, 2, 1, 1, 1, 1, 1, 1, 1]


def test_each_text_and_each_degradation_is_served_best_by_its_own_energy():
    def advantages(first, second):
        ours, theirs = (decoded(guided(energy)[0]) for energy in (first, second))
        return energy_of(theirs, first) - energy_of(ours, first), energy_of(ours, second) - energy_of(theirs, second)

    restorations = (
        kit.make("Restore", image=kit.picture(), degradation=kind, amount=16.0) for kind in ("downscale", "grayscale")
    )
    assert min(advantages(*restorations)) > 0
    # A seeded network's texts are much alike, so one picture may be better for both. The sum cancels that.
    texts = (
        call("FIGD_TextEnergy", network=kit.network("clip"), text=text)[0] for text in ("rose", "an old man by the grey sea")
    )
    assert sum(advantages(*texts)) > 0.002


def test_measure_ranks_by_all_of_its_terms_and_their_weights():
    red, blue = torch.tensor([[1.0, 0, 0], [0, 0, 1.0]]).view(2, 1, 1, 1, 3).expand(2, 1, 32, 32, 3)
    for weights, best in (((2.0, 1.0), red), ((1.0, 2.0), blue), ((1.0, -1.0), red)):
        energy = palette("blue", weight=weights[1], energy=palette("red", weight=weights[0]))
        assert torch.equal(call("FIGD_Measure", image=torch.cat([blue, red]), energy=energy)[0][:1], best)
