"""Each energy at its defaults, judged by a measure that did not guide, and the paper's Tables 2 and 4 in shape."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tools import pictures
from tools.layout import DATA

from . import comparison
from .judges import content, likeness
from .studio import Studio, main, planes, subject, table

FLOWERS = ("daisy", "sunflower", "tulip", "rose")
BLANK = ("",) * 6
BASELINES = {"freedom": 100, "mpgd": 100, "lgd_mc": 100, "figd_paper": 50}


def _show(studio: Studio, name: str, reference: Tensor, plain: Tensor, guided: Tensor) -> None:
    labels = ["reference", *["unguided", "guided"] * 3]
    pictures.sheet(
        labels,
        [[reference, *(image for pair in zip(plain[:3], guided[:3], strict=True) for image in pair)]],
        studio.out / f"{name}.jpg",
        160,
    )


def _followed(studio: Studio, images: Tensor, lines: Tensor) -> Tensor:
    return content.edge_score(planes(studio.edges(images))[:, :1] > 0.5, planes(lines)[:, :1] > 0.5).mean()


def _sunflower(studio: Studio) -> Tensor:
    """The clearest of eight sunflowers by the model itself."""
    prompts = ("sunflower yellow photo",) * 8
    candidates = studio.plain(prompts, seed=3)
    return candidates[subject(candidates, prompts).argmax(), None]


def _text_energy(studio: Studio, word: str, **inputs: Any) -> Any:
    network = studio.network("clip-vit-b-16-openai.safetensors")
    return studio.call("FIGD_TextEnergy", network=network, text=f"a {word}", **inputs)[0]


def sketch(studio: Studio) -> None:
    drawing = pictures.as_tensor(pictures.drawing(), studio.size)
    plain, guided = studio.plain(FLOWERS * 2), studio.pictures(FLOWERS * 2, studio.call("FIGD_SketchEnergy", image=drawing)[0])
    rows = [
        [label, _followed(studio, x, 1 - drawing), subject(x, FLOWERS * 2).mean()]
        for label, x in (("unguided", plain), ("guided", guided))
    ]
    table(["Sketch", "Edge F-score", "Subject"], rows)
    _show(studio, "sketch", drawing, plain, guided)


def image_and_map(studio: Studio) -> None:
    reference, plain, rows = _sunflower(studio), studio.plain(BLANK), []
    for kind, distance in (("Image", content.content_distance), ("Map", content.layout_distance)):
        guided = studio.pictures(
            BLANK, studio.call(f"FIGD_{kind}Energy", network=studio.network("dinov2-small"), image=reference)[0]
        )
        before, after = (distance(planes(x), planes(reference)).mean() for x in (plain, guided))
        rows.append([kind, after / before, *(subject(x, ("sunflower",) * len(x)).mean() for x in (plain, guided))])
        _show(studio, kind.lower(), reference, plain, guided)
    table(["Energy", "ResNet distance, of unguided", "Sunflower, unguided", "Sunflower, guided"], rows)


def text(studio: Studio) -> None:
    plain = studio.plain(BLANK[:2])
    guided = {word: studio.pictures(BLANK[:2], _text_energy(studio, word)) for word in FLOWERS}
    table(
        ["Text", "Subject, unguided", "Subject, guided"],
        [[w, *(subject(x, (w,) * 2).mean() for x in (plain, guided[w]))] for w in FLOWERS],
    )
    pictures.sheet(
        ["no prompt", *(f"'a {word}'" for word in FLOWERS)],
        list(zip(plain, *guided.values(), strict=True)),
        studio.out / "text.jpg",
    )


def _face_energy(studio: Studio, photo: Tensor, **inputs: Any) -> Any:
    networks = {"network": studio.network("MobileFaceNet.onnx"), "detector": studio.network("yunet_final.pth")}
    return studio.call("FIGD_FaceEnergy", image=photo, **networks, **inputs)[0]


def _measured(studio: Studio, images: Tensor, energy: Any) -> Tensor:
    """The first term's energy for each picture, from Measure Energy's report. NaN where there was nothing to measure."""
    reports = (studio.fetch_text(studio.call("FIGD_Measure", image=image, energy=energy)[1]) for image in images.split(1))
    figures = (report.rpartition(": ")[2] for report in reports)
    return torch.tensor([float(figure) if figure[0].isdigit() else torch.nan for figure in figures])


def face(studio: Studio) -> None:
    """With the ControlNet, this is the task of Table 2; edge agreement stands in for its pose distance."""
    photos = {file.stem: pictures.as_tensor(file, 512) for file in sorted((DATA / "faces").glob("*.jpg"))}
    pose = studio.edges(studio.plain(("woman portrait photo",), seed=4))
    late = {"start_percent": 0.6, "end_percent": 1.0}
    ways: dict[str, Callable[[Tensor], dict[str, Any]]] = {
        "unguided": lambda photo: {},
        "figd (default), 20 steps": lambda photo: {"energy": _face_energy(studio, photo)},
        "freedom, 100 steps": lambda photo: {
            "energy": _face_energy(studio, photo, **late), "steps": 100, "options": studio.call("FIGD_Options", method="freedom")[0],
        },
    }  # fmt: skip
    rows = []
    for control in (None, pose):
        for label, way in ways.items():
            figures, made = [], []
            for seed, (name, photo) in enumerate(photos.items()):
                prompt = "woman portrait" if name.startswith("female") else "man portrait"
                made.append(studio.pictures((prompt,) * studio.arguments.each, seed=seed, control=control, **way(photo)))
                guiding = 1 - _measured(studio, made[-1], _face_energy(studio, photo)).nan_to_num(1)
                figures.append(torch.stack([guiding, likeness.similarity(made[-1], photo)], 1))
            edges = "" if control is None else _followed(studio, torch.cat(made), pose)
            rows.append([label + ("" if control is None else ", ControlNet"), *torch.cat(figures).mean(0), edges])
    table(["Face", "Similarity, guiding network", "Similarity, dlib", "Edge F-score"], rows)
    photo, prompts = pictures.as_tensor(pictures.sample("astronaut"))[:, :240, 110:350], ("woman portrait photo",) * 3
    _show(studio, "face", photo, studio.plain(prompts), studio.pictures(prompts, _face_energy(studio, photo)))


def few_steps(studio: Studio) -> None:
    """What each nudge gains in 4 steps and in 20, by a measure that did not guide."""
    drawing, reference = pictures.as_tensor(pictures.drawing(), studio.size), _sunflower(studio)
    photo, dino = pictures.as_tensor(DATA / "faces" / "female_90.jpg", 512), studio.network("dinov2-small")
    tasks: dict[str, tuple[tuple[str, ...], Any, Callable[[Tensor], Tensor]]] = {
        "Sketch": (FLOWERS[:3], studio.call("FIGD_SketchEnergy", image=drawing)[0], lambda x: _followed(studio, x, 1 - drawing)),
        "Map": (
            BLANK[:3],
            studio.call("FIGD_MapEnergy", network=dino, image=reference)[0],
            lambda x: -content.layout_distance(planes(x), planes(reference)),
        ),
        "Image": (
            BLANK[:3],
            studio.call("FIGD_ImageEnergy", network=dino, image=reference)[0],
            lambda x: -content.content_distance(planes(x), planes(reference)),
        ),
        "Face": (("woman portrait",) * 3, _face_energy(studio, photo), lambda x: likeness.similarity(x, photo)),
    }
    rows, shown = [], []
    for name in set(tasks) - set(studio.arguments.tasks or tasks):
        del tasks[name]
    for name, (prompts, energy, score) in tasks.items():
        made = [studio.pictures(prompts, way, steps=steps) for steps in (4, 20) for way in (None, energy)]
        plain_4, guided_4, plain_20, guided_20 = (score(images).nanmean() for images in made)
        rows.append(
            [
                name,
                *(f"{gain:.3f}" for gain in (guided_4 - plain_4, guided_20 - plain_20)),
                (guided_4 - plain_4) / (guided_20 - plain_20),
            ]
        )
        shown.append([images[row] for row in (0, 1) for images in made])
    table(["Energy", "Gain in 4 steps", "In 20", "Ratio"], rows)
    pictures.sheet(["4 steps", "guided", "20 steps", "guided"] * 2, shown, studio.out / "few-steps.jpg")


def table4(studio: Studio) -> None:
    """Each method's final energy, as in the paper, on one picture for each of four prompts or none."""
    reference, drawing = _sunflower(studio), pictures.as_tensor(pictures.drawing(), studio.size)
    tasks: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
        "Text": (BLANK[:4], lambda **window: _text_energy(studio, "sunflower", **window)),
        "Map": (
            BLANK[:4],
            lambda **window: studio.call("FIGD_MapEnergy", network=studio.network("dinov2-small"), image=reference, **window)[0],
        ),
        "Sketch": (FLOWERS, lambda **window: studio.call("FIGD_SketchEnergy", image=drawing, **window)[0]),
    }
    tasks = {name: tasks[name] for name in studio.arguments.tasks or tasks}
    rows: list[list[Any]] = [
        ["unguided"],
        ["figd (default), 20 steps"],
        *([f"{method}, {steps} steps"] for method, steps in BASELINES.items()),
    ]
    for prompts, make in tasks.values():
        made = [studio.plain(prompts), studio.pictures(prompts, make())]
        for method, steps in BASELINES.items():
            # The published face tasks guide nearly all steps, with no time travel.
            options = studio.call("FIGD_Options", method=method)[0]
            made.append(studio.pictures(prompts, make(start_percent=0.0, end_percent=0.9), steps=steps, options=options))
        for row, images in zip(rows, made, strict=True):
            row.append(f"{_measured(studio, images, make()).mean():.3f}")
    table(["Method", *tasks], rows)


