"""Face ID with a real detector and a real identity network."""

import re

import pytest
import torch

import kit
from comfyui_figd.energies.identity import identity
from comfyui_figd.imaging.color import luma
from comfyui_figd.imaging.faces.finding import Face, face_boxes, ovals
from comfyui_figd.paint.graft import Portrait, nearest_in_pose, turn
from kit import energy_of, portrait
from tools import pictures
from tools.inprocess import call

pytestmark = kit.needs_faces


def face(image, **inputs):
    return call(
        "FIGD_FaceEnergy",
        network=kit.network("MobileFaceNet.onnx"),
        detector=kit.network("yunet_final.pth"),
        image=image,
        **inputs,
    )


def test_a_person_is_near_themselves_in_another_pose_and_far_from_a_stranger():
    from torchvision.transforms.functional import rotate

    energy, photo = face(portrait("female_90"))[0], portrait("female_90", 384)
    turned = rotate(photo.flip(2).movedim(-1, 1), 15).movedim(1, -1).roll(40, 2)
    assert energy_of(turned, energy) < 0.25 and energy_of(portrait("male_91"), energy) > 0.7


def test_a_face_that_fills_the_photo_is_found():
    aligned = face(portrait("female_90"))[1]
    filling = torch.nn.functional.interpolate(aligned.movedim(-1, 1), 1024, mode="bilinear").movedim(1, -1)
    assert aligned.shape == (1, 112, 112, 3) and energy_of(portrait("female_90"), face(filling)[0]) < 0.2


def test_the_photo_without_a_face_is_named():
    with pytest.raises(ValueError, match="Face ID Energy: No face was found in photo 2 of 'image'"):
        face(torch.cat([portrait("male_90"), kit.picture(size=(512, 512))]))


def test_each_mask_picks_its_own_person():
    her, him = portrait("female_90"), portrait("male_91")
    both, left = torch.cat([her, him], 2), kit.left_half()
    assert energy_of(both, face(her, mask=left)[0]) < 0.3 and energy_of(both, face(him, mask=1 - left)[0]) < 0.3
    assert energy_of(both, face(him, mask=left)[0]) > 0.7


def test_similarity_rises_and_steps_without_a_face_are_counted():
    energy = face(portrait("female_90"))[0]
    report = kit.guided(energy, positive=kit.text("woman portrait"), side=192, steps=10)[1]
    before, after = map(float, re.search(r"face \(1 - similarity\): (\S+) -> (\S+)", report).groups())
    assert after < before - 0.15
    corner = torch.zeros(1, 96, 96)
    corner[:, :4, :4] = 1
    assert re.search(r"no face found in (\d+) of \1 updates", kit.guided(face(portrait("female_90"), mask=corner)[0])[1])


def test_a_face_map_compares_faces_wherever_they_are():
    energy, shown = call(
        "FIGD_MapEnergy", network=kit.network("vit"), image=portrait("male_91"), detector=kit.network("yunet_final.pth")
    )
    assert shown.shape == (1, 64, 64, 3)
    assert energy_of(portrait("male_91").roll(90, 2), energy) < 0.7 * energy_of(portrait("female_90"), energy)


def face_mask(detector, image):
    return ovals(face_boxes(detector, image), image)


def test_the_face_mask_covers_every_face_small_or_large_and_nothing_else():
    detector = kit.network("yunet_final.pth").part("faces")
    scene = pictures.as_tensor(pictures.sample("coffee"), 1024)
    scene[:, :512, :512], scene[:, 600:696, 800:896] = portrait("male_91"), portrait("male_91", 96)
    mask = face_mask(detector, scene.movedim(-1, 1))[0, 0]
    assert mask[180:290, 185:280].min() == 1 and mask[634:654, 835:852].min() == 1
    mask[75:380, 120:350] = mask[610:675, 820:868] = 0
    assert not mask.any()
    filling = portrait("male_91", 1024)[:, 280:640, 300:630]
    assert face_mask(detector, filling.movedim(-1, 1))[0, 0, 80:300, 70:260].min() == 1
    assert not face_mask(detector, kit.picture(size=(300, 200)).movedim(-1, 1)).any()


