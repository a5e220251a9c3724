"""The inputs that all energy nodes share, and the plain data on the energy socket."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..energies.term import Term, Window
from .images import is_placeholder, to_mask
from .node import EnergySocket, NetworkSocket, Node, number

Chain = Sequence[dict[str, Any]]


def check_window(start: float, end: float, name: str = "this energy") -> None:
    if not 0 <= start < end <= 1:
        raise ValueError(f"The window of {name}, {start:g} to {end:g}, is empty. Set 'start_percent' below 'end_percent'.")


class EnergyNode(Node):
    """A node that has `term_inputs`."""

    GROUP = "FIGD/energies"

    @classmethod
    def window_problem(cls, start_percent: float | None, end_percent: float | None) -> str | None:
        return cls.problem(check_window, start_percent=start_percent, end_percent=end_percent)

    @classmethod
    def validate_inputs(cls, start_percent: float | None = None, end_percent: float | None = None) -> bool | str:
        return cls.window_problem(start_percent, end_percent) or True


class EnergyUser(Node):
    """A node with a `strength` and a lazy `energy`. At 0 the energies do not run, so their networks are not downloaded."""

    @classmethod
    def check_lazy_status(cls, strength: float, **inputs: Any) -> list[str]:
        return ["energy"] if strength and inputs.get("energy", ()) is None else []

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        return super().execute(**inputs | {"energy": inputs.get("energy") or ()})


def tower_input(tooltip: str) -> Any:
    return io.MultiType.Input(
        "network", [NetworkSocket, io.ClipVision], tooltip=f"{tooltip} From Load Energy Network or Load CLIP Vision."
    )


def ignore_input() -> Any:
    return io.Mask.Input(
        "ignore", optional=True, tooltip="What to leave out of the reference picture. Connect Load Image's MASK as it is."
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
        io.Mask.Input(
            "mask", optional=True, tooltip="The part of the new picture that this energy acts on. By default, all of it."
        ),
        EnergySocket.Input("energy", optional=True, tooltip="Another energy node, to combine its goal with this one."),
    ]


def energy_output() -> Any:
    return EnergySocket.Output(
        display_name="energy", tooltip="This goal, for FIGD KSampler, Apply FIGD Guidance, Measure Energy or another energy."
    )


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
        check_window(*term.window, term.name)
        if is_placeholder(term.mask) and not term.helper:
            term = term._replace(notes=(*term.notes, "its mask is Load Image's unpainted placeholder, so it acts everywhere."))
        terms.append(term._replace(mask=to_mask(term.mask, "mask")))
    return terms
