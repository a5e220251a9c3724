"""What every node shares: its id, its category, bounds on its inputs, and errors that name it."""

from typing import Any, ClassVar

from comfy_api.latest import io

NetworkSocket = io.Custom("FIGD_NETWORK")
EnergySocket = io.Custom("FIGD_ENERGY")
OptionsSocket = io.Custom("FIGD_OPTIONS")
SourcesSocket = io.Custom("FIGD_SOURCES")


def number(name: str, default: float, low: float, high: float, tooltip: str, step: float = 0.05) -> Any:
    return io.Float.Input(name, default=default, min=low, max=high, step=step, round=0.001, tooltip=tooltip)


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

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        """The inputs and the outputs. Saved workflows hold widget values by position, so new widgets go last."""
        raise NotImplementedError

    @classmethod
    def run(cls, *args: Any, **inputs: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs, outputs = cls.sockets()
        about = (cls.__doc__ or "").partition("\n")[0]
        return io.Schema(
            f"FIGD_{cls.__name__}", display_name=cls.TITLE, category=cls.GROUP, description=about, inputs=inputs, outputs=outputs
        )

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        try:
            _check_bounds(cls.SCHEMA.inputs, inputs)
            return io.NodeOutput(*cls.run(**inputs))
        except ValueError as error:
            raise ValueError(f"{cls.TITLE}: {error}") from error
