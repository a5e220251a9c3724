"""Hand-held brackets and breathing focus stacks, against shoots whose right result is known."""

import gc
from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from benchmarks import fusion_scenes as scenes
from benchmarks.fusion_scenes import SHAKEN, STILL, psnr
from comfyui_figd.fusion import sources
from comfyui_figd.fusion.alignment import PERSPECTIVE, register
from comfyui_figd.fusion.warp import displacement, warp
from fusion_kit import AS_GIVEN, OTHER, PHOTO, fuse, levels, report

SHAPE = (240, 320)
SCENE = scenes.scene("coffee", SHAPE)


@cache
def tripod():
    return scenes.bracket([SCENE] * 3)


@cache
def hand_held():
    return scenes.bracket([SCENE] * 3, SHAKEN)


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 0, 0.004], [0, 1, 0], [0, 0, 1]],
        [[1, 0, -0.3], [0, 1, 0.2], [0, 0, 1]],
        [[1.06, -0.06, 0.03], [0.1, 1.06, 0], [0, 0, 1]],
        [[1, 0, 0.02], [0, 1, 0], [0.015, -0.01, 1]],
    ],
    ids=["half a pixel", "far", "turned and zoomed", "perspective"],
)
def test_a_move_is_found_to_a_fraction_of_a_pixel(matrix):
    moving, truth = scenes.saved(scenes.view(SCENE))[None, ..., 1], torch.tensor(matrix)
    found = register(0.5 * warp(moving, truth, SHAPE), moving, PERSPECTIVE)
    assert found.evidence > 1
    assert displacement(truth.inverse() @ found.homography, SHAPE) < 0.2


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0]])
def test_a_hand_held_bracket_comes_out_as_from_a_tripod_up_to_its_borders(order):
    image, truth = fuse(hand_held()[order], mode="exposure")[0], fuse(tripod(), mode="exposure")[0]
    assert psnr(image, truth) > 37
    error = levels(image, truth)
    assert max(edge.mean() for edge in (error[:6], error[-6:], error[:, :6], error[:, -6:])) < 3
    assert psnr(fuse(hand_held(), mode="exposure", **AS_GIVEN)[0], truth) < 25


def test_a_breathing_stack_comes_out_sharp_in_its_narrowest_view():
    frames, truth = scenes.stack([SCENE] * 7), scenes.saved(scenes.view(SCENE))
    assert psnr(fuse(frames, mode="focus")[0], truth) > 37
    assert psnr(fuse(frames.flip(0), mode="focus")[0], truth) > 37
    assert psnr(fuse(frames, mode="focus", **AS_GIVEN)[0], truth) < 28


@pytest.mark.parametrize("mode", ["exposure", "focus"])
def test_frames_from_a_tripod_stay_untouched(mode):
    frames = tripod() if mode == "exposure" else scenes.stack([SCENE] * 4, breathing=0)
    assert torch.equal(fuse(frames, mode=mode)[0], fuse(frames, mode=mode, **AS_GIVEN)[0])


def test_a_thing_that_moves_through_a_bracket_comes_from_the_middle_frame():
    places = 0.25, 0.5, 0.75
    frames = scenes.bracket([scenes.with_thing(SCENE, right) for right in places], SHAKEN)
    truth = fuse(scenes.bracket([scenes.with_thing(SCENE, 0.5)] * 3), mode="exposure")[0]
    clean, ghostly = (levels(fuse(frames, mode="exposure", deghost=deghost)[0], truth) for deghost in (True, False))
    assert max(clean[scenes.under_thing(SCENE, right)].mean() for right in places) < 4
    assert max(ghostly[scenes.under_thing(SCENE, right)].mean() for right in places) > 20
    assert "comes from source 2" in report(frames, mode="exposure")


def test_a_soft_change_of_light_is_fused_and_not_replaced():
    cloud = ndimage.gaussian_filter(scenes.disc(SCENE.shape, 0.4, 0.5, 0.2), 16, axes=(0, 1))
    plain = SCENE + ndimage.gaussian_filter(scenes.disc(SCENE.shape, 0.4, 0.5, 0.35), 2, axes=(0, 1)) * (0.5 - SCENE)
    assert "moved" not in report(scenes.bracket([plain, plain, plain * (1 - 0.16 * cloud)]), mode="exposure")


