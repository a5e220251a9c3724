"""Merging what an edit model returned into the original."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks import fusion_scenes as scenes
from benchmarks.fusion_scenes import as_edited, color_error, saved, view
from comfyui_figd.imaging.color import LUMA
from fusion_kit import OTHER, PHOTO, levels
from kit import picture
from tools.inprocess import call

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


def test_a_mask_says_what_is_taken():
    mask = torch.from_numpy(INSIDE & (np.arange(SHAPE[1]) < 200)).float()[None]
    image, taken, _ = merge(with_thing(), mask=mask)
    assert torch.equal(taken, mask)
    assert torch.equal(image[mask == 0], ORIGINAL[mask == 0])
    assert color_error(image, saved(view(scenes.with_thing(SCENE, 0.4))))[mask[0] > 0].mean() < 3


def test_sensitivity_decides_about_a_faint_change():
    edited = as_edited(SCENE + 0.04 * DISC, MODEL_SHAPE)
    assert not merge(edited, sensitivity=0.2)[1].any()
    assert merge(edited, sensitivity=0.9)[1][0][INSIDE].mean() > 0.9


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
    "'mask' is empty": lambda: merge(PHOTO, PHOTO, mask=torch.zeros(1, 8, 8)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    with pytest.raises(ValueError, match=f"Merge Edit: {message}"):
        REFUSED[message]()
