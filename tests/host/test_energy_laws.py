"""One set of laws for every energy."""

import pytest
import torch

import kit
from comfyui_figd.energies.dense import dense_map, face_crops, face_map
from comfyui_figd.energies.embedding import image_distance, text_distance
from comfyui_figd.energies.energy import Canvas, View
from comfyui_figd.energies.identity import identity
from comfyui_figd.energies.keep import keep_colors
from comfyui_figd.energies.palette import palette
from comfyui_figd.energies.restore import restore
from comfyui_figd.energies.sketch import lines_of, sketch
from comfyui_figd.energies.style import style
from comfyui_figd.energies.term import Window
from comfyui_figd.imaging.faces.finding import TEMPLATE, faces_of
from comfyui_figd.imaging.palettes.picking import main_colors
from comfyui_figd.imaging.reference import Reference
from comfyui_figd.samplers.guide import Guide
from comfyui_figd.samplers.levels import Estimate, Schedule
from comfyui_figd.samplers.methods.figd import Figd
from comfyui_figd.samplers.objective import PIXELS, Batch, Objective
from comfyui_figd.samplers.options import Options
from kit import CPU
from tools import pictures

SIZE = (64, 96)
IMAGES = kit.picture(1, SIZE, 3).movedim(-1, 1)
PHOTO = torch.nn.functional.interpolate(pictures.as_tensor(pictures.sample("astronaut")).movedim(-1, 1), SIZE, mode="area")
REFERENCE = Reference.whole(PHOTO)


def part(name, role):
    return kit.on_cpu(kit.network(name).part(role))


class FixedDetector:
    """A face in the middle of every frame: detection has no gradient, so the laws hold for a fixed one."""

    side = 32

    def __call__(self, image):
        points = torch.cat([torch.tensor([[0.0, 0.0], [112, 112]]), torch.tensor(TEMPLATE)]) / 112 * 0.4 + 0.3
        return torch.cat([points.flatten(), torch.ones(1)]).expand(len(image), 1, 15)


MAKERS = {
    "style": lambda: style(part("vit", "texture"), part("vit", "strokes"), REFERENCE)[0],
    "keep": lambda: keep_colors(REFERENCE, "colour and light", 0.06),
    "palette": lambda: palette(*main_colors(REFERENCE)),
    # A random text tower describes nothing, so the photo's own embedding stands for its caption.
    "text": lambda: text_distance(part("clip", "embedding"), part("clip", "embedding")(PHOTO[..., 16:80])[0]),
    "image": lambda: image_distance(part("vit", "embedding"), REFERENCE),
    "face": lambda: identity(part("identity.onnx", "identity"), FixedDetector(), faces_of(FixedDetector(), REFERENCE, CPU)),
    "map": lambda: dense_map(part("vit", "map"), REFERENCE),
    "face map": lambda: face_map(part("vit", "map"), FixedDetector(), face_crops(FixedDetector(), REFERENCE, 64, CPU)),
    "sketch": lambda: sketch(lines_of(REFERENCE, None, CPU)),
    "sketch by network": lambda: sketch(lines_of(REFERENCE, part("lines.pth", "lines"), CPU), part("lines.pth", "lines")),
    **{kind: lambda kind=kind: restore(REFERENCE, kind, 4) for kind in ("none", "downscale", "blur", "grayscale")},
}


@pytest.fixture(scope="module", params=MAKERS)
def term(request):
    return MAKERS[request.param]()


@pytest.fixture(scope="module")
def loss(term):
    return term.energy.bind(Canvas.of(SIZE, CPU))


def test_the_gradient_matches_finite_differences(loss):
    image = IMAGES[:1].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(View(image)).sum(), image)
    step = 0.01 * gradient / gradient.norm()
    with torch.no_grad():
        change = (loss(View(image + step)) - loss(View(image - step))).item() / 2
    assert change == pytest.approx((gradient * step).sum().item(), rel=0.05)


def test_an_image_scores_the_same_alone_and_in_a_batch(loss):
    alone = torch.cat([loss(View(image[None])) for image in IMAGES])
    torch.testing.assert_close(loss(View(IMAGES)), alone, rtol=1e-3, atol=1e-6)
    assert (alone > 0).all()


def test_it_is_lowest_at_its_reference(loss):
    # Upside down too, as a plain negative has the same edges.
    assert loss(View(PHOTO)) < 0.99 * loss(View(torch.cat([IMAGES, 1 - PHOTO.flip(2)]))).min()


def test_it_moves_nothing_outside_its_mask(term):
    mask = torch.zeros(1, 1, *SIZE)
    mask[..., 16:64] = 1
    latent, schedule = IMAGES[:1], Schedule([0.8, 0.5, 0])
    objective = Objective([term._replace(mask=mask, window=Window(0, 1))], PIXELS, Batch(0 * latent))
    guide = Guide(Figd(objective, schedule, Options(), 0), schedule)
    guide(lambda x, sigma: Estimate(x), latent, torch.tensor([0.8]))
    change = guide.finish(latent) - latent
    assert (change * mask).any()
    assert not (change * (1 - mask)).any()
    assert objective.measure(latent + 0.05 * change, [0]) < objective.measure(latent, [0])


def test_the_backward_pass_holds_none_of_torchs_own_resampling(loss):
    """Their gradients are missing on Apple's MPS, or are not deterministic on CUDA."""
    seen, stack = set(), [loss(View(IMAGES[:1].clone().requires_grad_())).grad_fn]
    while stack:
        if (function := stack.pop()) is not None and function not in seen:
            seen.add(function)
            stack += [following for following, _ in function.next_functions]
    assert not [f.name() for f in seen if f.name().startswith(("Upsample", "GridSampler", "AdaptiveAvg"))]


def test_terms_on_one_network_share_its_pass_and_one_decode():
    encoder, calls = part("clip", "embedding"), []
    terms = [image_distance(encoder, REFERENCE), text_distance(encoder, torch.ones(16))]
    objective = Objective(terms, PIXELS._replace(differentiable_decode=lambda z: calls.append("decode") or z), Batch(IMAGES[:1]))
    encoder.register_forward_hook(lambda *_: calls.append("network"))
    reading = objective.read(IMAGES[:1], torch.rand(128, 4), (0, 1))
    assert calls == ["decode", "network"]
    assert abs(kit.cosine(*reading.gradients[0])) < 0.99
