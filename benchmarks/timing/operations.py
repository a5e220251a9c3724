"""The arithmetic and the memory that guidance adds at SDXL's shapes and 1024 px. Unlike times, these carry over to any card.

python -m benchmarks.timing.operations [ENERGY:DECODER ...]
"""

import argparse
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry, sdpa_backward_flop_count, sdpa_flop_count

from tools.inprocess import boot, call, pack
from tools.models import seeded

from ..studio import table
from .bench import BASE, ENERGIES, GIB, Shape, Stage, capped, energy, install_weights

SHAPE = Shape(1024, 1024)
# The stock runs that the added work is set against: the family, its steps, and its passes in each.
RUNS = {"SDXL, 20 steps with CFG": ("sdxl", 20, 2), "SDXL, 4 steps": ("sdxl", 4, 1), "Flux.1, 4 steps": ("flux", 4, 1)}
# torch has formulas for a GPU's attention only. Each of these takes the shapes of its first few arguments.
CPU_ATTENTION: dict[Any, tuple[Callable[..., int], int]] = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (sdpa_flop_count, 3),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (sdpa_backward_flop_count, 4),
}


class Tally(TorchDispatchMode):
    """Counts the floating-point operations of products and convolutions, and the peak bytes of the tensors made inside it.

    torch's FlopCounterMode cannot be used, as its module hooks break `autograd.grad`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations = self.peak = 0
        self._alive: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind, kwargs = function.overloadpacket, kwargs or {}
        # In inference mode, composites such as `linear` arrive whole.
        if kind not in flop_registry and function.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with self:
                return function._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = function(*args, **kwargs)
        if kind in flop_registry:
            self.operations += flop_registry[kind](*args, **kwargs, out_val=result)
        elif kind in CPU_ATTENTION:
            formula, count = CPU_ATTENTION[kind]
            self.operations += formula(*(tensor.shape for tensor in args[:count]))
        given, made = (
            {leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)}
            for tree in ((args, kwargs), result)
        )
        if new := made - given:
            self._alive.update({storage: storage.nbytes() for storage in new})
            self.peak = max(self.peak, sum(self._alive.values()))
        return result


def tally(work: Callable[[], object]) -> Tally:
    with Tally() as counted:
        work()
    return counted


def one_pass(family: str) -> tuple[int, int]:
    """The operations of one pass of the real-sized model, and its count of weights. It runs on shapes alone."""
    model = seeded.diffusion_model(family, small=False, device=torch.device("meta"))
    network, (text, extra) = model.model.model.diffusion_model, model.conditioning[0]
    vector = torch.empty(1, 2816) if family == "sdxl" else extra["pooled_output"]
    x, text, vector = (each.to("meta", network.dtype) for each in (model.latent(SHAPE.width)["samples"], text, vector))
    with torch.inference_mode():
        counted = tally(lambda: network(x, x.new_ones(1), context=text, y=vector))
    return counted.operations, sum(weight.numel() for weight in network.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[f"{kind}:{decoder}" for decoder in ("tiny", "full") for kind in ENERGIES])
    parser.add_argument("--cap", type=float, help="GiB of the GPU. On a smaller card, tiles add work")
    arguments = parser.parse_args()
    # The counts are the same on any device. This attention keeps no whole score matrix, as a GPU's does not.
    boot(BASE, "--use-pytorch-cross-attention", *capped(arguments.cap))
    install_weights(BASE)
    passes = {family: one_pass(family) for family in ("sdxl", "flux")}
    stock = {name: steps * count * passes[family][0] for name, (family, steps, count) in RUNS.items()}
    table(
        ["Stock run", "TFLOP", "Weights at 16 bits, GiB"],
        [[name, stock[name] / 1e12, 2 * passes[RUNS[name][0]][1] / GIB] for name in RUNS],
    )
    # A term's work is a budget for the run, so two steps of a small model show all of it.
    stage, rows = Stage("sdxl", small=True), []
    stage.guided(Shape(64, 64), partial(energy, "Palette"), steps=1)
    plain = tally(partial(stage.stock, SHAPE, steps=2)).operations
    for job in arguments.jobs:
        kind, decoder = job.split(":")
        networks = {model for term in pack("nodes.terms").to_terms(energy(kind)) for model in term.energy.models}
        weights = sum(weight.nbytes for model in networks for weight in model.parameters())
        options = call("FIGD_Options", decoder=decoder)[0]
        guided = tally(partial(stage.guided, SHAPE, partial(energy, kind), steps=2, options=options))
        added = guided.operations - plain
        rows.append([job, added / 1e12, *(f"{added / total:.3f}" for total in stock.values()), (guided.peak + weights) / GIB])
    table(["Energy and decoder", "Added TFLOP", *(f"Of {name}" for name in RUNS), "Peak GiB"], rows)


if __name__ == "__main__":
    main()
