"""The rules against closed forms, through ComfyUI's own sampler and noise conventions."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from comfy import model_sampling
from comfy.k_diffusion import sampling

from comfyui_figd.samplers.levels import Estimate, Noise, progress_at, ratio_at
from comfyui_figd.samplers.methods import METHODS, figd_paper
from priors import RATIOS, TARGET, denoiser_for, euler, gaussian, make_guide, mixture, randn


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
@pytest.mark.parametrize("method", METHODS)
def test_eps_v_and_flow_forms_of_one_model_are_guided_alike(prior, method):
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


@pytest.mark.parametrize("percent", [0.01, 0.3, 0.5, 0.95])
def test_progress_is_stable_diffusions_percent(percent):
    sigma = model_sampling.ModelSamplingDiscrete().percent_to_sigma(percent)
    assert (ratio_at(percent), progress_at(sigma)) == pytest.approx((sigma, percent), rel=1e-4)
