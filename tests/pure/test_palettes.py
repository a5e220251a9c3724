"""Taking colours from a picture, and snapping a picture to them."""

import io
import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont

from comfyui_figd.imaging.color_text import parse_colors
from comfyui_figd.imaging.palettes import snap as snapping
from comfyui_figd.imaging.palettes.picking import main_colors, without_black_ground
from comfyui_figd.imaging.palettes.snap import snap
from comfyui_figd.imaging.reference import Reference
from tools import pictures

BRAND = parse_colors("#1b1b1e, #5b2a86, #d7263d, #1b998b, #f4b942, #f7f7f2")[0]


def planes(picture, *size):
    return pictures.as_tensor(picture, *size).movedim(-1, 1)


def as_jpeg(picture):
    picture.save(saved := io.BytesIO(), "JPEG", quality=90)
    return Image.open(saved)


def levels_apart(colors, others):
    """From each of `colors` to the nearest of `others`."""
    return 255 * torch.cdist(colors, others, p=torch.inf).amin(1)


def assert_gives(picture, codes):
    found, wanted = main_colors(Reference.whole(planes(picture)))[0], parse_colors(codes)[0]
    assert len(found) == len(wanted)
    assert levels_apart(wanted, found).max() < 4


def test_a_jpeg_logo_gives_its_accents_of_one_percent():
    logo = Image.new("RGB", (2048, 2048), "white")
    pen = ImageDraw.Draw(logo)
    pen.rounded_rectangle((300, 600, 1750, 1300), 120, "#1d2b78")
    pen.ellipse((1450, 260, 1700, 510), "#d62828")
    pen.rectangle((500, 1400, 1550, 1450), "#f7c81e")
    assert_gives(as_jpeg(logo.resize((512, 512), Image.Resampling.BOX)), "white, #1d2b78, #d62828, #f7c81e")


@pytest.mark.parametrize("save", [Image.Image.copy, as_jpeg])
@pytest.mark.parametrize(
    "codes",
    [
        "#000000 #14213d #fca311 #e5e5e5 #ffffff",
        "#e3f2fd #bbdefb #90caf9 #64b5f6 #42a5f5 #2196f3 #1e88e5 #1976d2 #1565c0 #0d47a1",
        "#000000 #1d2b53 #7e2553 #008751 #ab5236 #5f574f #c2c3c7 #fff1e8 #ff004d #ffa300 #ffec27 #00e436 #29adff #83769c #ff77a8 #ffccaa",
    ],
)
def test_a_palette_strip_gives_every_colour(codes, save):
    strip = Image.new("RGB", (61 * len(codes.split()), 90))
    for index, code in enumerate(codes.split()):
        strip.paste(code, (61 * index, 0, 61 * index + 61, 90))
    assert_gives(save(strip), codes)
    assert without_black_ground(Reference.whole(planes(strip))) is None


def test_a_photograph_gives_few_colours_and_its_accent():
    photo = pictures.sample("coffee")
    ImageDraw.Draw(photo).ellipse((20, 20, 70, 70), "#1565c0")
    found = main_colors(Reference.whole(planes(photo)))[0]
    assert 4 <= len(found) <= 10
    assert levels_apart(parse_colors("#1565c0")[0], found) < 1


@pytest.mark.parametrize("softness", [0, 1])
@pytest.mark.parametrize(("ink", "ground"), [(0, 5), (2, 5), (4, 0)])
def test_lettering_of_20_px_keeps_its_ink(ink, ground, softness):
    page = Image.new("L", (1536, 1024))
    ImageDraw.Draw(page).text((40, 500), "Open daily from nine, at 14 Willow Lane", 255, ImageFont.load_default(20))
    cover = planes(page)[0, 0]
    drawn = torch.lerp(BRAND[ground], BRAND[ink], cover[..., None]) * 0.96 + 0.015
    snapped = snap(drawn.movedim(2, 0)[None], BRAND, softness)[0].movedim(0, 2)
    line = BRAND[ink] - BRAND[ground]
    found = (snapped - BRAND[ground]) @ line / line.square().sum()
    assert 0.8 < found.sum() / cover.sum() < 1.3
    assert (found - cover).abs().sum() < 0.4 * cover.sum()
    third_colors = (snapped - BRAND[ground] - found[..., None] * line).norm(dim=2) > 0.05
    assert third_colors.sum() < 0.03 * cover.sum()


def test_eyes_survive():
    snapped = snap(planes(pictures.sample("astronaut")), BRAND, 1.0)[0].mean(0)
    for row, column in ((101, 203), (103, 246)):
        assert (snapped[row - 5 : row + 5, column - 8 : column + 8] < 0.3).sum() > 20
        assert snapped[row + 14 : row + 20, column - 4 : column + 4].mean() > 0.6


@pytest.mark.parametrize("softness", [0, 1, 4])
def test_a_picture_in_the_palettes_colours_stays_as_it_is(softness):
    colors = torch.cat([BRAND, parse_colors("#f7f7f3")[0]])
    picture = colors[torch.randint(7, (1, 40, 50), generator=torch.Generator().manual_seed(0))].movedim(-1, 1)
    assert torch.equal(snap(picture, colors, softness), picture)


def test_two_close_colours_are_told_apart_exactly():
    colors = parse_colors("#f4f1ea, #faf7f0")[0]
    wanted = colors.repeat_interleave(32, 0).T[None, :, None].expand(-1, -1, 64, -1)
    assert torch.equal(snap(wanted + 1 / 255, colors, 0.0), wanted)


def test_a_soft_edge_becomes_smooth_and_has_no_third_colour():
    y, x = torch.meshgrid(torch.arange(96.0), torch.arange(96.0), indexing="ij")
    inside = 30 - torch.hypot(y - 47.7, x - 48.2)
    colors = parse_colors("black, #d7263d, white")[0]
    snapped = snap((0.5 + inside / 3).clamp(0, 1).expand(1, 3, -1, -1), colors, 1.0)[0]
    assert (snapped[0] - snapped[1]).abs().max() < 0.01
    assert (snapped[0] - (0.5 + inside / 2).clamp(0, 1)).abs().max() < 0.3


def test_strips_leave_no_seam(monkeypatch):
    photo = planes(pictures.sample("coffee"), 200)
    whole = snap(photo, BRAND, 4.0)
    monkeypatch.setattr(snapping, "STRIP_PIXELS", 1)
    assert ((snap(photo, BRAND, 4.0) - whole).abs() > 1e-3).float().mean() < 1e-4


def test_memory_beside_the_result_does_not_grow_with_the_picture():
    def extra(copies):
        picture = F.interpolate(planes(pictures.sample("coffee")), (512, 512)).repeat(1, 1, copies, 1)
        tracemalloc.start()
        snap(picture, BRAND, 1.0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - picture.nbytes

    assert extra(8) < 1.2 * extra(2)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1)])
def test_the_smallest_pictures_snap(size):
    assert torch.equal(snap(torch.ones(1, 3, *size), BRAND, 1.0), BRAND[5].view(1, 3, 1, 1).expand(1, 3, *size))
