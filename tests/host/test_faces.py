"""Face ID with a real detector and a real identity network."""

import re

import pytest
import torch

import kit
from comfyui_figd.imaging.faces.finding import face_boxes, ovals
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
