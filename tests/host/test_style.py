"""Style by descent. The first test runs on real weights; the rest need only a network of the right shape."""

from dataclasses import replace

import pytest
import torch

import kit
from benchmarks.judges.style import texture_ratio
from comfyui_figd.energies import strokes
from comfyui_figd.energies.energy import Canvas
from comfyui_figd.energies.style import FINISH, REPAINTS, style
from comfyui_figd.imaging.color import luma, to_lab
from comfyui_figd.imaging.filters import blur
from comfyui_figd.imaging.palettes.transport import match_colors, sample_colors
from comfyui_figd.nodes.images import to_reference
from comfyui_figd.paint.painter import Monitor
from comfyui_figd.samplers.objective import PIXELS
from comfyui_figd.samplers.repaint import to_latent
from kit import decoded, guided, options, stock
from tools import pictures
from tools.inprocess import call

STROKES = pictures.as_tensor(pictures.strokes(), 128)
HATCHING = pictures.as_tensor(pictures.woodcut().convert("L"), 128)


def chroma(image):
    return to_lab(planes(image))[:, 1:].norm(dim=1, keepdim=True)


def planes(image):
    return image.movedim(-1, 1)


@pytest.fixture(scope="module")
def vgg():
    return kit.vgg()


@pytest.mark.parametrize("model", ["pocket", pytest.param("photo", marks=kit.needs_photo_model)])
def test_style_is_more_than_a_recolouring(vgg, model):
    # In a smaller picture, the strokes are finer than the pocket model's autoencoder can hold.
    run = {"positive": kit.text("sunflower"), "side": 192, "steps": 8, "vae": kit.pocket()[2]}
    if model == "photo":
        run = kit.photo_model(pictures.as_tensor(pictures.sample("chelsea"), 128))
    painting = pictures.as_tensor(pictures.strokes(), run.get("side", 128))
    energy = kit.style(network=vgg, image=painting)
    plain, painted = (planes(decoded(guided(each, **run)[0], run["vae"])) for each in (None, energy))
    recoloured = match_colors(plain, torch.arange(plain[0, 0].numel()), sample_colors(to_reference(painting)))
    assert texture_ratio(recoloured, plain, planes(painting)) > 0.9
    assert texture_ratio(painted, plain, planes(painting)) < 0.8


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


# A seeded transformer paints blobs, which the model would turn into things with light of their own. So it starts late.
@pytest.mark.parametrize(("network", "start"), [("vgg", 0.5), ("clip", 0.95)])
def test_color_0_keeps_the_pictures_own_colours(vgg, network, start):
    def drift(color):
        inputs = {"network": vgg if network == "vgg" else kit.network("clip"), "start_percent": start}
        change = planes(decoded(guided(kit.style(image=STROKES, color=color, **inputs))[0]) - decoded(stock()))
        return blur(change, 4).square().mean().sqrt(), (luma(change) - blur(luma(change), 2)).std()

    (kept, strokes), (taken, _) = drift(0.0), drift(1.0)
    assert kept < 0.05 < 0.15 < taken
    assert strokes > 0.03


def test_no_backward_pass_goes_through_the_connected_vae():
    seen = []
    with kit.pocket()[2].first_stage_model.taesd_decoder.register_forward_hook(lambda *_: seen.append(torch.is_grad_enabled())):
        assert not torch.equal(guided(kit.style(), options=options(decoder="full"))[0], stock())
    assert set(seen) == {False}


@pytest.mark.parametrize(("steps", "decoder"), [(1, "tiny"), (4, "full"), (30, "tiny")])
def test_any_number_of_steps_spends_one_budget_of_updates_and_shows_them(steps, decoder, monkeypatch):
    import comfy.utils

    shown, updates = [], []
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda done, total, *_, **__: shown.append(total))
    guided(hooked(lambda count, _: updates.append(count)), steps=steps, side=32, options=options(decoder=decoder))
    assert len(updates) == sum(each.updates for each in (*REPAINTS.values(), FINISH))
    assert sum(total != steps for total in shown) == len(updates)


