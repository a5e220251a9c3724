"""The rules against closed forms, on priors whose denoiser is known exactly."""

import math
from itertools import pairwise

import pytest
import torch

from comfyui_figd.samplers import nudge, posterior
from comfyui_figd.samplers.guide import Inpainting
from comfyui_figd.samplers.levels import Estimate, Noise, Schedule, Step, ratio_at
from comfyui_figd.samplers.methods import METHODS, figd_paper, published
from comfyui_figd.samplers.travel import renoise
from priors import RATIOS, SHAPE, TARGET, VARIANCE, denoiser_for, distance, euler, gaussian, make_guide, mixture, randn, term_of


@pytest.mark.parametrize("prior", [gaussian, mixture])
def test_freedom_steps_against_the_closed_form_gradient(prior):
    guide, x, s = make_guide("freedom", ratios=[1.5, 1.0, 0.0]), randn(0), 1.5
    guide(denoiser_for(prior), x, torch.tensor([s]))
    total = 0.1 + s**2
    jacobian = VARIANCE / (VARIANCE + s**2) if prior is gaussian else (0.1 + s**2 / total / torch.cosh(x / total) ** 2) / total
    gradient = jacobian * (prior(x, s) - TARGET)
    size = 0.7 * 0.2 * published.CORRECTION_AT_CFG_1 * 2**0.5
    torch.testing.assert_close(guide.offset, -size * gradient / gradient.square().mean().sqrt())


def test_mpgd_moves_the_clean_prediction_by_15_times_the_cfg_correction():
    guide, x = make_guide("mpgd", ratios=[2.0, 1.0, 0.0]), randn(0)
    guide(lambda x, sigma: Estimate(TARGET + 1, cfg_correction=torch.full(SHAPE, 0.04)), x, torch.tensor([2.0]))
    torch.testing.assert_close(guide.offset, torch.full(SHAPE, -0.7 * 15 * (0.04 / 2) * (1 - 1 / 4)))


def test_lgd_mc_nears_freedom_as_its_draws_grow():
    def kick(method, **rule):
        guide = make_guide(method, **rule)
        guide(denoiser_for(gaussian), randn(0), torch.tensor(RATIOS[:1]))
        return guide.offset

    few, many = ((kick("lgd_mc", draws=draws) - kick("freedom")).norm() for draws in (1, 16))
    assert many < 0.5 * few


def test_a_second_call_in_one_step_does_not_push_again():
    guide = make_guide("figd", ratios=[10.0, 3.0, 0.0])
    guide(denoiser_for(gaussian), randn(0), torch.tensor([RATIOS[0]]))
    once = guide.offset
    guide(denoiser_for(gaussian), randn(0), torch.tensor([6.0]))
    assert once.any() and torch.equal(guide.offset, once)


@pytest.mark.parametrize("method", METHODS)
def test_a_schedule_that_starts_from_pure_noise_stays_finite(method):
    guide = make_guide(method, Noise(flow=True), ratios=[1e30, 3.0, 0.0])
    guide(lambda x, sigma: Estimate(0.1 * x), randn(0), torch.ones(1))
    assert guide.offset.isfinite().all() and guide.offset.any()


def test_a_small_region_is_pushed_no_harder_than_the_whole():
    def push(region):
        shift = nudge.shift(term_of(weight=1), 0.3, torch.tensor([1e9]), randn(0, 1, 4, 64, 64), region)
        return (shift.square().sum() / (4 * region.sum())).sqrt()

    spot = torch.zeros(1, 1, 64, 64)
    spot[..., 20:29, 20:29] = 1
    assert push(torch.ones_like(spot)) == pytest.approx(0.3, rel=0.05)
    assert push(spot) == pytest.approx(0.3, rel=0.3)


def test_a_stack_is_bounded_and_a_zero_gradient_moves_nothing():
    shift = randn(0)
    assert nudge.local_rms(nudge.combine([shift] * 8)).item() == pytest.approx(nudge.MOST_STACKED * nudge.local_rms(shift).item())
    zero = nudge.shift(term_of(), 0.3, torch.ones(1), torch.zeros(SHAPE), torch.ones(1, 1, 8, 8))
    assert torch.equal(zero.abs(), torch.zeros(SHAPE))


def total_push(ratios, window=(0.2, 1), noise=None):
    """With a constant gradient and a denoiser that ignores the state, the offset is the sum of the kicks."""
    guide = make_guide("figd", noise, ratios, term_of(lambda view: 1e3 + view.image.mean((1, 2, 3)), window))
    euler(lambda x, sigma: guide(lambda x, sigma: Estimate(TARGET), x, sigma), randn(0), guide.schedule.sigmas)
    return -guide.offset.mean().item()


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True)])
@pytest.mark.parametrize("steps", [4, 8, 30, 100])
def test_the_default_rule_pushes_as_its_formula_says_whatever_the_steps_and_the_model(noise, steps):
    levels = [ratio_at(0.2 + 0.05 * update) for update in range(16)] + [0.0]
    expected = sum(0.7 * 0.3 * min(1 + s**2 / 4, 1.5) * (1 - (later / s) ** 2) for s, later in pairwise(levels))
    assert total_push([*torch.logspace(3, -1, steps).tolist(), 0.0], noise=noise) == pytest.approx(expected, rel=1e-3)


