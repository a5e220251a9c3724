"""The inputs that all energy nodes share, and the plain data on the energy socket."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.term import Term, Window
from .images import is_placeholder, to_mask
from .node import EnergySocket, NetworkSocket, number

ENERGIES = "FIGD/energies"
Chain = Sequence[dict[str, Any]]


def tower_input(tooltip: str) -> Any:
    return io.MultiType.Input(
        "network", [NetworkSocket, io.ClipVision], tooltip=f"{tooltip} From Load Energy Network or Load CLIP Vision."
    )


def ignore_input() -> Any:
    return io.Mask.Input(
        "ignore", optional=True, tooltip="Pixels of the reference to leave out. Load Image's MASK fits as it is."
    )


def term_inputs(window: Window) -> list[Any]:
    return [
        number("weight", 1.0, -10, 10, "How hard this energy pulls. 0 turns it off; below 0 it pushes away."),
        number(
            "start_percent",
            window.start,
            0,
            1,
            "When it starts, from 0 (pure noise) to 1 (the finished picture). Earlier changes the layout more.",
        ),
        number("end_percent", window.end, 0, 1, "When it stops. Later changes the fine detail more."),
        io.Mask.Input("mask", optional=True, tooltip="Where in the new picture the energy is measured and acts."),
        EnergySocket.Input("energy", optional=True, tooltip="Earlier energies, to guide by together with this one."),
    ]


def energy_output() -> Any:
    return EnergySocket.Output(display_name="energy", tooltip="For a FIGD sampler node, Measure Energy or the next energy.")


def chained(
    *terms: Term, weight: float, start_percent: float, end_percent: float, mask: Tensor | None = None, energy: Chain | None = None
) -> Chain:
    """`energy`, and then `terms` with the node's settings. A helper keeps its share of the weight, and may end sooner."""
    new = []
    for term in terms:
        end = min(term.window.end, end_percent) if term.helper and term.window.end > start_percent else end_percent
        new.append(term._replace(weight=weight * term.weight, window=Window(start_percent, end), mask=mask).as_dict())
    to_terms(new)
    return *(energy or ()), *new


def to_terms(chain: Chain) -> list[Term]:
    """The one door for this pack's energies and for other packs'."""
    terms = []
    for entry in chain:
        try:
            term = Term.from_dict(entry)
        except TypeError as error:
            raise ValueError(f"'energy' holds an entry that is not a term ({error}). See docs/extending.md.") from error
        if not 0 <= term.window.start < term.window.end <= 1:
            raise ValueError(
                f"The window of {term.name}, {term.window.start:g} to {term.window.end:g}, is empty. Set start_percent below end_percent."
            )
        if is_placeholder(term.mask) and not term.helper:
            term = term._replace(notes=(*term.notes, "its mask is Load Image's unpainted placeholder, so it acts everywhere."))
        terms.append(term._replace(mask=to_mask(term.mask, "mask")))
    return terms