def test_the_first_of_two_samplers_hands_on_the_style_and_never_finishes(vgg):
    def base_then_refiner(energy):
        run = {name: value for name, value in kit.settings(steps=20, side=96).items() if name != "seed"}
        first = {"model": kit.patched(energy), "end_at_step": 17, "return_with_leftover_noise": "enable"}
        noisy = call("KSamplerAdvanced", **run | first)[0]
        return call("KSamplerAdvanced", **run | {"latent_image": noisy}, start_at_step=17, add_noise="disable")[0]["samples"]

    energies = [kit.style(network=vgg, image=STROKES, finish=finish) for finish in (1.0, 0.0)]
    styled, unfinished, plain = map(base_then_refiner, (*energies, None))
    assert torch.equal(styled, unfinished)
    assert kit.energy_of(decoded(styled), energies[0]) < 0.8 * kit.energy_of(decoded(plain), energies[0])


def test_a_grey_style_leaves_a_grey_photograph_grey(vgg):
    grey = pictures.as_tensor(pictures.sample("camera"), 96)
    painted = call("FIGD_PaintImage", image=grey, energy=kit.style(network=vgg, image=HATCHING))[0]
    assert (painted - grey).std() > 0.05 and chroma(painted).max() < 5


def test_in_stable_diffusions_vae_a_grey_painting_leaves_no_coloured_spot():
    """If `to_latent` adds the whole encoding residual, this pair's chroma is 36. Smaller pictures do not show the spot."""
    from comfy.latent_formats import SD15

    from comfyui_figd.host.vae.autoencoder import Autoencoder
    from tools.models.photo_model import stable_diffusions_vae

    vae = Autoencoder(stable_diffusions_vae(), SD15())
    photo, grey = (planes(pictures.as_tensor(pictures.sample(name), 256)) for name in ("chelsea", "camera"))
    latent = vae.encode(photo)
    painted = vae.decode(to_latent(grey, vae.decode(latent).clamp(0, 1), latent, PIXELS._replace(encode=vae.encode)))
    assert blur(chroma(painted.movedim(1, -1)), 2).max() < 10


def test_a_cell_that_only_one_encoding_has_is_not_subtracted_from_the_painted_picture():
    decoded_, painted = planes(kit.picture(0)), planes(kit.picture(1))
    spot = torch.zeros_like(decoded_)
    spot[..., 9, 9] = 5
    latent = decoded_ + 0.02 * torch.randn(spot.shape, generator=torch.Generator().manual_seed(0))
    codec = PIXELS._replace(encode=lambda image: image + spot * (image is decoded_))
    assert (to_latent(painted, decoded_, latent, codec) - painted).abs().max() < 0.15
    torch.testing.assert_close(to_latent(decoded_, decoded_, latent, codec), latent)


def test_the_loss_that_paints_has_the_right_gradient_and_is_lowest_at_its_reference(vgg):
    network, reference = kit.on_cpu(vgg.part("strokes")), planes(STROKES[:, :48, :48]).contiguous()
    targets = strokes.targets_of(network, to_reference(STROKES[:, :48, :48]), 1)
    loss = strokes.painting_loss(network, targets, reference, torch.ones(1, 1, 48, 48), 1, hold=1.0)
    image = planes(kit.picture(size=(48, 48))).clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(image), image)
    step = 0.01 * gradient / gradient.norm()
    assert (loss(image + step) - loss(image - step)).item() / 2 == pytest.approx((gradient * step).sum().item(), rel=0.1)
    assert loss(reference) < 0.5 * min(loss(image), loss(reference.flip(2)))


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
    # The last update of the finish, after which nothing magnifies its loss.
    last = sum(each.updates for each in (*REPAINTS.values(), FINISH)) - 1
    latent, report = guided(hooked(lambda count, maps: [torch.inf * each for each in maps] if count == last else None))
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
    def change(dtype):
        network, image = kit.on_cpu(vgg.part("strokes")).to(dtype), planes(kit.picture(size=(96, 96))).contiguous()
        canvas = Canvas.of((96, 96), kit.CPU)
        painter = style(network, network, to_reference(STROKES))[0].painter(canvas, image, Monitor())
        return replace(painter, updates=2, recoloring=0)(image, canvas.mask, 1.0) - image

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
