"""Our patches beside other people's, and beside each other."""

import pytest
import torch

import kit
from kit import decoded, energy_of, gain, guided, palette, patched, stock
from tools.inprocess import call

pytestmark = pytest.mark.usefixtures("short_descents")

PATCHES = {
    "FreeU_V2": {"b1": 1.1, "b2": 1.1},
    "PerturbedAttentionGuidance": {"scale": 1.0},
    "RescaleCFG": {},
    "DifferentialDiffusion": {},
    "ModelSamplingDiscrete": {"sampling": "v_prediction", "zsnr": True},
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_stock_patch_works_the_same_before_and_after_ours(name):
    def theirs(model):
        return call(name, model=model, **PATCHES[name])[0]

    latent = {"samples": stock(seed=5), "noise_mask": torch.linspace(0.6, 1, 64).expand(1, 1, 64, 64)}
    inputs = {"latent_image": latent, "steps": 10} if name == "DifferentialDiffusion" else {"steps": 10}
    before, after = (
        stock(model=patched(palette(), theirs(kit.pocket()[0])), **inputs),
        stock(model=theirs(patched(palette())), **inputs),
    )
    assert torch.equal(before, after)
    assert energy_of(decoded(after), palette()) < 0.5 * energy_of(
        decoded(stock(model=theirs(kit.pocket()[0]), **inputs)), palette()
    )


@pytest.mark.parametrize("method", ["figd", "freedom"])
def test_area_and_masked_conditioning_are_guided(method):
    area = call("ConditioningSetArea", conditioning=kit.text("rose"), width=64, height=64)[0]
    masked = call("ConditioningSetMask", conditioning=kit.text("tulip"), mask=kit.left_half(128))[0]
    assert gain(palette(), positive=kit.text("daisy") + area + masked, side=128, options=kit.options(method=method)) < 0.95


def test_two_patches_in_a_row_equal_one_chain():
    first, second = palette("red", mask=kit.left_half()), kit.style()
    in_a_row = stock(model=patched(second, patched(first, strength=0.5)))
    assert torch.equal(in_a_row, guided(kit.style(energy=palette("red", mask=kit.left_half(), weight=0.5)))[0])


def test_two_patches_with_different_options_are_refused():
    with pytest.raises(ValueError, match="Apply FIGD Guidance: This model already has other FIGD Options"):
        patched(palette(), patched(palette(), options=kit.options(method="mpgd")), options=kit.options())


def test_a_hires_pass_and_a_second_sampler_can_share_one_energy():
    energy = kit.style(mask=kit.left_half())
    model = patched(energy)
    first = stock(model=model)
    larger = call("LatentUpscale", samples={"samples": first}, width=128, height=96)[0]
    second = stock(model=model, latent_image=larger, denoise=0.6)
    assert energy_of(decoded(second), energy) < energy_of(decoded(stock(latent_image=larger, denoise=0.6)), energy)
    assert torch.equal(guided(energy)[0], first)


def test_a_run_split_between_two_advanced_samplers_is_guided_in_both():
    def part(model, latent, **span):
        inputs = {
            name: value for name, value in kit.settings(model=model, latent_image=latent, steps=10).items() if name != "seed"
        }
        return call("KSamplerAdvanced", **inputs, **span)[0]

    def whole(model):
        noisy = part(model, kit.settings()["latent_image"], end_at_step=5, return_with_leftover_noise="enable")
        return energy_of(decoded(part(model, noisy, start_at_step=5, add_noise="disable")["samples"]), palette())

    assert whole(patched(palette())) < 0.2 * whole(kit.pocket()[0])
