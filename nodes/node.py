"""What every node shares: its id, its category, bounds on its inputs, and errors that name it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar

from comfy_api.latest import io

from ..host.page import results

NetworkSocket = io.Custom("FIGD_NETWORK")
EnergySocket = io.Custom("FIGD_ENERGY")
OptionsSocket = io.Custom("FIGD_OPTIONS")
SourcesSocket = io.Custom("FIGD_SOURCES")


def number(name: str, default: float, low: float, high: float, tooltip: str, step: float = 0.05, optional: bool = False) -> Any:
    return io.Float.Input(name, default=default, min=low, max=high, step=step, round=0.001, optional=optional, tooltip=tooltip)


def _check_bounds(inputs: list[Any], values: dict[str, Any]) -> None:
    """ComfyUI checks a widget's own value, but not one that arrives through a link."""
    for entry in inputs:
        value = values.get(entry.id)
        if getattr(entry, "max", None) is not None and value is not None and not entry.min <= value <= entry.max:
            raise ValueError(f"'{entry.id}' is {value}; it must be from {entry.min} to {entry.max}.")


class Node(io.ComfyNode):
    """A subclass's name makes its id, and its docstring its help page, whose first line is the description."""

    TITLE: ClassVar[str]
    GROUP: ClassVar[str] = "FIGD"
    SEARCH: ClassVar[tuple[str, ...]] = ()  # other words by which the node search finds it
    HAS_PANEL: ClassVar[bool] = False  # whether it shows a result of its own: see host/page/results.py

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        """The inputs and the outputs. Saved workflows hold widget values by position, so new widgets go last."""
        raise NotImplementedError

    @classmethod
    def run(cls, *args: Any, **inputs: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    @classmethod
    def problem(cls, check: Callable[..., object], **values: Any) -> str | None:
        """For `validate_inputs`: what `check(*values)` refuses. `run` makes the same check, for values that come by a link.

        ComfyUI gives None for those, and leaves the bounds of the others to whoever validates them.
        """
        try:
            _check_bounds(cls.sockets()[0], values)
            if None not in values.values():
                check(*values.values())
        except ValueError as error:
            return str(error)
        return None

    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs, outputs = cls.sockets()
        about = (cls.__doc__ or "").partition("\n")[0]
        # Older releases of ComfyUI lack these two.
        newer = {"search_aliases": list(cls.SEARCH), "has_intermediate_output": cls.HAS_PANEL}
        known = {field.name: newer[field.name] for field in fields(io.Schema) if field.name in newer}
        return io.Schema(f"FIGD_{cls.__name__}", cls.TITLE, cls.GROUP, inputs, outputs, description=about, **known)

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        try:
            _check_bounds(cls.SCHEMA.inputs, inputs)
            return io.NodeOutput(*cls.run(**inputs), ui=results.node_output() if cls.HAS_PANEL else None)
        except ValueError as error:
            raise ValueError(f"{cls.TITLE}: {error}") from error
