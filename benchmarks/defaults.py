"""Style and Palette at their defaults: across references, sizes, samplers, schedules and model types."""

from typing import Any

import torch

from tools import pictures
from tools.pocket_flow import as_flow

from . import judges, styles
from .studio import Studio, main, planes, subject, table
from .styles import COLUMNS, palette_energy, score, style_energy

SAMPLERS = ("euler", "euler_ancestral", "heun", "dpmpp_2m", "dpmpp_2m_sde", "dpmpp_sde", "euler_cfg_pp", "uni_pc", "ddim")


def style(studio: Studio) -> None:
    references, energy = styles.references(studio), style_energy(studio)
    rows = {
        "Style": score(studio, energy, references),
        "Style, references not tuned on": score(studio, energy, styles.own_references(), each=4),
    }
    table(["Run", *COLUMNS], [[label, *scores.means] for label, scores in rows.items()])


def palette(studio: Studio) -> None:
    references = styles.references(studio)
    ways = {"Palette": (1, 1), "Palette, strength 4": (4, 1), "Palette, weight -1": (1, -1)}
    rows = {label: score(studio, palette_energy(studio, weight=w), references, strength=s) for label, (s, w) in ways.items()}
    table(["Run", *COLUMNS], [[label, *scores.means] for label, scores in rows.items()])


def sizes(studio: Studio) -> None:
    """One picture for each reference."""
    rows = {}
    for height, width in ((256, 256), (512, 512), (256, 512)):
        rows[f"{width} x {height}"] = score(
            studio, style_energy(studio), styles.references(studio), each=1, shape=(height, width)
        )
    table(["Size", *COLUMNS], [[label, *scores.means] for label, scores in rows.items()])
    pictures.sheet(list(rows), list(zip(*(scores.shown for scores in rows.values()), strict=True)), studio.out / "sizes.jpg", 400)


def regions(studio: Studio) -> None:
    """Two palettes on two halves, a mask of 2%, a negative weight, and Style without its colours."""
    size, prompts = studio.size, ("daisy", "tulip", "woman")
    left = (torch.arange(size) < size // 2).float().expand(1, size, size)
    spot = torch.zeros(1, size, size)
    spot[:, size // 2 : size // 2 + size // 7, size // 4 : size // 4 + size // 7] = 1
    warm = studio.call("FIGD_PaletteEnergy", colors="darkred, orangered, gold", mask=left)[0]
    energies = {
        "warm left, cold right": studio.call("FIGD_PaletteEnergy", colors="navy, steelblue, azure", mask=1 - left, energy=warm)[
            0
        ],
        "blue in a 2% mask": studio.call("FIGD_PaletteEnergy", colors="navy, steelblue, azure", mask=spot)[0],
        "away from greens": studio.call("FIGD_PaletteEnergy", colors="darkgreen, olivedrab, black", weight=-1)[0],
        "Style, color 0": style_energy(studio, color=0)(styles.own_references()[0]),
        "Style, color 0.5": style_energy(studio, color=0.5)(styles.own_references()[0]),
    }
    columns = {"unguided": studio.plain(prompts)} | {
        label: studio.pictures(prompts, energy) for label, energy in energies.items()
    }
    table(["Run", "Subject"], [[label, subject(images, prompts).mean()] for label, images in columns.items()])
    pictures.sheet(list(columns), list(zip(*columns.values(), strict=True)), studio.out / "regions.jpg")


def controlnet(studio: Studio) -> None:
    """Brushwork adds edges of its own, so the rows without the ControlNet show what is matched by chance."""
    edges, rows, columns = studio.edges(studio.plain(("daisy",), seed=5)), [], {}
    for label, control in (("no ControlNet", None), ("ControlNet", edges)):
        for name, make in (("unguided", None), ("Style", style_energy(studio))):
            scores = score(studio, make, styles.references(studio), each=1, control=control)
            found, wanted = (planes(lines)[:, :1] > 0.5 for lines in (studio.edges(torch.cat(scores.shown)), edges))
            rows.append(
                [
                    f"{name}, {label}",
                    scores.means[0],
                    judges.matched(wanted, found, 1).mean(),
                    judges.edge_score(found, wanted).mean(),
                ]
            )
            columns[f"{name}, {label}"] = scores.shown
    table(["Run", "Style", "Control edges found within 1 px", "Edge F-score"], rows)
    pictures.sheet(
        ["edges", *columns], [[edges, *row] for row in zip(*columns.values(), strict=True)], studio.out / "controlnet.jpg"
    )


def samplers(studio: Studio) -> None:
    """One factor at a time from euler, normal, 20 steps. Four pictures a cell, one for each reference."""
    ways: dict[str, dict[str, Any]] = {name: {"sampler_name": name} for name in SAMPLERS}
    # CFG++ is used at low scales: this one is about as strong as cfg 3 is for the others.
    ways["euler_cfg_pp"]["cfg"] = 0.6
    for name in ("euler", "dpmpp_2m"):
        ways |= {f"{name}, karras": {"sampler_name": name, "scheduler": "karras"}}
        ways |= {f"{name}, {steps} steps": {"sampler_name": name, "steps": steps} for steps in (12, 40)}
    references, rows = styles.references(studio), []
    for label, way in ways.items():
        styled = score(studio, style_energy(studio), references, each=1, strength=studio.arguments.strength, **way)
        colored = score(studio, palette_energy(studio), references, each=1, **way)
        rows.append([label, styled.means[0], colored.means[2]])
    table(["Sampler", "Style ratio", "Palette's colour ratio"], rows)


def flow(studio: Studio) -> None:
    """The pocket model as a flow model with shift 3. Not through the server."""
    model, references, rows, columns = as_flow(studio.model), styles.references(studio), [], {}
    for steps, cfg in ((20, 3.0), (4, 1.0)):
        way: dict[str, Any] = {"model": model, "steps": steps, "cfg": cfg, "sampler_name": "euler", "scheduler": "simple"}
        for name, make in (("unguided", None), ("Palette", palette_energy(studio)), ("Style", style_energy(studio))):
            strength = {"strength": studio.arguments.strength} if name == "Style" else {}
            scores = score(studio, make, references, each=2, **way, **strength)
            rows.append([f"{name}, {steps} steps, cfg {cfg:g}", *scores.means])
            columns[f"{name}, {steps} steps"] = scores.shown
    table(["Run", *COLUMNS], rows)
    pictures.sheet(list(columns), list(zip(*columns.values(), strict=True)), studio.out / "flow.jpg", 256)


if __name__ == "__main__":
    main(
        __doc__, {part.__name__: part for part in (style, palette, sizes, regions, controlnet, samplers, flow)}, **styles.OPTIONS
    )
