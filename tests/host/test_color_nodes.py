"""Palette, Snap to Palette, Keep Colours and Restoration."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import kit
from benchmarks.judges.color import color_errors, drift, judge, shares_found, specks
from comfyui_figd.energies.palette import LOOKS
from comfyui_figd.imaging.color import to_lab
from comfyui_figd.imaging.color_text import parse_colors
from comfyui_figd.imaging.filters import blur
from comfyui_figd.samplers.start import start_picture
from kit import decoded, guided, palette, stock
from tools import pictures
from tools.inprocess import call

BRAND = "#264653 40%, #2a9d8f 10%, #e9c46a 30%, #e76f51 20%"
FREE = "#264653, #2a9d8f, #e9c46a, #e76f51"
COLORS, SHARES = parse_colors(BRAND)
COFFEE = pictures.as_tensor(pictures.sample("coffee"), 128)


def on_photo(energy, **inputs):
    run = kit.photo_model(COFFEE) | inputs
    return decoded(guided(energy, **run)[0], run["vae"])


def taken(**inputs):
    """The swatch's colours, in levels, with their shares."""
    colors, counts = (255 * call("FIGD_PaletteEnergy", **inputs)[1][0, 0]).round().int().unique(dim=0, return_counts=True)
    return {tuple(color): count / 512 for color, count in zip(colors.tolist(), counts.tolist(), strict=True)}


@kit.needs_photo_model
def test_in_four_steps_a_flat_picture_has_the_brands_colours_in_their_shares():
    image = on_photo(palette(BRAND, look="flat"))
    assert color_errors(image, COLORS).mean() < 5.5
    assert (shares_found(image, COLORS) - SHARES).abs().max() < 0.1


@kit.needs_photo_model
def test_in_four_steps_a_natural_picture_is_on_brand_and_keeps_its_detail():
    verdict = judge(on_photo(palette(FREE, look="natural", skin="recolour")), on_photo(None), COLORS)
    assert verdict.off_brand < 6 and verdict.new_edges < 0.01 and verdict.detail > 0.92


@kit.needs_photo_model
def test_hues_only_keeps_the_lightness_and_lightness_only_the_hues():
    plain, hues, light = (
        to_lab(image.movedim(-1, 1))[0]
        for image in (
            COFFEE,
            *(on_photo(palette("#34466e, #9fb8dc", look=look, skin="recolour")) for look in ("hues only", "lightness only")),
        )
    )
    assert (hues[0] - plain[0]).abs().mean() < 4 < (light[0] - plain[0]).abs().mean()
    assert kit.cosine(hues[1:], plain[1:]) < 0.3
    assert kit.cosine(light[1:], plain[1:]) > 0.8


@pytest.mark.parametrize("look", LOOKS)
def test_every_step_of_the_weight_does_something(look):
    images = [decoded(guided(palette(BRAND, weight=weight, look=look))[0]) for weight in (0.25, 0.5, 1.0, 2.0, 5.0, 10.0)]
    assert min((one - other).abs().mean() for one, other in pairwise(images)) > 0.5 / 255


def test_the_swatch_shows_typed_colours_in_their_shares():
    assert taken(colors="red 75%, blue") == {(255, 0, 0): 0.75, (0, 0, 255): 0.25}


def test_fine_red_and_blue_dots_give_red_and_blue():
    red = (torch.arange(512)[:, None] + torch.arange(512)) % 2
    found = taken(image=torch.stack([red, 0 * red, 1 - red], -1)[None].float())
    assert found == pytest.approx({(255, 0, 0): 0.5, (0, 0, 255): 0.5}, abs=0.03)


