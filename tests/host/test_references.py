"""Drawings, logos and photos as people really bring them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

import kit
from tools import pictures
from tools.inprocess import call

SIDE = 1024
Y, X = np.mgrid[:SIDE, :SIDE] / SIDE
DISC = np.hypot(X - 0.5, Y - 0.5) < 0.3


def shapes(width, side=SIDE):
    """A house, a sun and a horizon, each as coverage (side, side)."""
    sheets = [Image.new("L", (side, side)) for _ in range(3)]
    house, sun, horizon = map(ImageDraw.Draw, sheets)
    house.line([side * v / 100 for v in (15, 70, 15, 45, 32, 25, 50, 45, 50, 70)], 255, width, "curve")
    sun.line(
        [side * v for a in np.linspace(0, 6.3, 90) for v in (0.76 + 0.14 * np.cos(a), 0.26 + 0.14 * np.sin(a))],
        255,
        width,
        "curve",
    )
    horizon.line([side * v / 100 for v in (5, 85, 40, 80, 70, 88, 95, 80)], 255, width, "curve")
    return [np.asarray(sheet, np.float32) / 255 for sheet in sheets]


def inked(paper, inks, widths, side=SIDE):
    image = np.broadcast_to(np.float32(paper), (side, side, 3))
    for index, (ink, width) in enumerate(zip(inks, widths, strict=True)):
        image = image + shapes(width, side)[index][..., None] * (np.float32(ink) - image)
    return image


def pencil(light):
    paper = light[..., None] * (1, 0.97, 0.9)
    grain = np.random.default_rng(0).normal(0, 0.01, paper.shape)
    return paper * (1 - 0.35 * ndimage.gaussian_filter(sum(shapes(4)), 0.8))[..., None] + grain


def tensor(array):
    return torch.from_numpy(np.array(array, np.float32))[None]


def sketch(image, ignore=None):
    energy, lines = call("FIGD_SketchEnergy", image=tensor(image), ignore=None if ignore is None else tensor(ignore))
    return energy, lines[0, ..., 0].numpy()


def assert_follows(lines, paths):
    """Each of `paths`, one pixel wide, is at full strength along its length, and there is nothing beside them."""
    for path in paths:
        assert np.percentile(ndimage.maximum_filter(lines, 3)[path > 0], 5) > 0.9
    assert lines[ndimage.distance_transform_edt(sum(paths) == 0) > 3.5].sum() < 0.03 * lines.sum()


DRAWINGS = {
    "pencil on unevenly lit paper": lambda: pencil(0.92 - 0.15 * (X + Y)),
    "pencil under a hand's shadow": lambda: pencil(0.9 - 0.3 * ndimage.gaussian_filter(1.0 * (X > 0.6), 25)),
    "light pencil beside black ink": lambda: inked(1, (0.88, 0.88, 0), (3, 3, 10)),
    "a hairline, a pen and a marker": lambda: inked(1, (0, 0, 0), (1, 6, 28)),
    "hairlines in a large scan": lambda: inked(1, (0.3, 0.3, 0.3), (1, 1, 1), 2500),
    "coloured inks": lambda: inked(1, ((1, 0.9, 0.2), (1, 0, 0), (0.5, 0.9, 1)), (6, 6, 6)),
    "chalk on black": lambda: inked(0.05, (1, 0.2, 1), (4, 4, 20)),
    "black and white on grey": lambda: inked(0.5, (1, 0, 0.4), (6, 6, 6)),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_every_stroke_counts_once_at_full_strength(name):
    assert_follows(sketch(DRAWINGS[name]())[1], shapes(1, 256))


@pytest.mark.parametrize("ground", ["white", "clear"])
def test_a_filled_logo_gives_its_outline(ground):
    logo = np.where((Y < 0.5)[..., None], (0.9, 0.2, 0), (0, 0.2, 0.7)) * DISC[..., None]
    lines = sketch(logo + ~DISC[..., None])[1] if ground == "white" else sketch(logo, ignore=~DISC)[1]
    disc = DISC[2::4, 2::4]
    assert_follows(lines, [disc & ~ndimage.binary_erosion(disc), disc & (np.arange(256) == 128)[:, None]])


@pytest.mark.parametrize("kept", [X < 0.34, DISC], ids=["a side", "the middle"])
def test_the_kept_part_of_a_drawing_gives_its_own_strokes_and_no_border(kept):
    lines = sketch(inked(1, (0, 0, 0), (2, 2, 2)), ignore=~kept)[1]
    assert_follows(lines, [sum(shapes(1, 256)) * kept[2::4, 2::4]])
    assert lines[kept[2::4, 2::4]].mean() < 0.07


def test_what_a_sketch_ignores_is_free():
    energy = sketch(inked(1, (0, 0, 0), (2, 2, 2)), ignore=X > 0.34)[0]
    plain, busy = torch.ones(2, 1, 256, 256, 3)
    busy[:, :, 110:] = pictures.as_tensor(pictures.glass(), 256)[:, :, 110:]
    assert kit.energy_of(busy, energy) == pytest.approx(kit.energy_of(plain, energy), rel=1e-3)


def test_a_night_photo_gives_edges_and_not_its_lights_as_blobs():
    night = 0.02 + 0.06 * Y
    for x, y in ((0.2, 0.3), (0.5, 0.6), (0.8, 0.4)):
        night = night + 0.8 * ((abs(X - x) < 0.023) & (abs(Y - y) < 0.2))
    lines = sketch(ndimage.gaussian_filter(night, 1.5)[..., None])[1]
    assert lines[150, 120:124].max() > 0.9 and lines[150, 132:136].max() > 0.9
    assert lines[150, 127:129].max() < 0.1


def test_a_batch_of_drawings_stays_a_batch_and_a_blank_one_is_named():
    drawings = torch.cat([tensor(1 - shape[..., None]) for shape in shapes(2, 256)])
    for lines, path in zip(call("FIGD_SketchEnergy", image=drawings)[1], shapes(1, 256), strict=True):
        assert_follows(lines[..., 0].numpy(), [path])
    drawings[1] = 1
    with pytest.raises(ValueError, match="Picture 2 of 'image' is blank"):
        call("FIGD_SketchEnergy", image=drawings)


@pytest.mark.parametrize(("scale", "offset", "message"), [(255, 0, "0 to 255"), (65535, 0, "0 to 65535"), (2, -1, "-1 to 1")])
def test_a_picture_on_another_scale_is_refused_with_its_range(scale, offset, message):
    with pytest.raises(ValueError, match=f"Palette Energy: 'image' has values .* as if from {message}; they must be from 0 to 1"):
        kit.palette(image=kit.picture() * scale + offset)


def test_highlights_above_one_are_clamped():
    bright = kit.picture()
    bright[:, :8] = 20
    clamped = kit.energy_of(kit.picture(1), kit.palette(image=bright.clamp(max=1)))
    assert kit.energy_of(kit.picture(1), kit.palette(image=bright)) == clamped
