"""Paint Image, and through it the painters of colour."""

import comfy.model_management as management
import comfy.utils
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import kit
from benchmarks.judges.color import color_errors, judge, shares_found
from comfyui_figd.imaging.color_text import parse_colors
from comfyui_figd.imaging.filters import blur
from tools import pictures
from tools.inprocess import call

BRAND = "#0a2342, #d72638, #f4f4f9, #3f88c5"
COLORS = parse_colors(BRAND)[0]
COFFEE = pictures.as_tensor(pictures.sample("coffee"), 128)
PAINTERS = {
    "style": kit.style,
    "palette": lambda **inputs: kit.palette(BRAND, look="natural", skin="recolour", **inputs),
    "flat": kit.palette,
    "keep": lambda **inputs: kit.make("Keep", image=kit.picture(), **inputs),
}


def painted(image, energy, **inputs):
    return call("FIGD_PaintImage", image=image, energy=energy, **inputs)[0]


def graded(image, colors=BRAND, **inputs):
    return painted(image, kit.palette(colors, look="natural", **inputs))


@pytest.mark.parametrize("kind", PAINTERS)
def test_a_painter_keeps_size_alpha_and_what_is_outside_its_mask_and_half_goes_half_as_far(kind):
    image = torch.cat([COFFEE[:, 40:77, 30:80], torch.rand(1, 37, 50, 1)], -1)
    mask = (torch.arange(50) < 25).float().expand(1, 37, 50)
    whole, half = (painted(image, PAINTERS[kind](mask=mask), strength=strength) - image for strength in (1.0, 0.5))
    assert whole[:, :, :25, :3].abs().mean() > 0.03 and not whole[:, :, 25:].any() and not whole[..., 3].any()
    torch.testing.assert_close(half, whole / 2, atol=1e-4, rtol=0)


def test_each_picture_of_a_batch_is_painted_alone_with_its_own_mask():
    images, masks = torch.cat([kit.PHOTO, kit.picture()]), torch.cat([kit.left_half(), 1 - kit.left_half()])
    assert torch.equal(painted(images, kit.palette(mask=masks))[1:], painted(images[1:], kit.palette(mask=masks[1:])))


def test_with_nothing_to_paint_the_picture_passes_through():
    assert painted(COFFEE, None) is COFFEE and painted(COFFEE, kit.style(), strength=0.0) is COFFEE


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *(
            (lambda kind=kind: kit.make(kind), "needs a model to draw with. Connect it to FIGD KSampler")
            for kind in ("Text", "Sketch", "Map", "Image")
        ),
        (lambda: kit.palette(weight=-1.0), "A weight below 0.* FIGD KSampler"),
        (lambda: kit.make("Keep", image=None), "no picture to keep.*'image'"),
    ],
)
def test_what_needs_a_model_or_a_picture_says_so(make, message):
    with pytest.raises(ValueError, match=f"Paint Image: .*{message}"):
        painted(COFFEE, make())


def test_it_shows_its_progress_and_stops_between_updates(monkeypatch):
    shown = []

    def watch(done, total, *_, **__):
        shown.append(done)
        management.interrupt_current_processing(done == 3)

    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", watch)
    with pytest.raises(management.InterruptProcessingException):
        painted(kit.PHOTO, kit.style())
    assert shown == [0, 1, 2, 3]


@pytest.mark.parametrize("finder", [pytest.param("detector", marks=kit.needs_faces), "tone"])
@pytest.mark.parametrize("gain", [1.0, 0.5], ids=["light", "dark"])
def test_skin_stays_unless_asked_and_no_wall_turns_blotchy(finder, gain, monkeypatch):
    kit.install_networks()
    if finder == "tone":
        monkeypatch.setattr("comfyui_figd.nodes.color.installed_detector", lambda: None)
    photo, face = gain * pictures.as_tensor(pictures.sample("astronaut"), 256), torch.zeros(256, 256, dtype=torch.bool)
    face[46:76, 98:126] = True
    kept, recoloured = (judge(graded(photo, skin=skin), photo, COLORS, face) for skin in ("keep", "recolour"))
    assert kept.skin < 3 < 8 < recoloured.skin
    assert kept.new_edges < 0.01 and kept.detail > 0.92 and recoloured.off_brand < 6


def test_one_colour_takes_the_nearest_and_only_typed_shares_are_held():
    sky = torch.tensor([0.3, 0.55, 0.85]).expand(1, 64, 64, 3)
    assert shares_found(graded(sky), COLORS)[3] == 1
    for share in (0.3, 0.7):
        result = graded(COFFEE, f"#d72638 {100 * share}%, #3f88c5", skin="recolour")
        assert (result[..., 0] > result[..., 2]).float().mean() == pytest.approx(share, abs=0.08)


def test_a_grey_picture_takes_colour_and_a_picture_that_is_all_skin_stays(monkeypatch):
    monkeypatch.setattr("comfyui_figd.nodes.color.installed_detector", lambda: None)
    grey = pictures.as_tensor(pictures.sample("camera"), 128)
    verdict = judge(graded(grey), grey, COLORS)
    assert verdict.off_brand < 6 and verdict.shown > 0.3 and verdict.detail > 0.92
    cheek = pictures.as_tensor(pictures.sample("astronaut"))[:, 95:150, 200:250]
    assert (graded(cheek) - cheek).abs().mean() < 0.02


def test_a_large_picture_is_graded_as_a_small_one_and_keeps_its_own_detail():
    photo = pictures.as_tensor(pictures.sample("rocket"), 960, 640)
    verdict = judge(graded(photo, skin="recolour"), photo, COLORS)
    assert verdict.off_brand < 6 and verdict.new_edges < 0.01 and verdict.detail > 0.92


def test_flat_keeps_lettering_of_20_px_on_a_large_picture():
    page = Image.new("RGB", (1536, 1024), "#d9d2c0")
    ImageDraw.Draw(page).rectangle((0, 600, 1536, 1024), "#3a6ea5")
    ImageDraw.Draw(page).text((200, 200), "Fresh coffee, every morning from seven", "#202020", ImageFont.load_default(20))
    image = pictures.as_tensor(page)
    poster = painted(image, kit.palette(BRAND))[:, 190:240, 190:600]
    ink, kept = image[:, 190:240, 190:600].mean(-1) < 0.48, (poster - poster[:, :1, :1]).abs().mean(-1) > 0.25
    assert (ink & kept).sum() > 0.8 * ink.sum() and kept.sum() < 1.5 * ink.sum()
    assert (color_errors(poster, COLORS) < 2).float().mean() > 0.9


def test_keep_colours_leaves_no_halo_where_an_outline_moved():
    y, x = torch.meshgrid(torch.arange(256.0), torch.arange(256.0), indexing="ij")
    distance = torch.hypot((y - 150) / 1.5, x - 128)[None, ..., None]
    ground = (0.75 + 0.15 * pictures.as_tensor(pictures.sample("gravel"), 256)) * torch.tensor([0.85, 0.9, 1])
    figure = (0.1 + 0.25 * pictures.as_tensor(pictures.sample("grass"), 256)) * torch.tensor([1, 0.7, 0.6])
    original, right = (ground.lerp(figure, (radius - distance).clamp(0, 1)) for radius in (58, 60))
    matched = painted((right * torch.tensor([1.06, 0.96, 0.88])).clamp(0, 1), kit.make("Keep", image=original))
    assert 255 * blur((matched - right).movedim(-1, 1), 1.0).abs().max() < 4