def padded(photo, side):
    page = torch.full((1, side, side, 3), 0.6)
    page[:, side // 5 : side // 5 + photo.shape[1], side // 3 : side // 3 + photo.shape[2]] = photo
    return page


@pytest.mark.parametrize(("side", "turns"), [(512, 3), (1536, 2), (2560, 0), (2560, 1)])
def test_a_small_face_gives_the_same_person_at_any_size_of_photo_and_any_turn(side, turns):
    photo = portrait("female_90", 320)
    assert energy_of(photo, face(padded(photo, side).rot90(turns, (1, 2)))[0]) < 0.1


def test_a_photo_that_lies_at_a_slant_is_set_upright():
    from torchvision.transforms.functional import rotate

    photo = portrait("male_91")
    assert energy_of(photo, face(rotate(photo.movedim(-1, 1), 130).movedim(1, -1))[0]) < 0.1


def test_a_small_face_in_the_new_picture_is_aligned_as_well_as_a_large_one():
    photo = portrait("female_90", 320)
    assert energy_of(padded(photo, 1280), face(photo)[0]) < 0.1


def test_ignore_chooses_among_people():
    her, him = portrait("female_90"), portrait("male_91")
    both, left = torch.cat([her, him], 2), kit.left_half()
    assert energy_of(her, face(both, ignore=1 - left)[0]) < 0.1
    assert energy_of(him, face(both, ignore=left)[0]) < 0.1


def test_coins_are_no_face_at_any_turn():
    with pytest.raises(ValueError, match="No face was found"):
        face(pictures.as_tensor(pictures.sample("coins")))


def on_photo(scene, energy, **inputs):
    """The photo model's picture, and the report."""
    run = kit.photo_model(scene, differentiable=True) | inputs
    latent, report = kit.guided(energy, **run)
    return kit.decoded(latent, run["vae"]), report


def grafting(energy):
    return ({**energy[0], "nudges": False},)


def head(name):
    return portrait(name)[:, 48:208, 176:336] if name == "female_90" else portrait(name, 320)[:, 32:192, 80:240]


def cheeks(image):
    """The mean luma of the middle of the faces."""
    weights = ovals(face_boxes(kit.network("yunet_final.pth").part("faces"), image.movedim(-1, 1)), image.movedim(-1, 1), 0.5)
    return float((luma(image.movedim(-1, 1)) * weights).sum() / weights.sum())


@kit.needs_photo_model
def test_the_graft_alone_gives_a_likeness_in_four_steps_and_is_never_made_on_the_finished_picture():
    energy = face(portrait("female_92"))[0]
    (made, report), plain = on_photo(head("female_90"), grafting(energy)), on_photo(head("female_90"), None)[0]
    assert energy_of(made, energy) < 0.45 < 0.8 < energy_of(plain, energy)
    assert "Warning" not in report
    with pytest.raises(ValueError, match="needs a model to draw with"):
        call("FIGD_PaintImage", image=plain, energy=energy)
    assert max(repaint.place for repaint in energy[0]["repaints"]) < 1


@kit.needs_photo_model
def test_the_face_takes_the_persons_skin_tone():
    light, dark = head("female_90"), head("male_91")
    assert cheeks(light) > cheeks(dark) + 0.1
    middle = (cheeks(light) + cheeks(dark)) / 2
    assert cheeks(on_photo(light, grafting(face(dark)[0]))[0]) < middle < cheeks(on_photo(dark, grafting(face(light)[0]))[0])


@kit.needs_photo_model
def test_a_mask_picks_the_face_that_is_grafted():
    both, left = torch.cat([head("female_90"), head("male_91")], 2), kit.left_half()
    made = on_photo(both, grafting(face(portrait("female_92"), mask=left)[0]))[0]
    assert energy_of(made, face(portrait("female_92"), mask=left)[0]) < 0.45
    other = face(portrait("male_91"), mask=1 - left)[0]
    assert energy_of(made, other) < energy_of(on_photo(both, None)[0], other) + 0.05


@kit.needs_photo_model
def test_a_cat_is_left_alone_and_the_report_says_so():
    cat = pictures.as_tensor(pictures.sample("chelsea"), 128)
    made, report = on_photo(cat, kit.brief(face(portrait("female_90"))[0]), steps=2)
    torch.testing.assert_close(made, on_photo(cat, None, steps=2)[0])
    assert re.search(r"no face found in (\d+) of \1 updates", report)


def turned(by):
    """Landmarks whose nose stands `by` to the right, in distances from the eyes to the mouth."""
    return torch.tensor([[-0.5, 0], [0.5, 0], [by, 0.5], [-0.4, 1], [0.4, 1]]) * 20 + 32


def test_the_photo_nearest_in_pose_is_taken_and_a_mirrored_one_only_if_none_is_near():
    portraits = [Portrait(torch.rand(1, 4, 64, 64), turned(by)) for by in (0.0, 0.45)]
    assert nearest_in_pose(portraits, turned(0.1)) is portraits[0] and nearest_in_pose(portraits, turned(0.35)) is portraits[1]
    mirrored = nearest_in_pose(portraits, turned(-0.4))
    assert torch.equal(mirrored.image, portraits[1].image.flip(3)) and turn(mirrored.landmarks) == pytest.approx(-0.45)
    assert nearest_in_pose(portraits[:1], turned(0.4)) is None


def face_term(by):
    network, detector = kit.network("MobileFaceNet.onnx").part("identity"), kit.network("yunet_final.pth").part("faces")
    found = Face(torch.tensor([[[12.0, 12], [52, 60]]]), turned(by)[None], torch.ones(1))
    return identity(network, detector, [(torch.rand(1, 4, 64, 64), found)])


def test_a_profile_alone_is_refused():
    with pytest.raises(ValueError, match="only in profile"):
        face_term(0.8)


@kit.needs_photo_model
def test_with_no_photo_near_in_pose_nothing_is_grafted_and_the_report_says_so():
    made, report = on_photo(head("female_90"), grafting((face_term(0.6).as_dict(),)))
    torch.testing.assert_close(made, on_photo(head("female_90"), None)[0])
    assert report.count("turned unlike any photo") == 1
