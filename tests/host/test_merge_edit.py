"""Merging what an edit model returned into the original."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.color import rgb2lab

from benchmarks.fusion import scenes
from benchmarks.fusion.scenes import as_edited, color_error, saved, view
from comfyui_figd.imaging.color import LUMA
from fusion_kit import OTHER, PHOTO, cancelled_at, levels
from kit import picture
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA

SHAPE, MODEL_SHAPE = (384, 512), (256, 336)
SCENE = scenes.scene("astronaut", SHAPE)
ORIGINAL = saved(view(SCENE))
DISC = scenes.disc(SCENE.shape, 0.55, 0.4, 0.12)
INSIDE = scenes.under_thing(SCENE, 0.4)
GREY = (SCENE @ LUMA)[..., None].repeat(3, 2)


def merge(edited, original=ORIGINAL, **inputs):
    return call("FIGD_MergeEdit", original=original, edited=edited, **inputs)


@cache
def with_thing():
    return as_edited(scenes.with_thing(SCENE, 0.4), MODEL_SHAPE)


EDITS = {
    "a thing added": lambda: (scenes.with_thing(SCENE, 0.4), DISC),
    "a colour changed": lambda: (SCENE + DISC * (SCENE[..., ::-1] - SCENE), DISC),
    "a new background": lambda: (
        SCENE + (ground := 1 - scenes.disc(SCENE.shape, 0.5, 0.4, 0.33)) * (scenes.scene("rocket", SHAPE) - SCENE),
        ground,
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_edit_is_taken_without_its_drift_and_the_rest_is_the_original(edit):
    intended, area = EDITS[edit]()
    inside = view(area)[..., 0] > 0.5
    image, mask, _ = merge(as_edited(intended, MODEL_SHAPE))
    error = color_error(image, saved(view(intended)))
    assert error[~inside].mean() < 0.3
    assert error[inside].mean() < 3
    assert mask[0][color_error(saved(view(intended)), ORIGINAL) > 10].mean() > 0.98
    far = ndimage.distance_transform_edt(~inside) > 0.08 * SHAPE[1]
    assert torch.equal(image[0][far], ORIGINAL[0][far])


def test_an_edit_that_the_model_cropped_to_its_own_aspect_is_put_back_in_place():
    image = merge(with_thing()[:, :, 40:-40])[0]
    error = color_error(image, saved(view(scenes.with_thing(SCENE, 0.4))))
    assert error[~INSIDE].mean() < 0.3
    assert error[INSIDE].mean() < 3


def test_an_edit_that_changed_nothing_gives_the_original_and_says_so():
    image, mask, report = merge(as_edited(SCENE, MODEL_SHAPE))
    assert torch.equal(image, ORIGINAL)
    assert not mask.any()
    assert "changed nothing" in report


@pytest.mark.parametrize(
    ("before", "after"),
    [(SCENE, scenes.scene("coffee", SHAPE)), (SCENE, SCENE * (0.3, 0.4, 0.7)), (GREY, SCENE), (SCENE, GREY)],
    ids=["another picture", "night", "colourised", "black and white"],
)
def test_an_edit_that_changed_everything_is_taken_whole_and_says_so(before, after):
    edited = as_edited(after, MODEL_SHAPE)
    image, mask, report = merge(edited, saved(view(before)))
    assert mask.min() == 1
    torch.testing.assert_close(image.mean((1, 2)), edited.mean((1, 2)), atol=0.01, rtol=0)
    assert "changed the whole picture" in report


def test_colour_only_keeps_the_originals_own_detail():
    original = saved(view(GREY))
    image = merge(as_edited(SCENE, MODEL_SHAPE), original, take="colour only")[0]
    torch.testing.assert_close(image @ torch.tensor(LUMA), original[..., 0], atol=1e-4, rtol=0)
    assert color_error(image, ORIGINAL).mean() < 0.4 * color_error(original, ORIGINAL).mean()


def test_a_mask_says_what_is_taken_and_its_edge_is_soft():
    mask = torch.from_numpy(INSIDE & (np.arange(SHAPE[1]) < 200)).float()[None]
    image, taken, _ = merge(with_thing(), mask=mask)
    depth = ndimage.distance_transform_edt(mask[0])
    assert taken[0][depth > 10].min() == 1
    assert taken.diff(dim=2).abs().max() < 0.35
    assert torch.equal(image[mask == 0], ORIGINAL[mask == 0])
    assert color_error(image, saved(view(scenes.with_thing(SCENE, 0.4))))[depth > 10].mean() < 3


@pytest.mark.parametrize("painted", [False, True])
def test_what_is_taken_gets_the_grain_of_the_original(painted):
    scene = scenes.scene("rocket", SHAPE)
    original, edited = saved(view(scene), noise=0.025), as_edited(scene + DISC * (0.6 - scene), MODEL_SHAPE)
    image = merge(edited, original, mask=torch.from_numpy(INSIDE).float()[None] if painted else None)[0]
    grain = image[0].diff(dim=1, prepend=image[0, :, :1])[ndimage.binary_erosion(INSIDE, iterations=12)].std() / 2**0.5
    assert grain == pytest.approx(0.025, rel=0.2)


def test_the_texture_of_what_was_replaced_is_not_taken_for_grain():
    ground = 1 - scenes.disc(SCENE.shape, 0.5, 0.4, 0.25)
    gravel = SCENE + ground * (0.2 + 0.3 * scenes.scene("gravel", SHAPE) - SCENE)
    image = merge(as_edited(SCENE + ground * (0.8 - SCENE), MODEL_SHAPE), saved(view(gravel)))[0]
    assert image[0, 20:80, 400:500].std((0, 1)).max() < 0.01


def test_a_faint_change_is_taken_unless_sensitivity_is_lowered():
    edited = as_edited(SCENE - 0.05 * DISC * (SCENE > 0.05), MODEL_SHAPE)
    assert merge(edited)[1][0][INSIDE].mean() > 0.9
    assert not merge(edited, sensitivity=0.1)[1].any()
    painted = merge(edited, sensitivity=0.1, mask=torch.from_numpy(ndimage.binary_dilation(INSIDE, iterations=12)).float()[None])[
        0
    ]
    assert (ORIGINAL - painted)[0][INSIDE].mean() > 0.03


def test_a_thin_line_is_taken():
    wire = np.zeros_like(SCENE)
    wire[60:62, 260:500] = 0.25
    assert merge(as_edited(SCENE - wire, MODEL_SHAPE))[1][0][view(wire)[..., 0] > 0.2].mean() > 0.95


def test_black_hair_stays_black_though_the_model_deepened_all_shadows():
    edited = saved(view(SCENE + DISC * (0.02 - SCENE) + (1 - DISC) * 0.12 * (SCENE - 0.7)))
    image, deep = merge(edited)[0], ndimage.binary_erosion(INSIDE, iterations=12)
    assert (rgb2lab(image[0]) - rgb2lab(edited[0]))[deep][:, 0].mean() < 2


@pytest.mark.parametrize("sky", [(0.55, 0.7, 0.92), (0.9, 0.6, 0.45)], ids=["a little bluer", "sunset"])
def test_a_new_sky_is_not_undone_as_drift(sky):
    before, after = SCENE.copy(), SCENE.copy()
    before[:270], after[:270] = (0.66, 0.72, 0.82), sky
    edited = as_edited(after, MODEL_SHAPE)
    image, mask, _ = merge(edited, saved(view(before)))
    assert mask[0, :240].min() == 1 and not mask[0, 290:].any()
    assert (image[0, :200].mean((0, 1)) - edited[0, :130].mean((0, 1))).abs().max() < 6 / 255


def lettered(word, size):
    sheet = Image.new("L", SCENE.shape[1::-1])
    ImageDraw.Draw(sheet).text((400, 300), word, 255, ImageFont.load_default(size), anchor="mm")
    ink, scene = np.asarray(sheet)[..., None] / 255, SCENE.copy()
    scene[260:340, 300:500] = 0.85
    return scene * (1 - 0.9 * ink), view(ink)[..., 0] > 0.5


@pytest.mark.parametrize("size", [14, 40])
def test_one_word_is_taken_from_a_picture_that_was_bent_and_redrawn_all_over(size):
    (before, old), (after, new) = lettered("bread", size), lettered("wines", size)
    y, x = np.mgrid[: SCENE.shape[0], : SCENE.shape[1]]
    jitter = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 3, (2, *y.shape)), (0, 1.5, 1.5))
    places = np.stack([y + 3 * np.sin(x / 70), x + 3 * np.cos(y / 60)]) + jitter
    bent = np.dstack([ndimage.map_coordinates(plane, places, order=1, mode="reflect") for plane in np.moveaxis(after, 2, 0)])
    mask = merge(as_edited(bent, SHAPE), saved(view(before)))[1][0]
    assert mask[old | new].mean() > 0.98
    assert mask.mean() < 0.06


def test_a_regrade_that_slid_the_view_keeps_the_originals_framing():
    wide = view(scenes.scene("coffee", (240, 360)))
    hazy = 0.6 * wide + 0.4 * np.array([0.55, 0.7, 0.9])
    error = levels(merge(saved(hazy[:, :300]), saved(wide[:, 60:]))[0], saved(hazy[:, 60:]))
    assert max(error[:, :240].mean(), error[:, 240:].mean()) < 2


def test_unrelated_pictures_are_named_as_such():
    image, _, report = merge(OTHER, PHOTO)
    assert torch.equal(image, OTHER)
    assert "show nothing in common" in report


def test_cancel_stops_it():
    with cancelled_at(0.4):
        merge(with_thing())


# The least and the most of the picture that each edit covers, with its margin.
REAL_EDITS = {
    "backdrop_product": (0.9, 1),
    "day_to_night": (1, 1),
    "headset_with_drift": (0.12, 0.3),
    "new_animal": (0.04, 0.15),
    "redrawn_whole": (1, 1),
    "word_qwen": (0.02, 0.15),
    "word_qwen2511": (0.02, 0.15),
}


@pytest.mark.skipif(not (DATA / "edits").exists(), reason="needs the real edits under FIGD_DATA")
@pytest.mark.parametrize("name", REAL_EDITS)
def test_a_real_edit_is_taken_and_little_else(name):
    original, edited = (pictures.as_tensor(DATA / "edits" / name / f"{part}.jpg") for part in ("original", "edited"))
    image, mask, _ = merge(edited, original)
    assert REAL_EDITS[name][0] <= mask.mean() <= REAL_EDITS[name][1]
    assert torch.equal(image[mask == 0], original[mask == 0])


def test_a_batch_of_edits_is_merged_one_by_one_and_alpha_is_kept():
    edited = PHOTO.repeat(2, 1, 1, 1)
    edited[1, 40:70, 40:70] = torch.tensor([0.0, 1, 0])
    original = torch.cat([PHOTO, OTHER[..., :1]], -1)
    image, mask, _ = merge(edited, original)
    assert torch.equal(image[:1], original)
    assert levels(image[1:, ..., :3], edited[1:]).max() < 1
    assert mask.shape == (2, 128, 128)


@settings(max_examples=20)
@given(*[st.tuples(st.integers(1, 90), st.integers(1, 90))] * 2, st.sampled_from([0.0, 1.0]))
def test_any_two_pictures_give_a_picture_of_the_originals_size(size, edited_size, brightness):
    image, mask, _ = merge(picture(1, edited_size), brightness * picture(0, size))
    assert image.shape == (1, *size, 3)
    assert mask.shape == (1, *size)
    assert 0 <= image.min() <= image.max() <= 1


REFUSED = {
    "'original' holds 2 pictures for 3 edits": lambda: merge(picture(count=3), picture(count=2)),
    "'original' and 'edited' differ in shape, and show nothing in common": lambda: merge(OTHER[:, :80], PHOTO),
    "At 900000 x 600000 this needs": lambda: merge(PHOTO, torch.zeros(()).expand(1, 600_000, 900_000, 3)),
    "'mask' is empty": lambda: merge(PHOTO, PHOTO, mask=torch.zeros(1, 8, 8)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    with pytest.raises(ValueError, match=f"Merge Edit: {message}"):
        REFUSED[message]()
