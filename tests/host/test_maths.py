"""The rules against closed forms, on priors whose denoiser is known exactly."""

import math
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from comfy.k_diffusion import sampling

from comfyui_figd.energies.energy import Energy
from comfyui_figd.energies.term import Term, Tuning, Window
from comfyui_figd.samplers import nudge, posterior
from comfyui_figd.samplers.guide import Guide, Inpainting
from comfyui_figd.samplers.levels import Estimate, Noise, Schedule, Step, per_row, progress_at, ratio_at
from comfyui_figd.samplers.methods import METHODS, figd_paper, published
from comfyui_figd.samplers.objective import PIXELS, Batch, Objective
from comfyui_figd.samplers.options import Options
from comfyui_figd.samplers.travel import renoise

SHAPE = (1, 3, 8, 8)
RATIOS = [*torch.logspace(1, -1.5, 16).tolist(), 0.0]
TARGET = torch.linspace(-1, 1, 192).view(SHAPE)
VARIANCE = torch.linspace(0.2, 2, 192).view(SHAPE)


def randn(seed, *shape):
    return torch.randn(*(shape or SHAPE), generator=torch.Generator().manual_seed(seed))


def gaussian(y, s):
    """E[x0 | x0 + s * noise = y] for x0 ~ N(0.3, VARIANCE)."""
    return 0.3 + VARIANCE / (VARIANCE + s**2) * (y - 0.3)


def mixture(y, s):
    """The same for cells that are each N(-1, 0.1) or N(1, 0.1)."""
    mean = torch.tanh(y / (0.1 + s**2))
    return mean + 0.1 / (0.1 + s**2) * (y - mean)


def distance(view):
    return (view.image - TARGET).square().mean((1, 2, 3))


def term_of(loss=distance, window=(0, 1), weight=0.7, **tuning):
    return Term(Energy("distance", lambda canvas: loss), Window(*window), Tuning(lands=True, **tuning), weight)


def make_guide(method, noise=None, ratios=RATIOS, term=None, inpainting=None, **options):
    noise = noise or Noise()
    schedule = Schedule([noise.sigma(s) for s in ratios], noise)
    objective = Objective([term or term_of()], PIXELS, Batch(torch.zeros(SHAPE)))
    return Guide(METHODS[method](objective, schedule, Options(**options), 0), schedule, inpainting)


def denoiser_for(prior, noise=None):
    noise = noise or Noise()

    def denoise(x, sigma):
        sigma = per_row(sigma, x)
        return Estimate(prior(x / noise.alpha(sigma), noise.ratio(sigma)))

    return denoise


def euler(call, x, sigmas):
    for sigma, following in pairwise(sigmas):
        x = torch.lerp(call(x, torch.full((len(x),), sigma)), x, following / sigma)
    return x


@pytest.mark.parametrize("prior", [gaussian, mixture])
def test_figd_paper_on_euler_ancestral_is_algorithm_1_step_for_step(prior):
    noises = [randn(step) for step in range(len(RATIOS))]
    alpha_bars = [1 / (1 + s**2) for s in RATIOS]
    rho = 0.7 * figd_paper.TEMPERATURE * TARGET.numel()
    x, expected = randn(99), []
    for noise, (now, before) in zip(noises, pairwise(alpha_bars), strict=False):
        beta = 1 - now / before
        clean = prior(x / now**0.5, ((1 - now) / now) ** 0.5)
        mean = (before**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - before) * x) / (1 - now)
        x = mean + (beta * (1 - before) / (1 - now)) ** 0.5 * noise
        x = x - rho * 2 / now**0.5 * 2 * (clean - TARGET) / TARGET.numel()
        expected.append(x)

    guide, states, draws = make_guide("figd_paper"), [], iter(noises)

    def watched(x, sigma):
        states.append(x / (1 + sigma**2).sqrt())
        return denoiser_for(prior)(x, sigma)

    def model(x, sigma):
        return guide(watched, x, sigma)

    model.inner_model = SimpleNamespace(inner_model=SimpleNamespace(model_sampling=None))
    start = randn(99) / alpha_bars[0] ** 0.5
    last = sampling.sample_euler_ancestral(model, start, torch.tensor(RATIOS), disable=True, noise_sampler=lambda *_: next(draws))
    torch.testing.assert_close(torch.stack([*states[1:], guide.finish(last)]), torch.stack(expected), atol=2e-4, rtol=1e-4)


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