def test_a_logo_on_a_transparent_ground_gives_its_own_colours_from_the_image_alone():
    from PIL import Image, ImageDraw

    logo = Image.new("RGBA", (400, 400))
    ImageDraw.Draw(logo).ellipse((80, 80, 320, 320), "#e76f51")
    ImageDraw.Draw(logo).rectangle((150, 150, 250, 250), "#264653")
    logo.resize((200, 200), Image.Resampling.BOX).save(kit.BASE / "input" / "round logo.png")
    image = call("LoadImage", image="round logo.png")[0]
    assert set(taken(image=image)) == {(0xE7, 0x6F, 0x51), (0x26, 0x46, 0x53)}
    assert "taken for a transparent ground" in guided(palette(image=image))[1]
    assert (0, 0, 0) in taken(image=image, ignore=torch.zeros(1, 64, 64))


def test_a_logo_that_is_cropped_tight_gives_its_own_colours_too():
    from PIL import Image, ImageDraw

    logo = Image.new("RGBA", (200, 120))
    ImageDraw.Draw(logo).rounded_rectangle((0, 0, 199, 119), 40, "#e76f51")
    ImageDraw.Draw(logo).rectangle((60, 40, 140, 80), "#264653")
    logo.save(kit.BASE / "input" / "tight logo.png")
    assert set(taken(image=call("LoadImage", image="tight logo.png")[0])) == {(0xE7, 0x6F, 0x51), (0x26, 0x46, 0x53)}


def test_snapping_can_be_cancelled():
    import comfy.model_management as management

    energy = palette(BRAND)
    management.interrupt_current_processing()
    with pytest.raises(management.InterruptProcessingException):
        call("FIGD_SnapPalette", image=COFFEE, energy=energy)


def test_snapping_gives_exact_colours_with_soft_edges_only():
    image = F.interpolate(COFFEE.movedim(-1, 1), 512, mode="bicubic").clamp(0, 1).movedim(1, -1)
    hard, soft = (call("FIGD_SnapPalette", image=image, energy=palette(BRAND), softness=softness)[0] for softness in (0.0, 1.0))
    assert torch.cdist(hard.flatten(0, 2), COLORS, compute_mode="donot_use_mm_for_euclid_dist").amin(1).max() < 1e-6
    assert 0.9 < (color_errors(soft, COLORS) < 2).float().mean() < 1


def test_snapping_removes_specks_and_keeps_a_fine_line():
    image = torch.full((1, 64, 64, 3), 0.6) + 0.07 * torch.randn(1, 64, 64, 1, generator=torch.Generator().manual_seed(0))
    image[:, 32] = 0
    colors = parse_colors("black, white")[0]
    snapped = call("FIGD_SnapPalette", image=image, energy=palette("black, white"), softness=0.0)[0]
    assert specks(snapped, colors) < 0.1 * specks(image, colors)
    assert not snapped[:, 32].any()


def test_each_palette_snaps_in_its_own_mask_and_the_rest_stays():
    columns = torch.arange(64).expand(1, 64, 64)
    energy = palette("blue", mask=(columns >= 48).float(), energy=kit.style(energy=palette("red", mask=(columns < 16).float())))
    snapped = call("FIGD_SnapPalette", image=kit.picture(), energy=energy)[0]
    expected = kit.picture()
    expected[:, :, :16], expected[:, :, 48:] = torch.tensor([1.0, 0, 0]), torch.tensor([0, 0, 1.0])
    torch.testing.assert_close(snapped, expected)


def second_pass(image, energy=None, **inputs):
    run = {"latent_image": call("VAEEncode", pixels=image, vae=kit.pocket()[2])[0], "denoise": 0.7, "steps": 10} | inputs
    return decoded(stock(**run) if energy is None else stock(model=kit.patched(energy), **run))


def test_keep_colours_follows_whichever_picture_the_sampler_starts_from():
    keep = call("FIGD_KeepEnergy")[0]
    for tile in (COFFEE[:, :, :96], COFFEE[:, 32:]):
        start = second_pass(tile, denoise=0.0)
        assert drift(second_pass(tile, keep), start) < 0.25 * drift(second_pass(tile), start)


