"""Style by descent. The first test runs on real weights; the rest need only a network of the right shape."""

import pytest
import torch

import kit
from benchmarks.style_judge import texture_ratio
from comfyui_figd.energies import strokes
from comfyui_figd.imaging.color import luma
from comfyui_figd.imaging.filters import blur
from comfyui_figd.imaging.transport import match_colors, sample_colors
from comfyui_figd.networks.files import load_network
from comfyui_figd.nodes.images import to_reference
from kit import decoded, guided, options, stock
from tools import pictures

STROKES = pictures.as_tensor(pictures.strokes(), 128)


def planes(image):
    return image.movedim(-1, 1)


@pytest.fixture(scope="module")
def vgg():
    return load_network(kit.real_vgg())


@pytest.mark.parametrize("model", ["pocket", pytest.param("photo", marks=kit.needs_photo_model)])
def test_style_is_more_than_a_recolouring(vgg, model):
    run = {"positive": kit.text("sunflower"), "side": 128, "steps": 8, "vae": kit.pocket()[2]}
    if model == "photo":
        run = kit.photo_model(pictures.as_tensor(pictures.sample("chelsea"), 128))
    energy = kit.style(network=vgg, image=STROKES)
    plain, painted = (planes(decoded(guided(each, **run)[0], run["vae"])) for each in (None, energy))
    recoloured = match_colors(plain, torch.arange(128 * 128), sample_colors(to_reference(STROKES)))
    assert texture_ratio(recoloured, plain, planes(STROKES)) > 0.9
    assert texture_ratio(painted, plain, planes(STROKES)) < 0.8


def test_vgg_is_timms_up_to_relu4_1_and_keeps_nothing_more(vgg):
    import timm

    theirs, image, ours = (
        timm.create_model("vgg16.tv_in1k", pretrained=True).features,
        torch.rand(1, 3, 32, 48),
        kit.on_cpu(vgg.part("strokes")),
    )
    expected = [theirs[: last + 1]((image - ours.mean) / ours.std) for last in (1, 6, 11, 18)]
    torch.testing.assert_close(ours(image), expected, atol=1e-3, rtol=1e-3)
    assert sum(weight.numel() for weight in ours.parameters()) < 3e6


def test_the_moments_and_their_gradient_are_those_of_the_standardised_features():
    features, weights = torch.rand(50, 4, dtype=torch.double, requires_grad=True), torch.rand(50).double().softmax(0)
    target = strokes.Target(torch.rand(4).double(), torch.rand(4).double(), None, None)
    standard = features * target.scale - target.mean
    torch.testing.assert_close(
        strokes.standardised_moments(strokes.Layer(features, weights), target),
        (weights @ standard, (standard * weights[:, None]).T @ standard),
    )
    assert torch.autograd.gradcheck(lambda x: strokes.standardised_moments(strokes.Layer(x, weights), target), features)


def test_color_0_keeps_the_pictures_own_colours(vgg):
    def drift(color):
        change = planes(decoded(guided(kit.style(network=vgg, image=STROKES, color=color))[0]) - decoded(stock()))
        return blur(change, 4).square().mean().sqrt(), (luma(change) - blur(luma(change), 2)).std()

    (kept, strokes), (taken, _) = drift(0.0), drift(1.0)
    assert kept < 0.05 < 0.15 < taken
    assert strokes > 0.03


def test_no_backward_pass_goes_through_the_connected_vae():
    seen = []
    with kit.pocket()[2].first_stage_model.taesd_decoder.register_forward_hook(lambda *_: seen.append(torch.is_grad_enabled())):
        assert not torch.equal(guided(kit.style(), options=options(decoder="full"))[0], stock())
    assert set(seen) == {False}


@pytest.mark.parametrize("steps", [1, 4, 30])
def test_any_number_of_steps_makes_the_same_updates_and_shows_them(steps, monkeypatch):
    import comfy.utils

    from comfyui_figd.energies.style import UPDATES

    shown = []
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda done, total, *_, **__: shown.append((done, total)))
    guided(kit.style(), steps=steps)
    assert [done for done, total in shown if total == UPDATES] == list(range(1, UPDATES + 1))


def hooked(hook):
    """A style whose network calls `hook(count, maps)` after each pass that an update makes."""
    energy, count = kit.style(network=kit.fresh_network("vit")), iter(range(1000))
    energy[0]["models"][1].register_forward_hook(lambda _, __, maps: hook(next(count), maps) if maps[0].requires_grad else None)
    return energy


def test_cancel_works_between_updates():
    import comfy.model_management as management

    passes = []
    with pytest.raises(management.InterruptProcessingException):
        guided(hooked(lambda count, _: passes.append(count) or management.interrupt_current_processing(count == 2)))
    assert passes == [0, 1, 2]


def test_an_update_that_is_not_finite_is_dropped_and_reported():
    latent, report = guided(hooked(lambda count, maps: [torch.inf * each for each in maps] if count == 3 else None))
    assert "style: the gradient was not finite" in report
    assert kit.cosine(latent - stock(), guided(kit.style())[0] - stock()) > 0.8


def test_an_energy_that_was_measured_with_can_still_be_differentiated():
    energy = kit.style(weight=-1.0)
    before = kit.energy_of(decoded(stock()), energy)
    assert kit.energy_of(decoded(guided(energy)[0]), energy) > before


def test_two_styles_mix_whichever_comes_first():
    other = {"image": STROKES}
    one_way, other_way = (
        guided(energy)[0] for energy in (kit.style(energy=kit.style(**other)), kit.style(energy=kit.style(), **other))
    )
    assert kit.cosine(one_way - stock(), other_way - stock()) > 0.99
    assert kit.cosine(one_way - stock(), guided(kit.style())[0] - stock()) < 0.9


def test_in_half_precision_a_large_pictures_gradient_does_not_underflow(vgg):
    from comfyui_figd.energies.energy import Canvas, Dose
    from comfyui_figd.energies.style import style
    from comfyui_figd.samplers.descent import on_pixels

    def change(dtype):
        network, image = kit.on_cpu(vgg.part("strokes")).to(dtype), planes(kit.picture(size=(96, 96))).contiguous()
        term = style(network, network, to_reference(STROKES))[0]
        wanted = term.energy.correct(Canvas.of((96, 96), kit.CPU))(image, Dose(1.0))
        return (
            on_pixels(wanted.image, wanted.descents[0]._replace(updates=2), torch.ones(1, 1, 96, 96), lambda: None)[0]
            - wanted.image
        )

    assert kit.cosine(change(torch.float16), change(torch.float32)) > 0.95


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(1, 64, 64, 3), "one flat colour"),
        (torch.tensor([1.0, 0, 1]).expand(1, 64, 64, 3), "one flat colour"),
        (STROKES[:, :8, :8], "only 64 pixels"),
    ],
)
def test_a_reference_with_no_style_is_refused(image, message):
    with pytest.raises(ValueError, match=f"Style Energy: 'image' .*{message}"):
        kit.style(image=image)


@kit.needs_faces
def test_with_a_detector_a_face_keeps_more_of_its_features(vgg):
    photo, detector = kit.portrait("male_91", 128), kit.network("yunet_final.pth")
    run = kit.photo_model(photo)

    def likeness(**inputs):
        painted = decoded(guided(kit.style(network=vgg, image=STROKES, **inputs), **run)[0], run["vae"])
        ours, theirs = (luma(planes(image))[..., 40:76, 52:78] for image in (painted, photo))
        return kit.cosine(ours - ours.mean(), theirs - theirs.mean())

    assert likeness(detector=detector) > likeness() + 0.05
