"""Reads an ONNX file's graph. The onnx package is not used, since installing it replaces the protobuf that other packs need.

The numbers of the fields are those of onnx.proto.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Message = defaultdict[int, list[Any]]

# ONNX's codes for the types of elements, with NumPy's names, and the field that lists such values when they are not raw bytes.
ELEMENTS = {1: ("<f4", 4), 6: ("<i4", 5), 7: ("<i8", 7), 10: ("<f2", 5), 11: ("<f8", 10)}


class Operation(NamedTuple):
    kind: str
    inputs: list[str]  # "" for an optional one that is left out
    output: str
    attributes: dict[str, Any]


class Graph(NamedTuple):
    operations: list[Operation]
    constants: dict[str, Tensor]
    inputs: dict[str, list[int]]  # with their sizes; 0 for one that may vary
    outputs: list[str]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The signed 64-bit number at `at`, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value - (value >> 63 << 64), at + count + 1
    raise ValueError("it is cut off")


def _message(data: memoryview) -> Message:
    """Each field's values in protobuf's wire format: integers, or bytes."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            value, at = _varint(data, at)
            fields[key >> 3].append(value)
            continue
        length, at = _varint(data, at) if key & 7 == 2 else ({1: 8, 5: 4}.get(key & 7, -1), at)
        if not 0 <= length <= len(data) - at:
            raise ValueError("it is cut off, or is not an ONNX file")
        fields[key >> 3].append(data[at : at + length])
        at += length
    return fields


def _within(message: Message, *path: int) -> Message:
    for field in path:
        message = _message(message[field][-1] if message[field] else memoryview(b""))
    return message


def _integers(values: list[Any]) -> Iterator[int]:
    """A list comes as single numbers, or packed."""
    for value in values:
        if isinstance(value, int):
            yield value
            continue
        at = 0
        while at < len(value):
            number, at = _varint(value, at)
            yield number


def _texts(values: list[Any]) -> list[str]:
    return [str(value, "utf-8") for value in values]


def _tensor(message: Message) -> Tensor:
    # External data could name any file on the disk.
    if message[13]:
        raise ValueError("it keeps its weights in other files; use a single-file export")
    if message[2][0] not in ELEMENTS:
        raise ValueError("its weights are quantised; use the full-precision file")
    element, field = ELEMENTS[message[2][0]]
    if message[9] or field in (4, 10):
        values = np.frombuffer(bytearray().join(message[9] or message[field]), element)
    else:
        values = np.array(list(_integers(message[field])), "<u2" if element == "<f2" else element).view(element)
    tensor = torch.from_numpy(values).reshape(list(_integers(message[1])))
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def _attribute(message: Message) -> Any:
    readers = {
        1: lambda: np.frombuffer(b"".join(message[2]) or bytes(4), "<f4").item(),
        2: lambda: sum(message[3]),
        3: lambda: "".join(_texts(message[4])),
        4: lambda: _tensor(_within(message, 5)),
        6: lambda: np.frombuffer(b"".join(message[7]), "<f4").tolist(),
        7: lambda: list(_integers(message[8])),
    }
    return readers.get(sum(message[20]), lambda: None)()


def _operation(node: Message) -> Operation:
    attributes = {_texts(each[1])[0]: _attribute(each) for each in map(_message, node[5])}
    return Operation(_texts(node[4])[0], _texts(node[1]), _texts(node[2])[0], attributes)


def read_graph(path: Path) -> Graph:
    graph = _within(_message(memoryview(path.read_bytes())), 7)
    constants = {_texts(each[8])[0]: _tensor(each) for each in map(_message, graph[5])}
    sizes = {_texts(each[1])[0]: _within(each, 2, 1, 2)[1] for each in map(_message, graph[11])}
    # Older exporters list the weights among the inputs.
    inputs = {name: [sum(_message(size)[1]) for size in own] for name, own in sizes.items() if name not in constants}
    outputs = [_texts(each[1])[0] for each in map(_message, graph[12])]
    return Graph([_operation(node) for node in map(_message, graph[1])], constants, inputs, outputs)