def test_keep_colours_does_not_keep_the_grey_fill_of_an_inpainting_encode():
    hole = torch.zeros(1, 128, 128)
    hole[:, 32:96, 32:96] = 1
    latent = call("VAEEncodeForInpaint", pixels=COFFEE, vae=kit.pocket()[2], mask=hole)[0]
    kept, plain = (second_pass(COFFEE, each, latent_image=latent, denoise=1.0) for each in (call("FIGD_KeepEnergy")[0], None))
    assert (plain - 0.5)[:, 40:88, 40:88].abs().mean() > 0.1 and (kept - plain)[:, 40:88, 40:88].abs().mean() < 0.02


@pytest.mark.parametrize("method", ["nearest-exact", "bilinear", "area", "bicubic"])
def test_an_upscaled_latent_is_seen_through_and_an_encoded_one_is_left(method):
    small = call("VAEEncode", pixels=COFFEE, vae=kit.pocket()[2])[0]
    large = call("LatentUpscaleBy", samples=small, upscale_method=method, scale_by=1.5)[0]["samples"]
    for latent in (large, small["samples"]):
        start = start_picture(latent, None, lambda each: decoded(each).movedim(-1, 1), (128, 128)).image.movedim(1, -1)
        assert (start - decoded(small["samples"])).abs().mean() < 0.02


def test_after_an_upscale_that_cannot_be_undone_keep_colours_asks_for_the_picture():
    small = call("VAEEncode", pixels=COFFEE, vae=kit.pocket()[2])[0]
    large = call("LatentUpscaleBy", samples=small, upscale_method="bislerp", scale_by=1.5)[0]
    with pytest.raises(ValueError, match="cannot see the picture's true colours.*Connect the picture to this energy's 'image'"):
        guided(call("FIGD_KeepEnergy")[0], latent_image=large, denoise=0.5)


def test_keep_colours_acts_however_far_the_start_has_drifted():
    drifted = 0.3 * COFFEE + torch.tensor([0.0, 0.4, 0.7])
    assert drift(second_pass(drifted, call("FIGD_KeepEnergy", image=COFFEE)[0], denoise=0.3), COFFEE) < 0.2 * drift(
        drifted, COFFEE
    )


def test_keep_colours_can_keep_the_colour_alone_or_the_light_alone():
    def errors(keep):
        result = second_pass(COFFEE, call("FIGD_KeepEnergy", image=COFFEE, keep=keep)[0], denoise=0.9)
        change = F.adaptive_avg_pool2d(to_lab(result.movedim(-1, 1)) - to_lab(COFFEE.movedim(-1, 1)), 8)
        return change[:, 0].abs().mean(), change[:, 1:].abs().mean()

    (light_when_free, color_when_kept), (light_when_kept, color_when_free) = errors("colour"), errors("light")
    assert light_when_kept < 0.5 * light_when_free
    assert color_when_kept < 0.5 * color_when_free


@kit.needs_photo_model
@pytest.mark.parametrize("degradation", ["none", "downscale", "blur", "grayscale"])
def test_restoration_in_four_steps_is_within_2_db_of_twenty(degradation):
    cat = pictures.as_tensor(pictures.sample("chelsea"), 128)
    observed = blur(cat.movedim(-1, 1), 4.0).movedim(1, -1) if degradation == "blur" else cat
    energy = call("FIGD_RestoreEnergy", image=observed, degradation=degradation)[0]
    few, many = (on_photo(energy, steps=steps) for steps in (4, 20))
    assert (few - cat).square().mean() < 10**0.2 * (many - cat).square().mean()
    assert kit.energy_of(few, energy) < 0.1 * kit.energy_of(COFFEE, energy)


def test_what_has_no_colours_to_go_by_says_so():
    with pytest.raises(ValueError, match="Keep Colours Energy has no picture to keep: the latent is empty"):
        guided(call("FIGD_KeepEnergy")[0])
    with pytest.raises(ValueError, match="Snap to Palette: 'energy' holds no palette"):
        call("FIGD_SnapPalette", image=COFFEE, energy=kit.style())
