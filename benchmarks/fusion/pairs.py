"""Fusion through the nodes: scores on pairs of pictures, without the model and with it, and the healing of gaps and seams.

The pairs are FIGD_DATA/fusion/{ir_visible,medical,focus,exposure}/NAME/{a,b}.*
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tools import pictures
from tools.layout import DATA

from ..studio import Studio, main, table
from . import scores as fusion_scores

FOLDERS = {"infrared": "ir_visible", "medical": "medical", "focus": "focus", "exposure": "exposure"}


def pairs(mode: str) -> list[list[Tensor]]:
    folders = sorted((DATA / "fusion" / FOLDERS[mode]).iterdir())
    return [[pictures.as_tensor(file) for file in sorted(folder.iterdir())] for folder in folders]


def sampled(studio: Studio, sources: Any, prompt: str = "", seed: int = 1, **settings: Any) -> Tensor:
    model, latent = studio.call("FIGD_JointSourceFusion", model=studio.model, vae=studio.vae, sources=sources, **settings)[:2]
    samples = studio.latents((prompt,), seed=seed, model=model, latent_image=latent)
    return studio.fetch(studio.call("FIGD_FusionDecode", samples=samples, vae=studio.vae, sources=sources)[0])


def scores(studio: Studio, variants: Mapping[str, dict[str, Any] | None]) -> None:
    rows = []
    for mode in FOLDERS:
        for name, settings in variants.items():
            figures, shown = [], []
            for a, b in pairs(mode):
                image, weights, sources = studio.call("FIGD_FuseSources", image_a=a, image_b=b, mode=mode)[:3]
                image = studio.fetch(image) if settings is None else sampled(studio, sources, **settings)
                figures.append(fusion_scores.score(*(255 * x[0].numpy() for x in (image, a, b))))
                shown.append([a, b, image, studio.fetch(weights)])
            rows.append([mode, name, *(f"{np.mean([row[key] for row in figures]):.3f}" for key in ("Qabf", "VIF", "SD"))])
            pictures.sheet(["a", "b", name, "weights"], shown, studio.out / f"fusion-{mode}-{name}.jpg", 360)
    table(["Mode", "Result", "Qabf", "VIF", "SD"], rows)


def healing(studio: Studio) -> None:
    """Two different pictures side by side, with a 48 px gap and with a hard seam; and their blend at low fidelity."""
    columns = torch.arange(studio.size).expand(1, studio.size, -1) - studio.size // 2
    rows, energies = [], []
    for seed, words in enumerate([("daisy", "tulip"), ("sunflower", "rose"), ("dandelion", "daisy")], 1):
        a, b = studio.plain(words, seed).split(1)
        row = []
        for gap in (24, 0):
            masks = {"mask_a": (columns < -gap).float(), "mask_b": (columns >= gap).float()}
            image, _, sources = studio.call("FIGD_FuseSources", image_a=a, image_b=b, mode="blend", **masks)[:3]
            row += [studio.fetch(image), sampled(studio, sources, "flower")]
        sources = studio.call("FIGD_FuseSources", image_a=a, image_b=b, mode="blend")[2]
        loose = [sampled(studio, sources, "sunflower", fidelity=fidelity) for fidelity in (0.6, 0.4, 0.2)]
        rows.append(row + loose)
        energies.append(
            [x.diff(dim=2).square().mean() + x.diff(dim=1).square().mean() for x in (*loose, studio.plain(("sunflower",) * 4))]
        )
    labels = ["gap", "gap, sampled", "seam", "seam, sampled", "blend, fidelity 0.6", "0.4", "0.2"]
    pictures.sheet(labels, rows, studio.out / "healing.jpg")
    *loose_energy, own = torch.tensor(energies).mean(0)
    table(
        ["Fidelity", "Gradient energy, of the model's own"],
        [[f, f"{e / own:.2f}"] for f, e in zip((0.6, 0.4, 0.2), loose_energy, strict=True)],
    )


if __name__ == "__main__":
    with_model = {"default fidelity": {}, "as printed": {"method": "as printed"}}
    main(
        __doc__,
        {
            "scores": partial(scores, variants={"model-free": None}),
            "model": partial(scores, variants=with_model),
            "healing": healing,
        },
    )
