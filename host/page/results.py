"""What a node's result panel shows, and its way to the page.

A result is the node's `ui` output. ComfyUI has none for three cases, which an event and `recall` cover: a run that is still
going, a patched MODEL that another node samples, and, in older releases, a cached node whose users are cached too.
"""

import hashlib
import json
from collections import OrderedDict
from typing import Any, NamedTuple

from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import ExecutionContext, get_executing_context
from server import PromptServer

EVENT = "figd.result"
MOST_REMEMBERED = 256  # nodes with their settings; each takes a few kB

Prompt = dict[str, dict[str, Any]]


class Line(NamedTuple):
    """One energy's part of the chart."""

    name: str
    points: tuple[tuple[int, float], ...]  # (step from 1, the energy of the model's prediction), in the order of measuring
    when: str
    pushes_away: bool
    result: float | None = None  # the energy of the decoded result, once there is one


class Result(NamedTuple):
    text: str
    warnings: tuple[str, ...] = ()
    lines: tuple[Line, ...] = ()
    advice: str = ""
    running: bool = False

    def as_json(self) -> str:
        """A string, as ComfyUI's queue counts each dictionary in a node's output as a picture."""
        return json.dumps(self._asdict() | {"lines": [line._asdict() for line in self.lines]})


class _Shown(NamedTuple):
    context: ExecutionContext
    panels: tuple[str, ...]  # the signatures of the nodes that show it
    result: str


# By the signature of the node that ran. An upscaler runs once for each tile.
_remembered: OrderedDict[str, list[_Shown]] = OrderedDict()


def _signatures(prompt: Prompt, *node_ids: str) -> dict[str, str]:
    """For these nodes and all before them, a hash of the kind and the inputs. Like ComfyUI's cache keys, it ignores ids."""
    found: dict[str, str] = {}

    def visit(node_id: str) -> str:
        if node_id not in found:
            found[node_id] = ""  # where no output leads, a prompt may hold a loop or a link to nothing
            node = prompt.get(node_id, {})
            inputs = {name: [visit(v[0]), v[1]] if is_link(v) else v for name, v in node.get("inputs", {}).items()}
            described = json.dumps([node.get("class_type"), inputs], sort_keys=True, default=repr)
            found[node_id] = hashlib.sha256(described.encode()).hexdigest()
        return found[node_id]

    for node_id in node_ids:
        visit(node_id)
    return found


def _running() -> tuple[ExecutionContext, str, dict[str, str]] | None:
    """The running node's context, its signature, and `_signatures` of it. None in a program that calls nodes itself."""
    if (context := get_executing_context()) is None:
        return None
    graph = get_progress_state().dynprompt
    node_id = graph.get_real_node_id(context.node_id)
    upstream = _signatures(graph.get_original_prompt(), node_id)
    return context, upstream[node_id], upstream


def own_panel() -> tuple[str, ...]:
    """What a later node passes to `show`, to reach the panel of the node that is running now."""
    return (running[1],) if (running := _running()) else ()


def show(result: Result, panels: tuple[str, ...] = ()) -> None:
    """Shows `result` on the running node, and on the earlier nodes in `panels`."""
    if (running := _running()) is None:
        return
    context, signature, upstream = running
    shown = _Shown(context, (*panels, signature), result.as_json())
    if not result.running:
        earlier = [each for each in _remembered.pop(signature, []) if each.context.prompt_id == context.prompt_id]
        _remembered[signature] = [*earlier, shown]
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
    if (server := getattr(PromptServer, "instance", None)) is not None:
        nodes = [node_id for node_id, each in upstream.items() if each in shown.panels]
        server.send_sync(EVENT, {"prompt_id": context.prompt_id, "nodes": nodes, "result": shown.result}, server.client_id)


def node_output() -> dict[str, list[str]] | None:
    """The running node's `ui` output: what it has shown in this call."""
    if (running := _running()) is None:
        return None
    context, signature, _ = running
    return {"figd": [each.result for each in _remembered.get(signature, []) if each.context == context]}


def recall(prompt: Prompt) -> dict[str, list[str]]:
    """For each node of a prompt that has run, the results that belong on its panel, be they new or cached."""
    found: dict[str, list[str]] = {}
    for ran, signature in _signatures(prompt, *prompt).items():
        if remembered := _remembered.get(signature):
            for node_id, each in _signatures(prompt, ran).items():
                results = [shown.result for shown in remembered if each in shown.panels]
                found[node_id] = found.get(node_id, []) + results
    return {node_id: results for node_id, results in found.items() if results}
