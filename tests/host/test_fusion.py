"""Fusing sources that line up, without a model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import color, data

import kit
from benchmarks.fusion import scenes
from benchmarks.fusion import scores as fusion_scores
from benchmarks.fusion.pairs import pairs
from comfyui_figd.fusion import color as fusion_color
from comfyui_figd.fusion import pyramid
from comfyui_figd.fusion.kinds import recognise
from comfyui_figd.fusion.modes import MODES
from comfyui_figd.fusion.progress import Progress
from comfyui_figd.fusion.source import SWATCHES, Source
from fusion_kit import AS_GIVEN, COLUMNS, GAP, OTHER, PHOTO, cancelled_at, fuse, levels, report
from kit import picture
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA

FLOORS = {"infrared": (0.63, 0.88), "medical": (0.69, 0.84), "focus": (0.74, 1.35), "exposure": (0.82, 1.54)}

modes = st.sampled_from(list(MODES))
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def soft(image, sigma):
    return ndimage.gaussian_filter(image, sigma, axes=(0, 1))


def grey(image):
    return image[0].numpy() @ (0.299, 0.587, 0.114)


@pytest.mark.skipif(not (DATA / "fusion").exists(), reason="needs the fusion pairs under FIGD_DATA")
@pytest.mark.parametrize("mode", FLOORS)
def test_the_scores_reach_their_floors(mode):
    qabf, vif = FLOORS[mode]
    scores = [fusion_scores.score(*(255 * x[0].numpy() for x in (fuse(a, b, mode)[0], a, b))) for a, b in pairs(mode)]
    assert np.mean([s["Qabf"] for s in scores]) >= qabf
    assert np.mean([s["VIF"] for s in scores]) >= vif


@pytest.mark.skipif(not (DATA / "fusion").exists(), reason="needs the fusion pairs under FIGD_DATA")
@pytest.mark.parametrize("mode", FLOORS)
def test_real_pairs_are_recognised(mode):
    for pair in pairs(mode):
        sources = [Source(image.movedim(-1, 1)) for image in pair]
        assert recognise(sources, sources[0].size, Progress()) == mode


def convolved(x, taps, stride):
    kernel = torch.tensor(taps) / sum(taps)
    padded = F.pad(x[:, None], (1, stride, 1, stride), mode="replicate")
    return F.conv2d(padded, kernel.outer(kernel)[None, None], stride=stride)[:, 0]


@given(sizes, st.integers(0, 2))
def test_the_pyramid_is_binomial(size, blur):
    x = torch.rand(1, 2, 2 * size[0], 2 * size[1], generator=torch.Generator().manual_seed(0))
    small = convolved(x[0], (1, 3, 3, 1), 2)
    torch.testing.assert_close(pyramid.reduce(x)[0, :, 1:-1, 1:-1], small[:, 1:-1, 1:-1])
    expected = small
    for _ in range(blur):
        expected = convolved(expected, (1, 2, 1), 1)
    torch.testing.assert_close(pyramid.smooth(small[None], blur)[0], expected)


@given(modes, sizes, st.integers(2, 4), st.sampled_from([0.0, 1.0]))
def test_identical_sources_give_themselves(mode, size, count, brightness):
    image = brightness * picture(size=size)
    torch.testing.assert_close(fuse(image.repeat(count, 1, 1, 1), mode=mode)[0], image, atol=1e-4, rtol=0)


@given(modes, sizes, st.integers(0, 99), st.floats(0, 1), st.booleans())
def test_any_pair_gives_a_picture_in_gamut_whichever_comes_first(mode, size, seed, balance, masked):
    a, b = picture(seed, size), torch.cat([picture(seed + 1, size)[..., :1]] * 3, -1)
    mask = (picture(seed + 2, size)[..., 0] > 0.5).float() if masked else None
    image, weights, _ = fuse(a, b, mode, balance=balance, mask_a=mask, **AS_GIVEN)
    assert image.shape == weights.shape == a.shape and image.min() >= 0 and image.max() <= 1
    torch.testing.assert_close(fuse(b, a, mode, balance=1 - balance, mask_b=mask, **AS_GIVEN)[0], image, atol=2e-3, rtol=0)


@pytest.mark.parametrize("mode", MODES)
def test_balance_and_masks_choose_between_the_sources(mode):
    distances = [
        (fuse(PHOTO, OTHER, mode, balance=balance, **AS_GIVEN)[0] - PHOTO).abs().mean() for balance in (0.0, 0.3, 0.5, 0.7, 1.0)
    ]
    assert distances == sorted(distances) and distances[0] < 0.01
    hidden = [torch.where(COLUMNS[..., None] < 64, PHOTO, fill) for fill in (0.0, 1.0)]
    torch.testing.assert_close(*(fuse(a, OTHER, mode, mask_a=kit.left_half(128), **AS_GIVEN)[0] for a in hidden))


@pytest.mark.parametrize("mode", MODES)
def test_strips_do_not_change_the_picture(mode, monkeypatch):
    sources = picture(size=(83, 101), count=3)
    inputs = {"mode": mode, "balance": 0.4, "mask_b": picture(5, (83, 101))[..., 0]} | AS_GIVEN
    whole = fuse(sources[:2], sources[2:], **inputs)[:2]
    monkeypatch.setattr(fusion_color, "STRIP_PIXELS", 100)
    torch.testing.assert_close(fuse(sources[:2], sources[2:], **inputs)[:2], whole, atol=0.5 / 255, rtol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("other", [OTHER, OTHER[..., :1]], ids=["colour", "grey"])
def test_a_grey_source_fuses_as_one_that_is_all_but_grey_and_neither_is_changed(mode, other):
    grey = PHOTO[..., :1].repeat(1, 1, 1, 3)
    nearly, before = grey.clone(), other.clone()
    nearly[0, -1, -1, 2] += 1e-5
    torch.testing.assert_close(*(fuse(a, other, mode, **AS_GIVEN)[0] for a in (grey, nearly)), atol=1e-3, rtol=0)
    assert torch.equal(grey, PHOTO[..., :1].expand_as(grey)) and torch.equal(other, before)


@pytest.mark.parametrize("mode", MODES)
def test_the_weight_map_shows_each_source_in_its_own_colour(mode):
    thirds = torch.stack([(COLUMNS[0] // 43 == index).float() for index in range(3)])
    weights = fuse(picture(size=(128, 128), count=3), mode=mode, mask_a=thirds, **AS_GIVEN)[1]
    torch.testing.assert_close(weights[0, 64, [20, 64, 108]], SWATCHES[:3], atol=1e-3, rtol=0)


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
    "There is no picture": lambda: fuse(None),
    "'reference' is 3, but there are 2 sources": lambda: fuse(PHOTO, OTHER, reference=3),
    "'balance' got a list of 2 values": lambda: fuse(PHOTO, OTHER, balance=[0.2, 0.4]),
    r"At 900000 x 600000 this needs .* GiB of memory, .* Scale the pictures down to \d+ x \d+": lambda: fuse(
        torch.zeros(()).expand(2, 600_000, 900_000, 3)
    ),
    "differ in aspect ratio: 128 x 128, 128 x 64": lambda: fuse(PHOTO, OTHER[:, :64]),
    "The masks leave nothing": lambda: fuse(PHOTO, OTHER, mask_a=torch.zeros(1, 8, 8), mask_b=torch.zeros(1, 8, 8)),
    "'mask_b' has no picture": lambda: fuse(picture(count=2), mask_b=torch.ones(1, 8, 8)),
    "'mask_a' holds 2 masks for 3 pictures": lambda: fuse(picture(count=3), mask_a=torch.ones(2, 8, 8)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_sources_are_refused(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


def test_the_count_of_sources_has_no_limit():
    assert "Sources: 100." in report(picture(size=(8, 8), count=100))
    # Cancelled once all thirty are read, and the first is about to be fused.
    with cancelled_at(0.3):
        fuse(torch.zeros(1, 4000, 6000, 1).expand(30, -1, -1, -1))


def _heat(image):
    """Grey, and with other things bright than in `image`."""
    return (4 * (image[..., :1] - 0.5) ** 2).expand(-1, -1, -1, 3)


def _scan(image):
    return image * ((COLUMNS - 64.0).hypot(COLUMNS.mT - 64.0) < 50)[..., None]


KINDS = {
    "exposure": lambda: {"image_a": scenes.bracket([scenes.scene("coffee", (128, 160))] * 3, scenes.SHAKEN)},
    "focus": lambda: {"image_a": scenes.stack([scenes.scene("chelsea", (128, 160))] * 3)},
    "infrared": lambda: {"image_a": PHOTO, "image_b": _heat(PHOTO)},
    "medical": lambda: {"image_a": _scan(PHOTO), "image_b": _scan(0.2 + 0.8 * _heat(OTHER))},
    "blend": lambda: {"image_a": PHOTO, "image_b": OTHER, "mask_b": GAP["mask_b"]},
}


@pytest.mark.parametrize("mode", KINDS)
def test_a_new_node_sees_what_the_sources_are_and_says_so(mode):
    inputs = KINDS[mode]()
    image, _, _, text = call("FIGD_FuseSources", **inputs)
    assert text.startswith(f"Mode '{mode}', for ")
    assert torch.equal(image, call("FIGD_FuseSources", mode=mode, **inputs)[0])


@pytest.mark.parametrize(
    ("other", "message"),
    [(OTHER, "1 and 2 do not show the same view"), (_heat(OTHER), "1 and 2 do not show"), (PHOTO, "do not differ in exposure")],
    ids=["another scene", "another scene in grey", "the same picture"],
)
def test_sources_that_cannot_be_told_ask_for_the_mode(other, message):
    with pytest.raises(ValueError, match=f"Fuse Sources: .*{message}.* set 'mode'"):
        fuse(PHOTO, other, "auto")


@pytest.mark.parametrize("mode", ["exposure", "focus", "infrared"])
def test_the_bar_moves_in_small_steps_and_cancel_stops_it(mode):
    with cancelled_at(0.7) as shares:
        call("FIGD_FuseSources", **KINDS[mode]())
    assert shares == sorted(shares)
    assert np.diff(shares).max() < 0.45


@pytest.mark.parametrize("rgba", [False, True])
def test_a_cut_out_lies_over_a_photo_with_its_soft_edge(rgba):
    alpha = ((40 - (COLUMNS - 64.0).hypot(COLUMNS.mT - 64.0)) / 16).clamp(0, 1)
    cut_out, mask = (torch.cat([PHOTO, alpha[..., None]], -1), None) if rgba else (PHOTO, alpha)
    ground = F.pad(OTHER, (0, 1), value=1) if rgba else OTHER
    over = OTHER.lerp(PHOTO, alpha[..., None])
    assert levels(fuse(ground, cut_out, mask_b=mask)[0], over).max() < 0.01
    assert levels(fuse(cut_out, ground, mask_a=mask)[0], over).max() < 0.01
    assert levels(fuse(ground, cut_out, mask_b=mask, balance=1 / 3)[0], (over + OTHER) / 2).max() < 0.01


def test_a_chain_keeps_its_mode_unless_another_is_chosen():
    frames = torch.cat([PHOTO * gain for gain in (0.3, 0.6, 1)])
    earlier = fuse(frames[:2], mode="exposure")[2]
    torch.testing.assert_close(call("FIGD_FuseSources", image_a=frames[2:], sources=earlier)[0], fuse(frames, mode="exposure")[0])
    torch.testing.assert_close(fuse(frames[2:], sources=earlier)[0], frames.mean(0, keepdim=True))
    assert "Mode 'exposure'" in report(frames[2:], mode="inherit", sources=earlier)
    assert "Mode 'infrared'" in report(frames, mode="inherit")


def test_a_list_is_fused_as_a_batch_is_and_a_bypassed_loader_is_left_out():
    three, masks = picture(count=3), picture(5, count=3)[..., 0]
    assert torch.equal(fuse([*three.split(1)], mask_a=[*masks.split(1)], mode=["blend"])[0], fuse(three, mask_a=masks)[0])
    alone = fuse(None, three[:1])[2]
    assert torch.equal(fuse(three[1:], sources=alone)[0], fuse(three)[0])
    assert torch.equal(fuse(None, sources=fuse(three)[2])[0], fuse(three)[0])


def test_sources_that_differ_a_little_in_aspect_are_fitted():
    a, b = picture(size=(500, 752)), picture(size=(492, 752))
    assert levels(fuse(a, b)[0], a).max() < 1
    assert "(752 x 500, 752 x 492) were fitted to 752 x 500" in report(a, b)


@pytest.mark.parametrize("mode", MODES)
def test_one_masked_source_is_kept_and_its_gap_is_filled(mode):
    image, weights, _ = fuse(PHOTO, mode=mode, mask_a=kit.left_half(128))
    assert levels(image, PHOTO)[:, :64].max() < 0.1
    assert image[:, :, 64:].mean() > 0.2
    assert not weights[:, :, 64:].any()


def test_inputs_that_do_nothing_are_reported():
    assert report(picture(count=2)) == "Mode 'blend'. Sources: 2."
    assert "only one source" in report(PHOTO, mode="auto")
    assert "'reference' and 'crop' did nothing" in report(PHOTO, OTHER, crop=True)
    assert "do not seem to show the same view" in report(PHOTO, OTHER, "infrared")
    assert "'balance' did nothing" in report(picture(count=2), balance=0.8)
    assert "'mask_b' is the empty 64 x 64 mask" in report(PHOTO, OTHER, mask_b=torch.zeros(1, 64, 64))


@pytest.mark.parametrize("ink", [-0.06, 0.06])
def test_faint_lettering_stays_legible_under_a_soft_infrared_picture(ink):
    sheet = Image.new("L", (256, 256))
    ImageDraw.Draw(sheet).text((128, 128), "STOP 57135", 255, ImageFont.load_default(20), anchor="mm")
    letters = np.asarray(sheet) / 255
    visible = 0.4 + 0.2 * scenes.view(scenes.scene("coffee", (256, 256))) + ink * letters[..., None]
    heat = pictures.as_tensor(pictures.sample("gravel").crop((0, 0, 80, 80)))
    fused = grey(fuse(scenes.saved(visible), heat, "infrared")[0])
    seen, written = ((image - soft(image, 2))[118:138, 72:184].ravel() for image in (fused, ink * letters))
    assert np.corrcoef(seen, written)[0, 1] > 0.7


def test_a_warm_object_keeps_its_outline_over_a_sharper_picture():
    visible = pictures.as_tensor(pictures.sample("rocket"), 256)
    heat = 0.4 * grey(visible)
    heat[200:250, 170:174] = 0.9  # a leg, among the lamps
    fused = grey(fuse(visible, scenes.saved(soft(heat, 1)[..., None]), "infrared")[0])
    assert fused[205:245, 171:173].mean() - fused[205:245, [167, 176]].mean() > 0.35


def test_hot_spots_of_a_smooth_grey_scan_show_over_sharp_anatomy():
    head = ndimage.zoom(data.shepp_logan_phantom(), 0.64, order=1)
    anatomy = np.where(head > 0.05, 2 * head + 0.5 * (data.gravel()[:256, :256] / 255 - 0.5), 0)[..., None]
    y, x = np.mgrid[:256, :256]
    distances = [np.hypot(y - row, x - column) for row, column in ((80, 128), (190, 90), (170, 180), (45, 160))]
    quiet = 0.2 * soft(1.0 * (head > 0.05), 5)
    hot = quiet + sum(0.7 * np.exp(-((distance / 12) ** 2) / 2) for distance in distances)
    lit, unlit = (grey(fuse(scenes.saved(scan[..., None]), scenes.saved(anatomy), "medical")[0]) for scan in (hot, quiet))
    assert min((lit - unlit)[distance < 8].mean() for distance in distances) > 0.15


def exposed(light, stops, noise=0.0):
    grain = np.random.default_rng(0).normal(0, noise, (len(stops), *light.shape))
    return scenes.saved(*((light * 2.0**stop + own).clip(0, 1) ** (1 / 2.2) for stop, own in zip(stops, grain, strict=True)))


def test_short_exposures_do_not_bring_their_noise():
    light = (0.15 + 0.75 * soft(scenes.view(scenes.scene("rocket", (256, 384))), 0.7)) ** 2.2
    clean, noisy = (exposed(light, (-4, -2, 0), noise) for noise in (0, 0.003))
    added = (fuse(noisy, mode="exposure")[0] - fuse(clean, mode="exposure")[0])[0].numpy()
    assert (added - soft(added, 3)).std() < 2 * (noisy[2] - clean[2]).std()


@pytest.mark.parametrize("name", ["coffee", "astronaut"])
def test_a_bracket_clips_nothing_that_its_darkest_frame_holds(name):
    frames = exposed(0.9 * scenes.view(scenes.scene(name, (128, 192))).clip(0, 1) ** 2.2, (0, 2, 4))
    assert frames[0].max() < 0.99
    assert fuse(frames, mode="exposure")[0].max() < 254 / 255


def test_a_sky_keeps_its_hue_though_the_long_exposures_turn_it_cyan():
    light = scenes.view(scenes.scene("coffee", (128, 192))).clip(0, 1) ** 2.2 / 4
    light[:64] = np.array([0.25, 0.5, 1.2]) * np.linspace(0.7, 1.5, 192)[:, None]
    frames = exposed(light, (-2, 0, 2))
    hue, true_hue = (
        360 * color.rgb2hsv(image[:56].numpy())[..., 0] for image in (fuse(frames, mode="exposure")[0][0], frames[0])
    )
    assert np.abs(hue - true_hue).max() < 3
