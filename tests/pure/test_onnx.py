"""The ONNX reader, against the onnx package's own evaluator and against the modules that files were exported from."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from comfyui_figd.networks.files import load_network
from tools.models import seeded

IMAGE = torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0))


def identity(path):
    return load_network(path).part("identity")


def assert_same(path, theirs):
    image = IMAGE.clone().requires_grad_()
    outputs = identity(path)(image), theirs(2 * image - 1)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(output[:, 0].sum(), image)[0].flatten().double() for output in outputs)
    assert torch.cosine_similarity(*gradients, 0) > 0.9999


def test_a_network_with_aurafaces_layers_gives_what_it_was_exported_from_at_any_batch(tmp_path):
    path = tmp_path / "face.onnx"
    assert_same(path, seeded.install_identity(path, (1, 1, 1, 1)))


class Mobile(nn.Module):
    """What the light networks use: groups, gates, a view to the batch's size, and a normalised output."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.ReLU6(),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, groups=8),
            nn.Hardswish(),
            nn.LeakyReLU(0.1),
        )
        self.last = nn.Linear(8, 4, bias=False)

    def forward(self, x):
        x = self.body(x)
        x = nn.functional.adaptive_avg_pool2d(x * x.mean((2, 3), keepdim=True).sigmoid(), 1)
        return nn.functional.normalize(self.last(x.view(x.size(0), -1)))


@pytest.mark.parametrize(("opset", "axes"), [(11, {"x": {0: "batch"}}), (17, {"x": {0: "batch"}}), (18, None)])
def test_a_light_network_gives_what_it_was_exported_from(opset, axes, tmp_path):
    torch.manual_seed(0)
    theirs, path = Mobile().eval(), tmp_path / "face.onnx"
    torch.onnx.export(theirs, (IMAGE[:1],), path, opset_version=opset, input_names=["x"], dynamic_axes=axes, dynamo=False)
    assert_same(path, theirs)


def as_from_mxnet(path, element=TensorProto.FLOAT, last="Identity"):
    """It scales 0..255 itself, lists its weights among its inputs, and holds them as numbers instead of bytes."""
    values = {"half": [127.5], "step": [1 / 128], "kernel": np.linspace(-1, 1, 2 * 3 * 4).reshape(2, 3, 2, 2)}
    weights = [helper.make_tensor(name, element, np.shape(each), np.ravel(each)) for name, each in values.items()]
    nodes = [
        helper.make_node("Sub", ["x", "half"], ["centred"]),
        helper.make_node("Mul", ["centred", "step"], ["scaled"]),
        helper.make_node("Conv", ["scaled", "kernel"], ["features"], strides=[56, 56]),
        helper.make_node("Flatten", ["features"], ["flat"]),
        helper.make_node(last, ["flat"], ["y"]),
    ]
    shapes = {"x": [1, 3, 112, 112]} | {name: np.shape(each) for name, each in values.items()}
    inputs = [helper.make_tensor_value_info(name, element, shape) for name, shape in shapes.items()]
    graph = helper.make_graph(nodes, "face", inputs, [helper.make_tensor_value_info("y", element, [1, 8])], weights)
    onnx.save(model := helper.make_model(graph), path)
    return model


@pytest.mark.parametrize("element", [TensorProto.FLOAT, TensorProto.FLOAT16])
def test_an_export_from_mxnet_gives_what_onnx_gives(element, tmp_path):
    model = as_from_mxnet(tmp_path / "face.onnx", element)
    (theirs,) = ReferenceEvaluator(model).run(None, {"x": (255 * IMAGE).numpy().astype(helper.tensor_dtype_to_np_dtype(element))})
    torch.testing.assert_close(identity(tmp_path / "face.onnx")(IMAGE), torch.tensor(theirs).float(), atol=5e-3, rtol=0)


def test_an_unknown_operator_and_weights_in_other_files_are_named(tmp_path):
    model = as_from_mxnet(path := tmp_path / "face.onnx", last="Softsign")
    with pytest.raises(ValueError, match="ONNX operators that this pack does not know: Softsign"):
        load_network(path)
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="it keeps its weights in other files"):
        load_network(path)
