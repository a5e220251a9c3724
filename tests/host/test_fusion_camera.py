"""Hand-held brackets and breathing focus stacks, against shoots whose right result is known."""

import gc
from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from benchmarks.fusion import scenes
from benchmarks.fusion.scenes import SHAKEN, STILL, psnr
from comfyui_figd.fusion import sources
from comfyui_figd.fusion.alignment import PERSPECTIVE, register
from comfyui_figd.fusion.warp import displacement, warp
from fusion_kit import AS_GIVEN, OTHER, PHOTO, fuse, levels, report
from tools.inprocess import call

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
    assert psnr(fuse(frames[[3, 0, 6, 1, 5, 2, 4]], mode="focus")[0], truth) > 37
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


def shot(lights, stops=(-2, 0, 2)):
    """A bracket from a tripod, of one scene's light for each frame."""
    return scenes.saved(*((light * 2.0**stop) ** (1 / 2.2) for light, stop in zip(lights, stops, strict=True)), noise=0.002)


def spot(right, down=0.5):
    return scenes.disc(SHAPE, down, right, 0.1)


def under(right, down=0.5):
    return scenes.disc(SHAPE, down, right, 0.08)[..., 0] == 1


def test_a_dark_thing_that_moves_before_a_window_is_as_well_exposed_as_in_its_frame():
    room = 0.03 + 0.1 * scenes.view(SCENE).clip(0, 1) ** 2.2
    room[:100] *= 12
    frames = shot([room + spot(right, 0.65) * ((0.005, 0.0005, 0.0005) - room) for right in (0.25, 0.5, 0.75)])
    image = fuse(frames, mode="exposure", reference=2)[0]
    assert image[0][under(0.5, 0.65)][:, 0].mean() >= frames[1][under(0.5, 0.65)][:, 0].mean()


@pytest.mark.parametrize(("reference", "kept"), [(0, 0.25), (2, 0.5)], ids=["chosen", "the clipped frame"])
def test_things_that_cross_a_ground_which_the_middle_frame_clips_leave_no_ghost(reference, kept):
    ground = scenes.view(SCENE).clip(0, 1) ** 2.2
    ground[60:180] = 1.5 + 0.3 * data.gravel()[:120, :320, None] / 255
    frames = [ground + spot(right) * ((0.6, 0.3, 0.2) - ground) for right in (0.25, 0.5, 0.75)]
    image = fuse(shot(frames), mode="exposure", reference=reference)[0]
    error = levels(image, fuse(shot([ground + spot(kept) * ((0.6, 0.3, 0.2) - ground)] * 3), mode="exposure")[0])
    assert max(error[under(right)].mean() for right in (0.25, 0.5, 0.75)) < 4


def far_apart():
    """Frames that moved by 35 pixels either way, and the middle one's view from a tripod."""
    wide = scenes.bracket([scenes.scene("coffee", (240, 390))] * 3)
    return torch.stack([frame[:, left : left + 320] for frame, left in zip(wide, (0, 35, 70), strict=True)]), wide[:, :, 35:355]


def test_a_bracket_that_moved_far_has_clean_borders():
    frames, still = far_apart()
    error = levels(fuse(frames, mode="exposure")[0], fuse(still, mode="exposure")[0])
    assert max(error[:, :35].mean(), error[:, -35:].mean()) < 3


def test_reference_gives_the_view_and_crop_keeps_what_all_frames_show():
    frames = far_apart()[0]
    middle, last = (fuse(frames, mode="exposure", reference=number)[0] for number in (2, 3))
    assert levels(middle[:, :, 70:285], last[:, :, 35:250]).mean() < 4
    cropped, weights, fused = fuse(frames, mode="exposure", crop=True)
    assert cropped.shape == weights.shape and cropped.shape[1:3] == pytest.approx((240, 250), abs=3)
    views = [source.image_at(fused.size).mean(1).flatten() for source in fused.sources]
    assert torch.stack([cropped.mean(3).flatten(), *views]).corrcoef()[0].min() > 0.85


def test_a_chain_inherits_the_settings_that_it_leaves_alone():
    frames = hand_held()
    for settings in (AS_GIVEN, {"reference": 1, "crop": True}):
        earlier = fuse(frames[:2], mode="exposure", **settings)[2]
        chained = call("FIGD_FuseSources", image_a=frames[2:], sources=earlier)[0]
        assert torch.equal(chained, fuse(frames, mode="exposure", **settings)[0])


@pytest.mark.parametrize("bright", [True, False], ids=["on black", "on white"])
def test_growing_blur_is_not_taken_for_a_zoom(bright):
    thing = (0.55 + 0.45 * data.gravel()[:240, :320, None] / 255) ** 2.2 * (1 if bright else 0.05)
    light = (ground := np.full(3, 0.004 if bright else 0.8)) + scenes.disc(SHAPE, 0.5, 0.5, 0.28) * (thing - ground)
    frames = scenes.saved(
        *(ndimage.gaussian_filter(light, blur, axes=(0, 1)) ** (1 / 2.2) for blur in (0, 3, 6, 10)), noise=0.004
    )
    image, _, _, text = call("FIGD_FuseSources", image_a=frames)
    assert "aligned" not in text
    assert ndimage.gaussian_filter(levels(image, frames[:1]), 2).max() < 5


def test_dust_on_the_sensor_does_not_hold_a_stack_back():
    frames, specks = scenes.stack([SCENE] * 4, breathing=0.01), np.zeros(SHAPE)
    specks[tuple(np.random.default_rng(0).integers(SHAPE, size=(40, 2)).T)] = 8
    dust = torch.from_numpy(1 - ndimage.gaussian_filter(specks, 1.7)).float()[..., None]
    clean, dusty = (fuse(each, mode="focus")[2].sources[-1].homography for each in (frames, frames * dust))
    assert displacement(clean, SHAPE) > 5
    assert displacement(clean.inverse() @ dusty, SHAPE) < 0.5


def test_clouds_that_drift_over_most_of_the_picture_do_not_move_the_landscape():
    noise = np.random.default_rng(0).normal(size=(170, 400))
    clouds = sum(ndimage.gaussian_filter(noise, sigma) * sigma**1.7 for sigma in (1, 2, 4, 8, 16))
    skies = ((0.6 + 0.12 * clouds / clouds.std())[:, drift : drift + 368, None] * (0.85, 0.92, 1) for drift in (0, 4, 8))
    assert "aligned" not in report(scenes.bracket([np.vstack([sky, SCENE[170:]]) for sky in skies]), mode="exposure")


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