def test_a_thing_that_moves_through_a_stack_shows_once():
    image = fuse(scenes.stack([scenes.with_thing(SCENE, right) for right in (0.25, 0.5, 0.75)], breathing=0), mode="focus")[0]
    error = levels(image, scenes.saved(scenes.view(scenes.with_thing(SCENE, 0.5))))
    assert max(error[scenes.under_thing(SCENE, right)].mean() for right in (0.25, 0.5, 0.75)) < 6


def test_what_a_mask_hides_of_a_moved_frame_does_not_show():
    mask = torch.ones(3, *SHAPE)
    mask[2, 60:160, 40:140] = 0
    dark, light = (fuse(hand_held().where(mask[..., None] > 0, fill), mode="exposure", mask_a=mask)[0] for fill in (0.0, 1.0))
    assert levels(dark, light)[50:170, 30:150].mean() < 0.5
    assert psnr(dark, fuse(tripod(), mode="exposure")[0]) > 25


@pytest.mark.parametrize("mode", ["exposure", "focus"])
def test_frames_whose_masks_share_nothing_are_aligned_too(mode):
    frames = scenes.saved(*(scenes.view(SCENE, pose) for pose in (SHAKEN[0], STILL)))
    top = (torch.arange(SHAPE[0]) < 120).float()[None, :, None].expand(1, *SHAPE)
    image = fuse(frames, mode=mode, mask_a=torch.cat([top, 1 - top]))[0]
    assert max(psnr(image[:, 12:-12, 12:-12], frame[12:-12, 12:-12]) for frame in frames) > 30


def test_one_brighter_frame_leaves_a_plain_backdrop_plain():
    whole = SCENE.copy()
    whole[:180] = 0.58, 0.63, 0.56
    frames = scenes.stack([whole, whole, whole * (1.13, 1.11, 1.08), whole], breathing=0)
    backdrop = 255 * fuse(frames, mode="focus")[0][0, :120].numpy()
    assert ndimage.gaussian_filter(backdrop, 2, axes=(0, 1)).std((0, 1)).max() < 0.5
    assert backdrop.mean((0, 1)) == pytest.approx(255 * whole[0, 0], abs=1)


@pytest.mark.parametrize("mode", ["exposure", "focus"])
def test_a_frame_of_another_scene_is_named(mode):
    with pytest.raises(ValueError, match=r"Fuse Sources: Source 3 cannot be aligned with source 2: .* turn 'align' off"):
        fuse(torch.cat([0.3 * PHOTO, 0.5 * PHOTO, OTHER]), mode=mode)


def test_a_blank_frame_is_named_and_the_others_are_aligned():
    frames = torch.cat([hand_held(), torch.zeros(1, *SHAPE, 3), torch.ones(1, *SHAPE, 3)])
    text = report(frames, mode="exposure")
    assert "Source 4 has too little detail" in text
    assert "Source 5 has too little detail" in text
    assert "aligned with source 2" in text


@pytest.mark.parametrize("mode", sources.MODES)
def test_memory_does_not_grow_with_the_count_of_frames(mode, monkeypatch):
    def held_at_the_last_frame(count):
        """Bytes in all the large tensors that exist when the mode has taken its last layer."""
        frames = scenes.bracket([SCENE[:144, :176]] * 3, (SHAKEN[0], STILL, SHAKEN[2]))[np.arange(count) % 3]
        held = []

        def watched(layers):
            for index, layer in enumerate(layers, 1):
                yield layer
                if index == count:
                    storages = (x.untyped_storage() for x in gc.get_objects() if type(x) is torch.Tensor)
                    held.append(sum({s.data_ptr(): s.nbytes() for s in storages}.values()) - frames.nbytes)

        with monkeypatch.context() as patch:
            mix = sources.MODES[mode]
            patch.setitem(sources.MODES, mode, lambda layers, size: mix(watched(layers), size))
            fuse(frames, mode=mode)
        return held[0], frames[0].nbytes

    gc.collect()
    (few, frame), (many, _) = held_at_the_last_frame(6), held_at_the_last_frame(12)
    assert many - few < frame
