"""Face ID, Sketch, Text, Image Similarity and Map at their defaults, on both stand-in models, by judges that never guide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tools import pictures
from tools.layout import DATA

from . import comparison, rivals
from .judges import likeness
from .judges.style import quality
from .studio import Studio, main, planes, table
from .subjects import drawing, photograph
from .tasks import TASKS, Case, face_energy, people

# For each person, in turn: a scene of their sex, and its side. The faces are then 60 to 400 px tall.
SCENES = {"female": (("female_90", 384), ("female_92", 512)), "male": (("male_90", 256), ("male_91", 896))}


def _made(studio: Studio, task: str, case: Case, steps: int) -> Tensor:
    if steps == rivals.STEPS["figd"]:
        return rivals.made(studio, task, case, "figd", 1.0)[0]
    return studio.saved(partial(studio.pictures, case.prompts, case.energy(), case.seed, steps=steps), task, case.name, steps)


def pocket(task: str, studio: Studio) -> None:
    """On the held-out cases."""
    cases, rows, shown = TASKS[task](studio, True), [], []
    for steps in studio.arguments.steps:
        plain = [studio.plain(case.prompts, case.seed, steps=steps) for case in cases]
        for label, made in {"unguided": plain, "guided": [_made(studio, task, case, steps) for case in cases]}.items():
            scores = torch.cat([case.score(ours, twin) for case, ours, twin in zip(cases, made, plain, strict=True)])
            rows.append([f"{label}, {steps} steps", scores.mean(), scores.min(), quality(planes(torch.cat(made))).mean()])
            shown.append(list(torch.cat(made)))
    table([task, "Score", "Worst", "Quality"], rows)
    pictures.sheet([""] * len(shown[0]), shown, studio.out / f"{task}.jpg")


def _differentiable(studio: Studio) -> Any:
    return studio.call("PhotoModel", image=torch.zeros(1, 32, 32, 3), differentiable=True)[1]


def photo_faces(studio: Studio) -> None:
    rows, shown = [], []
    for held_out in (False, True):
        for seed, (name, photo) in enumerate(people(held_out).items()):
            scenes = SCENES[name.split("_")[0]]
            for scene, side in scenes if held_out else [scenes[seed % 2]]:
                subject = drawing(
                    studio, pictures.as_tensor(DATA / "faces" / f"{scene}.jpg", side), "", seed, _differentiable(studio)
                )
                made = [subject.picture(), subject.picture(face_energy(studio, photo))]
                rows.append([name + ", held out" * held_out, side, *(likeness.similarity(each, photo)[0] for each in made)])
                shown.append([photo, *made])
    table(["Person", "Side", "Unguided", "Guided"], rows)
    pictures.sheet([""] * len(shown), list(zip(*shown, strict=True)), studio.out / "photo-faces.jpg")


def photo(studio: Studio) -> None:
    """This model cannot draw another subject, so it shows only what harm a nudge does."""
    subjects = [photograph(studio, number, _differentiable(studio)) for number in (1, 2)]
    energies = {"unguided": None} | {task: TASKS[task](studio, True)[0].energy() for task in ("text", "image", "map", "sketch")}
    made = {label: torch.cat([subject.picture(energy) for subject in subjects]) for label, energy in energies.items()}
    table(["Energy", "Quality"], [[label, quality(planes(each)).mean()] for label, each in made.items()])
    pictures.sheet(list(made), list(zip(*made.values(), strict=True)), studio.out / "photo.jpg", 256)


def _measured(studio: Studio, images: Tensor, energy: Any) -> Tensor:
    """The first term's energy for each picture, from Measure Energy's report. NaN where there was nothing to measure."""
    reports = (studio.fetch_text(studio.call("FIGD_Measure", image=image, energy=energy)[1]) for image in images.split(1))
    figures = (report.rpartition(": ")[2] for report in reports)
    return torch.tensor([float(figure) if figure[0].isdigit() else torch.nan for figure in figures])


def together(studio: Studio) -> None:
    """Style, face, palette and the ControlNet in one graph. Each energy is measured alone."""
    photo, painting = pictures.as_tensor(pictures.sample("astronaut")), comparison.own_references()[0]
    makers: dict[str, Callable[..., Any]] = {
        "Style": lambda **chain: comparison.style_energy(studio, color=0, **chain)(painting),
        "Face": lambda **chain: face_energy(studio, photo, **chain),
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
    pictures.sheet(["unguided", "guided"], list(zip(plain, guided, strict=True)), studio.out / "together.jpg")


if __name__ == "__main__":
    parts: dict[str, Callable[[Studio], None]] = {task: partial(pocket, task) for task in TASKS if task != "style"}
    parts |= {part.__name__: part for part in (photo_faces, photo, together)}
    main(__doc__, parts, steps={"type": int, "nargs": "+", "default": [20, 4]}, network=comparison.OPTIONS["network"])
