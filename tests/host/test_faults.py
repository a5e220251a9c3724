"""Whatever goes wrong, the next run is as a fresh one."""

import gc
import re
import weakref

import comfy.model_management as management
import pytest
import torch

import kit
from comfyui_figd.host.sampling import guiding
from kit import custom, guided, options, palette, stock
from tools.inprocess import call

pytestmark = pytest.mark.usefixtures("short_descents")


def brightness(view):
    return (view.image - 0.9).square().mean((1, 2, 3))


def failing(at, fault, times=1000):
    calls = iter(range(1000))

    def loss(view):
        if at <= next(calls) < at + times:
            fault()
        return brightness(view)

    return custom(loss, start=0.0, lands=True)


def throw(error):
    def fault():
        raise error

    return fault


FAULTS = {
    "cancel": (management.interrupt_current_processing, management.InterruptProcessingException, None),
    "exception": (throw(KeyError("mine")), KeyError, "mine"),
    "memory": (
        throw(torch.OutOfMemoryError("CUDA")),
        torch.OutOfMemoryError,
        r"ran out of memory. Try .*the tiny decoder \(FIGD Options\)",
    ),
}


@pytest.mark.parametrize("method", ["figd", "freedom"])
@pytest.mark.parametrize("kind", FAULTS)
def test_after_a_fault_at_any_step_both_samplers_give_what_they_gave(kind, method):
    energy, (fault, error, message) = kit.make("Keep", energy=kit.make("Text")), FAULTS[kind]

    def results():
        latent = stock(steps=3)
        return latent, kit.decoded(latent), guided(energy, steps=3)[0]

    before = results()
    for step in range(3):
        with pytest.raises(error, match=message):
            guided(energy + failing(step, fault), steps=3, options=options(method=method, decoder="full"))
        assert all(map(torch.equal, results(), before))
    assert not getattr(management, "in_training", False)


def test_running_out_of_memory_unloads_idle_models_and_then_falls_back_to_tiles(caplog):
    def run(times):
        caplog.clear()
        return guided(failing(1, FAULTS["memory"][0], times), side=144, steps=2)[0]

    whole = run(0)
    assert torch.equal(run(1), whole) and "unloading idle models" in caplog.text and "smaller tiles" not in caplog.text
    assert kit.cosine(run(2), whole) > 0.999 and "smaller tiles" in caplog.text


def test_running_out_of_memory_stops_when_nothing_can_shrink():
    tries = []

    def exhaust(view):
        tries.append(1)
        raise torch.OutOfMemoryError("CUDA")

    (term,) = palette()
    with pytest.raises(torch.OutOfMemoryError):
        guided([term | {"bind": lambda canvas: exhaust}], side=256, steps=1, options=options(decoder="full"))
    assert len(tries) == 2


def test_a_gradient_that_is_not_finite_skips_that_image_only_and_is_counted():
    calls = iter(range(1000))
    sometimes = custom(lambda view: brightness(view) * (torch.inf if next(calls) % 2 else 1), start=0.0, lands=True)
    latent, report = guided(sometimes, batch=2)
    assert torch.equal(latent[1], stock(batch=2)[1])
    assert torch.equal(latent[0], guided(custom(brightness, start=0.0, lands=True), batch=2)[0][0])
    assert report.count("Warning") == 1 and "custom: the gradient was not finite in 8 of 16 updates" in report


def test_a_gradient_that_is_always_zero_is_reported():
    assert "custom: the gradient was zero in every step" in guided(custom(lambda view: view.image.round().mean((1, 2, 3))))[1]


def test_an_energy_without_a_gradient_is_an_error():
    with pytest.raises(ValueError, match="gives no gradient"):
        guided(custom(lambda view: brightness(view).detach()))


def test_the_third_run_equals_the_first_and_encodes_the_reference_no_more():
    energy, passes = kit.style(network=kit.fresh_network("vit")), []
    model = kit.patched(energy)
    energy[0]["models"][1].register_forward_hook(lambda *_: passes.append(1))
    runs = [(stock(model=model, sampler_name="euler_ancestral"), len(passes)) for _ in range(3)]
    assert torch.equal(runs[0][0], runs[2][0])
    assert runs[2][1] - runs[1][1] == runs[1][1] - runs[0][1] < runs[0][1]


def test_a_run_leaves_nothing_for_the_garbage_collector(monkeypatch):
    made, objective = [], guiding.Objective
    monkeypatch.setattr(guiding, "Objective", lambda *a: made.append(weakref.ref(new := objective(*a))) or new)
    gc.disable()
    try:
        guided(kit.style(), options=options(time_travel=2))
        assert made[0]() is None
    finally:
        gc.enable()


def test_memory_is_reserved_in_the_same_call_that_loads_the_model(monkeypatch):
    asked, load = [], management.load_models_gpu
    monkeypatch.setattr(
        management,
        "load_models_gpu",
        lambda models, **k: asked.append((len(models), k.get("memory_required"))) or load(models, **k),
    )
    energy, _ = kit.style(), kit.settings()
    asked.clear()
    stock(steps=1, side=128)
    guided(energy, steps=1, side=128)
    (plain_count, plain), (count, reserved) = asked[:2]
    assert count == plain_count + 3 and reserved - plain > 128 * 128 * 1000


def test_after_repaints_through_the_vae_the_model_is_loaded_once_and_only_for_a_step(monkeypatch):
    events, load, model = [], management.load_models_gpu, kit.pocket()[0].clone()
    model.set_model_sampler_post_cfg_function(lambda args: events.append("s") or args["denoised"])

    def record(models, **settings):
        events.extend({model.model: "M", kit.pocket()[2].patcher.model: "v"}.get(each.model, "") for each in models)
        load(models, **settings)

    run = kit.settings(model=model)
    monkeypatch.setattr(management, "load_models_gpu", record)
    guided(palette(look="natural"), options=options(decoder="full"), **run)
    assert re.fullmatch("v*Ms+v{3}Ms+v{4}", "".join(events))


def test_our_wrappers_pass_on_arguments_that_they_do_not_know():
    from comfy.patcher_extension import WrappersMP

    seen, model = [], kit.pocket()[0].clone()
    for hook in (WrappersMP.OUTER_SAMPLE, WrappersMP.PREPARE_SAMPLING, WrappersMP.SAMPLER_SAMPLE, WrappersMP.PREDICT_NOISE):
        model.add_wrapper_with_key(hook, "newer host", lambda executor, *a, **k: executor(*a, future=1, **k))
    model = kit.patched(palette(), model)

    def innermost(executor, *args, future, **kwargs):
        seen.append(future)
        return executor(*args, **kwargs)

    def outer(executor, *args, **kwargs):
        wrappers = executor.class_obj.model_options["transformer_options"]["wrappers"]
        for hook in (WrappersMP.PREPARE_SAMPLING, WrappersMP.SAMPLER_SAMPLE, WrappersMP.PREDICT_NOISE):
            wrappers[hook]["last"] = [innermost]
        return innermost(executor, *args, **kwargs)

    model.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, "last", outer)
    assert torch.equal(stock(model=model), guided(palette())[0]) and len(seen) == 9


def test_the_global_random_state_is_left_alone():
    kit.install_networks()
    torch.manual_seed(5)
    expected = torch.rand(3)
    torch.manual_seed(5)
    call("FIGD_Measure", image=kit.picture(), energy=kit.style(network=kit.fresh_network("vit")))
    assert torch.equal(torch.rand(3), expected)
