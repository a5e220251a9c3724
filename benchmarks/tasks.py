"""The guidance tasks on the pocket model: their cases, parted into tuning and held-out ones, and judges that never guide."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tools import pictures
from tools.layout import DATA

from . import comparison, published
from .judges import content, likeness
from .judges.style import texture_ratio
from .studio import Studio, planes, subject

FLOWERS = ("daisy", "sunflower", "tulip", "rose")
CLIP = "clip-vit-b-16-openai.safetensors"
# The published codes guide nearly all steps of these tasks, and the second half for faces.
MOST_STEPS, LATE_STEPS = {"start_percent": 0.0, "end_percent": 0.9}, {"start_percent": 0.5, "end_percent": 1.0}


class Case(NamedTuple):
    """One batch, with one reference."""

    name: str
    prompts: tuple[str, ...]
    seed: int
    reference: Tensor | None
    energy: Callable[[], Any]
    published_energy: Callable[[], Any]
    score: Callable[[Tensor, Tensor], Tensor]  # (guided, unguided) to a figure for each picture. Higher is better


def _case(name: str, prompts: tuple[str, ...], seed: int, reference: Any, make: Any, window: Any, score: Any) -> Case:
    """For a task in which the published methods take our energy, in their own window."""
    return Case(name, prompts, seed, reference, make, partial(make, **window), score)


def _energy(studio: Studio, kind: str, networks: dict[str, str], **inputs: Any) -> Any:
    return studio.call(f"FIGD_{kind}Energy", **{socket: studio.network(name) for socket, name in networks.items()}, **inputs)[0]


def face_energy(studio: Studio, photo: Tensor, **inputs: Any) -> Any:
    return _energy(studio, "Face", {"network": "MobileFaceNet.onnx", "detector": "yunet_final.pth"}, image=photo, **inputs)


def people(held_out: bool) -> dict[str, Tensor]:
    files = sorted((DATA / "portraits").glob("*.jpg"))
    return {file.stem: pictures.as_tensor(file, 768) for number, file in enumerate(files) if (number % 3 == 2) == held_out}


def face(studio: Studio, held_out: bool) -> list[Case]:
    """dlib's likeness to the person."""

    def case(seed: int, name: str, photo: Tensor) -> Case:
        def alike(guided: Tensor, _: Tensor) -> Tensor:
            return likeness.similarity(guided, photo)

        prompts = ("woman portrait" if name.startswith("female") else "man portrait",) * (4 if held_out else 1)
        return _case(name, prompts, seed, photo, partial(face_energy, studio, photo), LATE_STEPS, alike)

    return [case(seed, *person) for seed, person in enumerate(people(held_out).items(), 10 * held_out)]


def followed(studio: Studio, images: Tensor, lines: Tensor) -> Tensor:
    return content.edge_score(planes(studio.edges(images))[:, :1] > 0.5, planes(lines)[:, :1] > 0.5)


def sketch(studio: Studio, held_out: bool) -> list[Case]:
    """The gain in the F-score of Canny's edges against the drawing."""

    def case(petals: int) -> Case:
        drawing = pictures.as_tensor(pictures.drawing(petals), studio.size)

        def gain(guided: Tensor, plain: Tensor) -> Tensor:
            return followed(studio, guided, 1 - drawing) - followed(studio, plain, 1 - drawing)

        make = partial(_energy, studio, "Sketch", {}, image=drawing)
        return _case(f"{petals} petals", FLOWERS, petals, drawing, make, MOST_STEPS, gain)

    return [case(petals) for petals in ((5, 12) if held_out else (8,))]


def text(studio: Studio, held_out: bool) -> list[Case]:
    """With no prompt, SigLIP's probability for the flower that was asked for."""

    def case(seed: int, word: str) -> Case:
        make = partial(_energy, studio, "Text", {"network": CLIP}, text=f"a {word}")
        prompts = ("",) * (4 if held_out else 2)
        return _case(word, prompts, seed, None, make, MOST_STEPS, lambda guided, _: subject(guided, (word,) * len(guided)))

    return [case(*each) for each in enumerate(FLOWERS[held_out::2], 10 * held_out)]


def style(studio: Studio, held_out: bool) -> list[Case]:
    """One minus `texture`. The published methods take their own energy, the Gram matrix of CLIP."""

    def case(seed: int, painting: Tensor) -> Case:
        def gain(guided: Tensor, plain: Tensor) -> Tensor:
            pairs = zip(planes(guided).split(1), planes(plain).split(1), strict=True)
            return torch.tensor([1 - texture_ratio(*pair, planes(painting)) for pair in pairs])

        ours = partial(_energy, studio, "Style", {"network": "vgg16.safetensors"}, image=painting)
        theirs = partial(published.gram_energy, studio.network(CLIP), painting, lean=True)
        prompts = ("sunflower", "woman portrait", "daisy", "man portrait")[: 4 if held_out else 2]
        return Case(f"style {seed}", prompts, seed, painting, ours, theirs, gain)

    paintings = comparison.own_references()[:2] if held_out else comparison.references(studio)[2:]
    return [case(*each) for each in enumerate(paintings, 10 * held_out)]


def _like_a_picture(kind: str, distance: Callable[[Tensor, Tensor], Tensor], studio: Studio, held_out: bool) -> list[Case]:
    def case(seed: int, word: str) -> Case:
        # The clearest of eight by the model itself.
        prompts = (f"{word} yellow photo" if word == "sunflower" else f"{word} photo",) * 8
        candidates = studio.saved(partial(studio.plain, prompts, seed=3), word, "references")
        reference = candidates[subject(candidates, prompts).argmax(), None]

        def fall(guided: Tensor, plain: Tensor) -> Tensor:
            return distance(planes(plain), planes(reference)) - distance(planes(guided), planes(reference))

        make = partial(_energy, studio, kind, {"network": "dinov2-small"}, image=reference)
        return _case(word, ("",) * (4 if held_out else 2), seed, reference, make, MOST_STEPS, fall)

    return [case(*each) for each in enumerate(FLOWERS[held_out::2], 10 * held_out)]


TASKS: dict[str, Callable[[Studio, bool], list[Case]]] = {
    "face": face,
    "sketch": sketch,
    "text": text,
    "style": style,
    # With no prompt, the fall in ResNet's distance to the reference: pooled, and place by place.
    "image": partial(_like_a_picture, "Image", content.content_distance),
    "map": partial(_like_a_picture, "Map", content.layout_distance),
}