def test_each_descent_of_a_schedule_that_rises_again_is_guided():
    down = [14.0, 6.0, 3.0, 1.0, 0.3]
    assert total_push([*down, *down, 0.0]) == pytest.approx(total_push(down) + total_push([*down, 0.0]))
    assert total_push([*down[:0:-1], *down, 0.0]) == pytest.approx(total_push([*down, 0.0]))


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True)])
def test_under_a_soft_noise_mask_it_is_as_if_the_state_itself_had_been_kicked(noise):
    mask, original, denoiser = torch.linspace(0, 1, 8).expand(SHAPE), randn(1), denoiser_for(gaussian, noise)
    guide = make_guide("figd_paper", noise, inpainting=Inpainting(original, mask, lambda sigma: mask))
    sigmas = guide.schedule.sigmas

    def inpainting(model):
        def call(x, sigma):
            return torch.lerp(original, model(torch.lerp(noise.alpha(sigma) * original + sigma * randn(0), x, mask), sigma), mask)

        return call

    x = start = sigmas[0] * randn(0)
    for (sigma, following), (s, later) in zip(pairwise(sigmas), pairwise(RATIOS), strict=True):
        clean = inpainting(lambda x, sigma: denoiser(x, sigma).denoised)(x, torch.tensor([sigma]))
        kick = -2 * math.hypot(1, s) * math.hypot(1, later) * figd_paper.TEMPERATURE * 0.7 * 2 * (clean - TARGET)
        x = torch.lerp(clean, x, following / sigma) + noise.alpha(following) * mask * kick
    ours = guide.finish(euler(inpainting(lambda x, sigma: guide(denoiser, x, sigma)), start, sigmas))
    torch.testing.assert_close(ours, x, atol=1e-3, rtol=1e-3)


def test_lgd_mc_weighs_its_draws_by_their_likelihood_and_gives_an_absent_one_nothing():
    offsets, seen = iter([0.0, math.nan, 1.0, 0.0]), []

    def loss(view):
        seen.append((view.image.detach(), offset := next(offsets)))
        return torch.where(torch.tensor(math.isnan(offset)), torch.nan, distance(view) + offset)

    reading = make_guide("lgd_mc", term=term_of(loss)).method.read_at(randn(0), Step(1.0, 0.5), [0])
    images = torch.cat([seen[0][0], seen[2][0]])
    weights = (-(images - TARGET).square().mean((1, 2, 3)) - torch.tensor([0.0, 1.0])).softmax(0)
    torch.testing.assert_close(
        reading.gradients[0, 0], (weights.view(2, 1, 1, 1) * 2 * (images - TARGET)).sum(0) / TARGET.numel()
    )
    assert not reading.figures.absent.any()
    assert reading.figures.energy.item() == pytest.approx((randn(0) - TARGET).square().mean().item())


def test_detail_drops_the_broad_part_of_a_push():
    broad = [
        nudge.shift(term_of(detail=detail), 1, torch.tensor([1e9]), 1 + randn(0, 1, 1, 64, 64), torch.ones(1))
        for detail in (0, 1)
    ]
    assert broad[1].mean().abs() < 0.05 * broad[0].mean().abs()


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True), Noise(flow=True, scale=8.0)])
def test_time_travel_returns_to_the_forward_process(noise):
    schedule = Schedule([0.8, 0.5, 0.0], noise)
    x = renoise(noise.alpha(0.5) * 2 + 0.5 * noise.scale * randn(0, 100_000), schedule, 0, torch.Generator().manual_seed(1))
    assert (x.mean(), x.std()) == pytest.approx((noise.alpha(0.8) * 2, 0.8 * noise.scale), rel=0.02, abs=0.04 * (noise.scale > 1))


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True), Noise(flow=True, scale=8.0)])
@pytest.mark.parametrize("tau", [0.1, 0.5, 2.0])
def test_fused_samples_follow_the_closed_form_posterior(noise, tau):
    observed, sigmas = 2 + TARGET, [*(noise.sigma(s) for s in torch.logspace(2.5, -2.5, 150).tolist()), 0.0]
    fused = posterior.fusing(observed, observed, torch.full((1, 1, 8, 8), tau), noise)(denoiser_for(gaussian, noise))
    samples = euler(lambda x, sigma: fused(x, sigma).denoised, noise.scale * sigmas[0] * randn(0, 2000, 3, 8, 8), sigmas)
    mean, deviation = gaussian(observed, tau), (VARIANCE * tau**2 / (VARIANCE + tau**2)).sqrt()
    assert (samples.mean(0) - mean).norm() < 0.05 * mean.norm()
    assert (samples.std(0) - deviation).norm() < 0.05 * deviation.norm()


def test_the_printed_formula_ends_at_the_plain_average():
    fused = posterior.as_printed(TARGET, 2, Noise())(denoiser_for(mixture))
    sigmas = torch.logspace(1, -2.5, 60).tolist()
    torch.testing.assert_close(euler(lambda x, sigma: fused(x, sigma).denoised, 10 * randn(0), sigmas), TARGET, atol=1e-2, rtol=0)
