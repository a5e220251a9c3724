"""The inputs that all energy nodes share, and the plain data on the energy socket."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.term import Term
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


def term_inputs(start: float, end: float) -> list[Any]:
    return [
        number("weight", 1.0, -10, 10, "How hard this energy pulls. 0 turns it off; below 0 it pushes away."),
        number(
            "start_percent",
            start,
            0,
            1,
            "Where in the noise schedule it starts, as on Apply ControlNet. Earlier changes the layout more.",
        ),
        number("end_percent", end, 0, 1, "Where it stops. Later changes the fine detail more."),
        io.Mask.Input("mask", optional=True, tooltip="Where in the new picture the energy is measured and acts."),
        EnergySocket.Input("energy", optional=True, tooltip="Earlier energies, to guide by together with this one."),
    ]


def energy_output() -> Any:
    return EnergySocket.Output(display_name="energy", tooltip="For a FIGD sampler node, Measure Energy or the next energy.")


def chained(
    *terms: Term, weight: float, start_percent: float, end_percent: float, mask: Tensor | None = None, energy: Chain | None = None
) -> Chain:
    """`energy`, and then `terms` with the node's settings. Those after the first are its helpers, and may end sooner."""
    ends = [end_percent, *(min(helper.end, end_percent) if helper.end > start_percent else end_percent for helper in terms[1:])]
    new = [
        term._replace(weight=weight, start=start_percent, end=end, mask=mask)._asdict()
        for term, end in zip(terms, ends, strict=True)
    ]
    to_terms(new)
    return *(energy or ()), *new


def to_terms(chain: Chain) -> list[Term]:
    """The one door for this pack's energies and for other packs'."""
    terms = []
    for entry in chain:
        try:
            term = Term(**entry)
        except TypeError as error:
            raise ValueError(f"'energy' holds an entry that is not a term ({error}). See docs/extending.md.") from error
        if not 0 <= term.start < term.end <= 1:
            raise ValueError(
                f"The window of {term.name}, {term.start:g} to {term.end:g}, is empty. Set start_percent below end_percent."
            )
        if is_placeholder(term.mask):
            term = term._replace(notes=(*term.notes, "its mask is Load Image's unpainted placeholder, so it acts everywhere."))
        terms.append(term._replace(mask=to_mask(term.mask, "mask")))
    return terms
