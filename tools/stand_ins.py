"""Runs a template's graph in this process, with stand-ins for the models and pictures that it would load."""

from collections.abc import Mapping, Sequence
from typing import Any

from .inprocess import call
from .server import Link, Node
from .workflows.columns import title_of

StandIns = Mapping[str, tuple[Any, ...] | dict[str, Any]]
"""By a node's title or kind: the outputs to take in its place, or inputs to change."""


def loaders(model: Any, vae: Any, conditioning: Any) -> StandIns:
    """For a model that has no files and no text encoder."""
    return {
        "CheckpointLoaderSimple": (model, None, vae),
        "UNETLoader": (model,),
        "VAELoader": (vae,),
        "CLIPTextEncode": (conditioning,),
    }


def run(outputs: Sequence[Link], stand_ins: StandIns) -> dict[Node, tuple[Any, ...]]:
    """The outputs of every node that ran. Save Image gives its picture, and saves nothing."""
    done: dict[Node, tuple[Any, ...]] = {}

    def value(given: Any) -> Any:
        if not isinstance(given, Link):
            return given
        if (made := given.node) not in done:
            change = stand_ins.get(title_of(made), stand_ins.get(made.kind, {}))
            if isinstance(change, tuple):
                done[made] = change
            else:
                inputs = {name: value(each) for name, each in (made.inputs | change).items()}
                done[made] = (inputs["images"],) if made.kind == "SaveImage" else call(made.kind, **inputs)
        return done[made][given.slot]

    for output in outputs:
        value(output)
    return done
