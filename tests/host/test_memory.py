"""Our networks under ComfyUI's model management. The `meta` device stands in for a card."""

import gc

import comfy.model_management as management
import pytest
import torch

import kit
from comfyui_figd.host.models import memory

CARD = torch.device("meta")


def devices(module):
    return {weight.device for weight in module.parameters()}


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))


@pytest.mark.parametrize("budget", [0.1, -1e9], ids=["--novram", "the reserve exceeds free memory"])
def test_a_network_is_loaded_whole_however_little_memory_is_offered(budget):
    patcher = memory.managed(module := network(), CARD)
    patcher.partially_load(CARD, budget)
    assert devices(module) == {CARD}
    assert patcher.partially_unload(kit.CPU, 1) == 0 and devices(module) == {CARD}


def test_a_network_follows_the_model_to_another_device():
    memory.load(module := network())
    patcher = memory.managed(module, CARD)
    assert patcher.load_device == CARD and patcher.is_clone(memory.managed(module)) and patcher is memory.managed(module, CARD)
    # Nothing can be unloaded from this device, so ComfyUI must not know of the network once it is there.
    memory.management.unload_all_models()
    patcher.partially_load(CARD, 0.1)
    assert devices(module) == {CARD}


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("MPS backend out of memory (MPS allocated: 8 GB)")]
)
def test_each_devices_way_of_running_out_of_memory_gets_advice(error):
    def exhaust(view):
        raise error

    with pytest.raises(torch.OutOfMemoryError, match="Sampling with FIGD ran out of memory. Try"):
        kit.guided(kit.custom(exhaust))
    assert not memory.is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


@pytest.mark.parametrize("decoder", ["tiny", "full"])
def test_a_run_leaves_no_model_that_comfyui_takes_for_a_leak(decoder):
    def leaks():
        gc.collect()
        return sum(loaded.is_dead() for loaded in management.current_loaded_models)

    before = leaks()
    latent = {"samples": torch.ones(1, 4, 8, 8), "noise_mask": kit.left_half()[None]}
    kit.guided(kit.palette(), steps=2, latent_image=latent, options=kit.options(decoder=decoder))
    assert leaks() <= before
