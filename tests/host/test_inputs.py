"""References, masks and numbers as they really arrive."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kit
from comfyui_figd.imaging.reference import Reference
from comfyui_figd.imaging.resample import crop, resize, squares, stretch
from kit import energy_of, guided, palette, picture
from tools import pictures
from tools.inprocess import call

pytestmark = pytest.mark.usefixtures("short_descents")

NODES = {
    "Style": lambda: {"network": kit.network("vit")},
    "Image": lambda: {"network": kit.network("vit")},
    "Map": lambda: {"network": kit.network("vit")},
    "Palette": dict,
    "Sketch": dict,
    "Restore": dict,
}
GLASS = pictures.as_tensor(pictures.glass(), 128)
ODD = {
    "grey": GLASS[..., :1],
    "rgba": torch.cat([GLASS, kit.left_half(128)[..., None]], -1),
    "tiny": GLASS[:, ::32, ::32],
    "huge": GLASS.repeat_interleave(24, 1).repeat_interleave(24, 2),
    "strip": GLASS[:, :12].repeat(1, 1, 16, 1),
    "out of range": 3 * GLASS - 1,
}


def make(kind, **inputs):
    return call(f"FIGD_{kind}Energy", **NODES[kind]() | inputs)[0]


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("kind", NODES)
def test_odd_references_guide_without_a_warning(kind, odd):
    if (kind, odd) == ("Style", "tiny"):
        with pytest.raises(ValueError, match="too few to show a style"):
            make(kind, image=ODD[odd])
        return
    latent, report = guided(
        make(kind, image=ODD[odd], start_percent=0.0), steps=3, latent_image={"samples": torch.zeros(1, 4, 3, 5)}
    )
    assert latent.isfinite().all()
    # A seeded network's energy may well rise in three steps, which says nothing of the reference.
    assert not re.search("Warning: (?!image rose)", report)


@pytest.mark.parametrize("kind", NODES)
def test_an_odd_reference_counts_as_its_clean_equivalent(kind):
    equivalents = {"grey": ODD["grey"].expand(-1, -1, -1, 3), "out of range": ODD["out of range"].clamp(0, 1)}
    for odd, clean in equivalents.items():
        assert energy_of(picture(), make(kind, image=ODD[odd])) == energy_of(picture(), make(kind, image=clean)), odd
    references = pictures.as_tensor(pictures.glass(), 3072), *map(pictures.as_tensor, (pictures.glass(), pictures.woodcut()))
    huge, clean, other = (energy_of(GLASS, make(kind, image=image)) for image in references)
    assert abs(huge - clean) < 0.25 * abs(other - clean)


@pytest.mark.parametrize("kind", ["Style", "Image", "Palette", "Sketch"])
def test_transparent_and_ignored_pixels_do_not_count(kind):
    keep = kit.left_half(128)
    hidden = [GLASS * keep[..., None] + fill * (1 - keep[..., None]) for fill in (0, 1)]
    energies = [make(kind, image=image, ignore=1 - keep) for image in hidden] + [make(kind, image=ODD["rgba"])]
    values = [energy_of(picture(), energy) for energy in energies]
    assert values == pytest.approx([values[0]] * 3, rel=1e-3)
    assert values[0] != pytest.approx(energy_of(picture(), make(kind, image=hidden[0])), rel=1e-3)


def test_a_logo_from_load_image_brings_no_black_into_the_palette():
    logo = Image.new("RGBA", (80, 80))
    logo.paste((255, 0, 0, 255), (20, 20, 60, 60))
    logo.save(kit.BASE / "input" / "logo.png")
    image, mask = call("LoadImage", image="logo.png")[:2]
    assert energy_of(torch.tensor([1.0, 0, 0]).expand(1, 32, 32, 3), make("Palette", image=image, ignore=mask)) < 1e-5


@pytest.mark.parametrize("kind", ["Style", "Image", "Palette"])
def test_the_order_of_pooled_references_does_not_matter(kind):
    batch = torch.cat([GLASS, pictures.as_tensor(pictures.woodcut(), 128)])
    both, swapped, first = (energy_of(picture(), make(kind, image=images)) for images in (batch, batch.flip(0), batch[:1]))
    assert both == pytest.approx(swapped, rel=1e-3) and both != pytest.approx(first, rel=1e-3)


def test_an_unpainted_mask_is_no_mask_and_the_report_says_so():
    latent, report = guided(palette(mask=torch.zeros(1, 64, 64)))
    assert torch.equal(latent, guided(palette())[0]) and "unpainted placeholder" in report


def test_any_other_empty_mask_turns_its_energy_off_with_a_warning():
    latent, report = guided(palette(mask=torch.zeros(1, 80, 80)))
    assert torch.equal(latent, kit.stock()) and "Warning: palette was skipped: its mask is empty" in report


@pytest.mark.parametrize("kind", NODES)
def test_a_mask_of_one_pixel_is_harmless(kind):
    mask = torch.zeros(1, 500, 300)
    mask[0, 100, 100] = 1
    assert (guided(make(kind, image=GLASS, mask=mask), steps=4)[0] - kit.stock(steps=4)).abs().max() < 0.5


def test_a_drawing_gives_the_same_lines_dark_on_light_light_on_dark_and_on_a_clear_ground():
    drawing = pictures.as_tensor(pictures.drawing())
    dark, light = (call("FIGD_SketchEnergy", image=image)[1] for image in (drawing, 1 - drawing))
    clear = call("FIGD_SketchEnergy", image=torch.zeros_like(drawing), ignore=drawing[..., 0])[1]
    torch.testing.assert_close(dark, light)
    assert kit.cosine(dark, clear) > 0.99 and dark[0, 91, 128, 0] > 0.9 and dark[0, 120, 128, 0] < 0.01


def test_measure_sorts_best_first_and_a_negative_weight_reverses_it():
    batch = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0.5, 0, 0.5]]).view(3, 1, 1, 3).expand(-1, 16, 16, -1)
    ranked, report = call("FIGD_Measure", image=batch, energy=palette("blue"))
    assert torch.equal(ranked, batch[[1, 2, 0]]) and report.startswith("1. picture 2, palette: ")
    assert torch.equal(call("FIGD_Measure", image=batch, energy=palette("blue", weight=-1.0))[0], batch[[0, 2, 1]])


REFUSED = {
    "Palette Energy: 'blurple' is not a colour": lambda: palette("blurple"),
    "Palette Energy: The window of palette, 0.8 to 0.3, is empty": lambda: palette(start_percent=0.8, end_percent=0.3),
    "Palette Energy: 'weight' is nan": lambda: palette(weight=float("nan")),
    "Palette Energy: 'mask' holds NaN": lambda: palette(mask=torch.full((1, 8, 8), torch.nan)),
    "Palette Energy: All of 'image' is transparent or ignored": lambda: palette(image=GLASS, ignore=torch.ones(1, 8, 8)),
    "Palette Energy: 'ignore' holds 2 masks for 1 pictures": lambda: palette(image=GLASS, ignore=torch.rand(2, 8, 8)),
    "Palette Energy: 'image' holds 65 pictures; the limit is 64": lambda: palette(image=picture(count=65)),
    "Palette Energy: 'image' holds 400 megapixels": lambda: palette(image=torch.zeros(1, 1, 1, 3).expand(1, 20000, 20000, 3)),
    "Sketch Energy: 'image' is blank": lambda: make("Sketch", image=torch.ones(1, 64, 64, 3)),
    "Style Energy: 'network' needs VGG-16 or a vision transformer .* but it got a line drawing": lambda: kit.style(
        network=kit.network("lines.pth")
    ),
    "Text Energy: 'network' needs a CLIP .* no text encoder": lambda: call("FIGD_TextEnergy", network=kit.network("vit")),
    "Text Energy: 'text' is empty": lambda: call("FIGD_TextEnergy", network=kit.network("clip"), text=" \n"),
    "Text Energy: 'text' is longer than the 16 tokens": lambda: call(
        "FIGD_TextEnergy", network=kit.network("clip"), text="rose " * 15
    ),
    "Face ID Energy: 'detector' needs the YuNet face detector, but it got a face identity": lambda: call(
        "FIGD_FaceEnergy", network=kit.network("identity.onnx"), detector=kit.network("identity.onnx"), image=GLASS
    ),
    "FIGD KSampler: 'strength' is 1000000000.0; it must be from 0 to 10": lambda: guided(palette(), strength=1e9),
    "FIGD KSampler: This model has 33 energy terms; the limit is 32": lambda: guided(palette() * 33),
    "FIGD KSampler: 'energy' holds an entry that is not a term": lambda: guided(({"name": "x", "wieght": 1},)),
    "FIGD Options: The travel window is empty": lambda: kit.options(time_travel=2, travel_start=0.9),
    "FIGD Options: 'mpgd' has no inner steps": lambda: kit.options(method="mpgd", inner_steps=2),
    "Measure Energy: Every energy has weight 0": lambda: call("FIGD_Measure", image=GLASS, energy=palette(weight=0.0)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_with_the_node_the_cause_and_the_mend(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(sizes, sizes)
def test_a_fitted_reference_keeps_its_aspect_and_its_colour(source, target):
    image, keep = Reference.whole(torch.full((1, 3, *source), 0.25)).fit(target, kit.CPU)
    height, width = (int((keep[0, 0] > 0).any(axis).sum()) for axis in (1, 0))
    scale = min(target[0] / source[0], target[1] / source[1])
    assert (height, width) == pytest.approx((scale * source[0], scale * source[1]), abs=3.5)
    torch.testing.assert_close(image, torch.full((1, 3, *target), 0.25))


@given(sizes, sizes)
def test_our_resize_is_torchs_antialiased_one(source, target):
    image = picture(size=source).movedim(-1, 1).contiguous()
    torch.testing.assert_close(resize(image, target), stretch(image, target), atol=1e-4, rtol=0)


@given(sizes, st.integers(1, 3))
def test_squares_stay_inside_any_picture(size, across):
    boxes = torch.tensor(squares((0, 0, *size), across))
    assert (boxes[:, :2] >= -1e-4).all() and (boxes[:, :2] + boxes[:, 2:] <= torch.tensor(size) + 1e-4).all()
    assert len(boxes) <= 24 and crop(torch.ones(1, 1, *size), boxes, (4, 4)).allclose(torch.ones(1))


@given(sizes, st.integers(1, 3), st.sampled_from([torch.bool, torch.float16, torch.float64]))
def test_a_mask_of_any_size_count_and_type_can_be_measured_in(size, count, dtype):
    masked = palette(mask=torch.ones(count, *size, dtype=dtype).squeeze(0))
    assert energy_of(picture(), masked) == pytest.approx(energy_of(picture(), palette()), rel=1e-3)
