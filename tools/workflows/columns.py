"""Where a graph's nodes and wires go: in columns from left to right, with no wire behind a node.

The page fits a template into three quarters of the window, and hides all text below a zoom of 8/14.
At 1600 x 900 that leaves 2080 x 1160: the note and five columns.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..server import Link, Node, node

WIDTH, TALLEST = 270, 1060  # of a column
TALLEST_LAST = 600  # the page's minimap covers the corner below
TITLE = 30  # the bar above a node's position
COLUMN_GAP, LANE = 70, 22
ROW_GAP = 24  # the classic renderer writes a pack's name above its nodes
DOT = 10  # the radius of a wire's reroute point
# Nothing on these needs changing. They open as a title bar, on top of the one node that uses them.
FOLDED: tuple[str, ...] = ("FIGD_Options", "FIGD_FusionDecode", "VAEDecode", "VAEEncode", "InvertMask")
FOLDED += ("ConditioningZeroOut", "KSamplerSelect", "ModelSamplingAuraFlow")


@dataclass(frozen=True, eq=False)
class Titled(Node):
    title: str


def titled(title: str, kind: str, /, **inputs: Any) -> tuple[Link, ...]:
    """As `node`, with a title for the page."""
    outputs = node(kind, **inputs)
    made = Titled(kind, outputs[0].node.inputs, title)
    return tuple(link._replace(node=made) for link in outputs)


def title_of(made: Node) -> str:
    return made.title if isinstance(made, Titled) else ""


class Wire(NamedTuple):
    source: Link
    target: Node
    slot: int


class Arrangement(NamedTuple):
    places: dict[Node, tuple[int, int]]
    lanes: dict[Link, int]  # the height, above all nodes, at which an output's wires pass columns

    def bends(self, wire: Wire) -> list[tuple[int, int]]:
        (left, top), (end, _) = self.places[wire.source.node], self.places[wire.target]
        if end == left:
            return [(left + WIDTH - LANE, top + LANE), (left - DOT, top + LANE)]
        if end > left + WIDTH + COLUMN_GAP:
            return [(x, self.lanes[wire.source]) for x in (left + WIDTH + COLUMN_GAP // 2, end - COLUMN_GAP // 2)]
        return []


def _columns(heights: Mapping[Node, int], wires: Sequence[Wire]) -> dict[Node, int]:
    """Each node stands in the last column that is before all its users and has room."""
    columns: dict[Node, int] = {}
    filled: dict[int, int] = defaultdict(int)
    # Nodes with long chains behind them choose first, since moving those would widen the graph.
    for made in sorted((made for made in heights if made.kind not in FOLDED), key=_depth, reverse=True):
        stack = _stack(made)
        height = sum(heights[each] for each in stack)
        column = min((columns[wire.target] - 1 for wire in wires if wire.source.node is made), default=0)
        while filled[column] + height > (TALLEST if column else TALLEST_LAST):
            column -= 1
        columns |= dict.fromkeys(stack, column)
        filled[column] += height
    return {made: columns[made] - min(columns.values()) for made in heights}


def _inputs(made: Node) -> list[Node]:
    return [link.node for link in made.inputs.values() if isinstance(link, Link)]


def _depth(made: Node) -> int:
    return 1 + max(map(_depth, _inputs(made)), default=0)


def _stack(made: Node) -> list[Node]:
    return [*(source for source in _inputs(made) if source.kind in FOLDED), made]


def arrange(sizes: Mapping[Node, int], wires: Sequence[Wire]) -> Arrangement:
    """`sizes` has each node's height below its title bar."""
    heights = {made: TITLE + (LANE + DOT if made.kind in FOLDED else size) + ROW_GAP for made, size in sizes.items()}
    columns = _columns(heights, wires)
    spans = {wire: columns[wire.target] - columns[wire.source.node] for wire in wires}
    places: dict[Node, tuple[int, int]] = {}

    def rank(made: Node) -> tuple[int, float]:
        """What feeds most lanes is nearest to them. The rest follow the sockets that they feed, so that few wires cross."""
        leaving = [wire for wire in wires if wire.source.node is made]
        fed = [places[wire.target][1] + wire.slot for wire in leaving if spans[wire] == 1]
        return len(fed) - len(leaving), sum(fed) / max(len(fed), 1)

    for column in range(max(columns.values()), -1, -1):
        top = TITLE
        for user in sorted((made for made in sizes if columns[made] == column and made.kind not in FOLDED), key=rank):
            for made in _stack(user):
                places[made], top = (column * (WIDTH + COLUMN_GAP), top), top + heights[made]
    passing = dict.fromkeys(wire.source for wire in sorted(wires, key=spans.__getitem__) if spans[wire] > 1)
    return Arrangement(places, {link: -LANE * (lane + 1) for lane, link in enumerate(passing)})
