"""The node that scores pictures."""

import math
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..host.measure import measure
from .images import to_image
from .node import EnergySocket, Node
from .terms import Chain, to_terms


class Measure(Node):
    """Sorts a batch of pictures by how close each is to the energies' goals, best first.

    To keep the best of several, sample a batch and take the first picture with Image From Batch. Guided pictures always
    score well on the energy that guided them, even when they look worse. So to compare settings, score with another network.
    """

    TITLE = "Measure Energy"
    SEARCH = ("score", "rank", "best of batch")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image", tooltip="The pictures to score."),
            EnergySocket.Input(
                "energy", tooltip="What to score by. Weights and masks count; start_percent and end_percent do not."
            ),
        ], [
            io.Image.Output(tooltip="The batch, best first."),
            io.String.Output(display_name="report", tooltip="Each picture's scores, in that order. Lower is better."),
        ]

    @classmethod
    def run(cls, image: Tensor, energy: Chain) -> tuple[Any, ...]:
        terms = [term for term in to_terms(energy) if term.why_idle is None and not term.helper]
        if not terms:
            raise ValueError("Every energy has weight 0 or an empty mask, so there is nothing to score by.")
        energies = measure(to_image(image, "image")[0], terms)
        # Energies have units of their own, so each counts relative to its mean over the batch.
        relative = energies / energies.nanmean(0).clamp(min=1e-12) * torch.tensor([term.weight for term in terms])
        order = relative.nan_to_num(1e6).sum(1).argsort(stable=True)
        lines = []
        for rank, index in enumerate(order.tolist(), 1):
            values = zip(terms, energies[index].tolist(), strict=True)
            figures = (f"{term.name}: {term.energy.absent if math.isnan(value) else f'{value:.4g}'}" for term, value in values)
            lines.append(f"{rank}. picture {index + 1}, {', '.join(figures)}")
        return image[order], "\n".join(lines)