@pytest.mark.parametrize("prior", [gaussian, mixture])
@pytest.mark.parametrize("method", METHODS)
def test_eps_v_and_flow_forms_of_one_model_are_guided_alike(prior, method):
    from comfy import model_sampling

    def run(form, flow):
        noise, form = Noise(flow), form()
        form.sigma_data = 1.0

        def denoise(x, sigma):
            clean = denoiser_for(prior, noise)(x, sigma).denoised
            epsilon = (x - noise.alpha(sigma) * clean) / sigma
            velocity = (epsilon - sigma * clean) / (1 + sigma**2).sqrt()
            output = epsilon - clean if flow else velocity if isinstance(form, model_sampling.V_PREDICTION) else epsilon
            return Estimate(form.calculate_denoised(sigma, output, x))

        guide = make_guide(method, noise)
        sigmas = guide.schedule.sigmas
        return guide.finish(euler(lambda x, sigma: guide(denoise, x, sigma), sigmas[0] * randn(0), sigmas))

    eps, unguided = run(model_sampling.EPS, False), euler(prior, RATIOS[0] * randn(0), RATIOS)
    assert (eps - TARGET).norm() < (unguided - TARGET).norm()
    torch.testing.assert_close(run(model_sampling.V_PREDICTION, False), eps, atol=2e-3, rtol=0)
    torch.testing.assert_close(run(model_sampling.CONST, True), eps, atol=2e-3, rtol=0)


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


@pytest.mark.parametrize("percent", [0.01, 0.3, 0.5, 0.95])
def test_progress_is_stable_diffusions_percent(percent):
    from comfy.model_sampling import ModelSamplingDiscrete

    sigma = ModelSamplingDiscrete().percent_to_sigma(percent)
    assert (ratio_at(percent), progress_at(sigma)) == pytest.approx((sigma, percent), rel=1e-4)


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
    offsets, seen = iter([0.0, math.nan, 1.0]), []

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


def test_momentum_repeats_and_detail_each_do_what_they_say():
    def kicks(**tuning):
        guide = make_guide("figd", ratios=[1.0, 0.0], term=term_of(window=(0.6, 1), reach=1e3, step=0.01, **tuning))
        guide(lambda x, sigma: Estimate(randn(0)), randn(0), torch.ones(1))
        return len(guide.records), guide.offset

    (count, plain), (repeated, in_parts) = kicks(), kicks(repeats=3)
    assert repeated == 3 * count
    assert in_parts.norm().item() == pytest.approx(plain.norm().item(), rel=0.02)
    broad = [
        nudge.shift(term_of(detail=detail), 1, torch.tensor([1e9]), 1 + randn(0, 1, 1, 64, 64), torch.ones(1))
        for detail in (0, 1)
    ]
    assert broad[1].mean().abs() < 0.05 * broad[0].mean().abs()
    signs = iter([1, *[-0.1] * 50])
    turning = term_of(lambda view: 1e3 + next(signs) * view.image.mean((1, 2, 3)), window=(0.9, 1), momentum=0.5)
    guide = make_guide("figd", ratios=[0.3, 0.0], term=turning)
    guide(lambda x, sigma: Estimate(x), randn(0), torch.tensor([0.3]))
    assert (guide.offset < 0).all()


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True), Noise(flow=True, scale=8.0)])
def test_time_travel_returns_to_the_forward_process(noise):
    schedule = Schedule([0.8, 0.5, 0.0], noise)
    x = renoise(noise.alpha(0.5) * 2 + 0.5 * noise.scale * randn(0, 100_000), schedule, 0, torch.Generator().manual_seed(1))
    assert (x.mean(), x.std()) == pytest.approx((noise.alpha(0.8) * 2, 0.8 * noise.scale), rel=0.02, abs=0.04 * (noise.scale > 1))


@pytest.mark.parametrize("noise", [Noise(), Noise(flow=True)])
@pytest.mark.parametrize("tau", [0.1, 0.5, 2.0])
def test_fused_samples_follow_the_closed_form_posterior(noise, tau):
    observed, sigmas = 2 + TARGET, [*(noise.sigma(s) for s in torch.logspace(2.5, -2.5, 150).tolist()), 0.0]
    fused = posterior.fusing(observed, observed, torch.full((1, 1, 8, 8), tau), noise)(denoiser_for(gaussian, noise))
    samples = euler(lambda x, sigma: fused(x, sigma).denoised, sigmas[0] * randn(0, 2000, 3, 8, 8), sigmas)
    mean, deviation = gaussian(observed, tau), (VARIANCE * tau**2 / (VARIANCE + tau**2)).sqrt()
    assert (samples.mean(0) - mean).norm() < 0.05 * mean.norm()
    assert (samples.std(0) - deviation).norm() < 0.05 * deviation.norm()


def test_the_printed_formula_ends_at_the_plain_average():
    fused = posterior.as_printed(TARGET, 2, Noise())(denoiser_for(mixture))
    sigmas = torch.logspace(1, -2.5, 60).tolist()
    torch.testing.assert_close(euler(lambda x, sigma: fused(x, sigma).denoised, 10 * randn(0), sigmas), TARGET, atol=1e-2, rtol=0)
