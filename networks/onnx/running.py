"""An ONNX graph as a torch module, with the operators that face identity networks use."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .reading import Graph


def _padding(pads: Sequence[int], auto_pad: str) -> tuple[int, int]:
    if auto_pad not in ("NOTSET", "VALID") or pads[:2] != pads[2:]:
        raise ValueError("it pads its layers unevenly, which is not supported")
    return pads[0], pads[1]


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    padding = _padding(given.get("pads", [0] * 4), given.get("auto_pad", "NOTSET"))
    return F.conv2d(x, weight, bias, given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1))


def _max_pool(x: Tensor, kernel_shape: list[int], **given: Any) -> Tensor:
    padding = _padding(given.get("pads", [0] * 4), given.get("auto_pad", "NOTSET"))
    return F.max_pool2d(
        x, kernel_shape, given.get("strides", 1), padding, given.get("dilations", 1), bool(given.get("ceil_mode"))
    )


def _gemm(a: Tensor, b: Tensor, c: Tensor | float = 0.0, **given: Any) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    return given.get("alpha", 1.0) * product + given.get("beta", 1.0) * c


def _batch_norm(x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float = 1e-5, **_: Any) -> Tensor:
    return F.batch_norm(x, mean, variance, gain, bias, eps=epsilon)


def _reshape(x: Tensor, shape: Tensor, **_: Any) -> Tensor:
    """Exporters write the batch size that they were run with, so the first size is always taken from `x`."""
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
    return x.reshape(len(x), *sizes[1:])


def _axes(axes: Any) -> Any:
    """Newer files give them as an input, and older ones as an attribute."""
    return axes.tolist() if isinstance(axes, Tensor) else axes


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in _axes(axes)):
        x = x.unsqueeze(axis)
    return x


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": torch.matmul,
    "BatchNormalization": _batch_norm,
    "MaxPool": _max_pool,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "ReduceMean": lambda x, axes=None, keepdims=1, **_: x.mean(_axes(axes), bool(keepdims)),
    "ReduceL2": lambda x, axes=None, keepdims=1, **_: x.norm(2, _axes(axes), bool(keepdims)),
    "Relu": F.relu,
    "PRelu": lambda x, slope: F.prelu(x, slope.flatten()),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Sigmoid": torch.sigmoid,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Reshape": _reshape,
    "Transpose": lambda x, perm: x.permute(perm),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_axes(axes)),
    "Unsqueeze": _unsqueeze,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
}


class GraphModule(nn.Module):
    """For a graph with one input and one output."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        (self.input,), (self.output,) = graph.inputs, graph.outputs
        self.operations = [each for each in graph.operations if each.kind != "Constant"]
        if unknown := sorted({each.kind for each in self.operations} - OPERATORS.keys()):
            raise ValueError(f"it uses ONNX operators that this pack does not know: {', '.join(unknown)}")
        inline = {each.output: each.attributes.values() for each in graph.operations if each.kind == "Constant"}
        constants = graph.constants | {name: torch.as_tensor(value) for name, (value,) in inline.items()}
        # Integers are sizes and axes. They stay on the CPU, where reading them does not wait for the GPU.
        self.integers = {name: tensor for name, tensor in constants.items() if not tensor.is_floating_point()}
        self.names = [name for name in constants if name not in self.integers]
        self.weights = nn.ParameterList(nn.Parameter(constants[name], False) for name in self.names)
        self.last_use = {name: index for index, each in enumerate(self.operations) for name in each.inputs}

    def forward(self, x: Tensor) -> Tensor:
        values: dict[str, Any] = {"": None, self.input: x, **self.integers, **dict(zip(self.names, self.weights, strict=True))}
        for index, (kind, inputs, output, attributes) in enumerate(self.operations):
            values[output] = OPERATORS[kind](*(values[name] for name in inputs), **attributes)
            values.update({name: None for name in inputs if self.last_use[name] == index})
        return values[self.output]