def together(studio: Studio) -> None:
    """Style, face, palette and the ControlNet in one graph. Each energy is measured alone."""
    photo, painting = pictures.as_tensor(pictures.sample("astronaut")), comparison.own_references()[0]
    makers: dict[str, Callable[..., Any]] = {
        "Style": lambda **chain: comparison.style_energy(studio, color=0, **chain)(painting),
        "Face": lambda **chain: _face_energy(studio, photo, **chain),
        "Palette": lambda **chain: studio.call("FIGD_PaletteEnergy", **chain)[0],
    }
    energy = None
    for make in makers.values():
        energy = make(energy=energy)
    prompts = ("woman portrait",) * 3
    pose = studio.edges(studio.plain(("woman portrait photo",), seed=4))
    plain, guided = studio.plain(prompts, control=pose), studio.pictures(prompts, energy, control=pose)
    table(
        ["Energy", "Unguided", "Guided"],
        [[name, *(f"{_measured(studio, x, make()).nanmean():.3f}" for x in (plain, guided))] for name, make in makers.items()],
    )
    _show(studio, "together", pose, plain, guided)


if __name__ == "__main__":
    parts = (sketch, few_steps, image_and_map, text, face, table4, together)
    tasks = {"nargs": "+", "help": "only these energies, in few_steps or table4"}
    each = {"type": int, "default": 2, "help": "pictures for each face"}
    main(__doc__, {part.__name__: part for part in parts}, each=each, tasks=tasks, network=comparison.OPTIONS["network"])
