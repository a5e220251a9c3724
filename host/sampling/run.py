"""One sampling run of a patched model: guide(fuse(cfg)), with any ControlNet inside.

All its state is made here, and goes when the run ends, however it ends. The samplers package sees 4-D latents; the frame axis
of single-frame video models ends here.
"""

from collections.abc import Callable
from typing import Any

import comfy.model_sampling
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ...samplers.levels import Denoiser, Estimate, Noise
from ..page.report import Reporter
from .guiding import Guiding, Start
from .plan import Plan
from .redrawing import hand_on


def sample_with_plan(plan: Plan, executor: Any, noise: Tensor, latent: Tensor, sampler: Any, *args: Any, **kwargs: Any) -> Tensor:
    """The OUTER_SAMPLE wrapper."""
    reporter = Reporter(plan)
    if plan.fusion is None and not (plan.guidance and plan.guidance.terms):
        reporter.finish()
        return executor(noise, latent, sampler, *args, **kwargs)
    if len(kwargs.get("latent_shapes") or ()) > 1 or noise.ndim not in (4, 5) or noise.shape[2:-2].numel() > 1:
        raise ValueError(
            "FIGD works on still pictures, and this latent holds video or sound. Use an image latent, or a length of 1."
        )
    sigmas = args[0] if args else kwargs["sigmas"]
    guiding = _Run(plan, executor.class_obj, noise.shape, reporter).guiding
    if guiding is None:
        return executor(noise, latent, sampler, *args, **kwargs)
    guiding.begin(noise, latent, sigmas, executor.class_obj.model_patcher.get_model_object("model_sampling"))
    with guiding.advising_on_memory():
        result = executor(noise, latent, guiding.travelling(sampler), *args, **kwargs)
    if sigmas[-1] > 0:
        hand_on(result, guiding.history)
    return result


def _noise_of(sampling: Any, shape: torch.Size) -> Noise:
    """The scale is measured, as some models' noise grows with the picture."""
    ones = torch.ones(1, *shape[1:])
    scale = 2 * float(sampling.noise_scaling(torch.tensor(0.5), ones, torch.zeros_like(ones)).mean())
    # A model that starts from a picture adds no noise at all.
    return Noise(isinstance(sampling, comfy.model_sampling.CONST), scale or 1.0)


def _flat(latent: Tensor) -> Tensor:
    return latent.reshape(*latent.shape[:2], *latent.shape[-2:])


class _Run:
    def __init__(self, plan: Plan, guider: Any, shape: torch.Size, reporter: Reporter) -> None:
        self.plan, self.shape, self.reporter = plan, shape, reporter
        self.noise = _noise_of(guider.model_patcher.get_model_object("model_sampling"), shape)
        self.fuse: Callable[[Denoiser], Denoiser] = lambda denoiser: denoiser
        if plan.fusion is not None and plan.fusion.target.shape[-2:] != shape[-2:]:
            sizes = ["{1} x {0}".format(*size[-2:]) for size in (shape, plan.fusion.target.shape)]
            raise ValueError(
                f"Joint Source Fusion: the sampler's latent is {sizes[0]}, not {sizes[1]}. Connect this node's LATENT to it."
            )
        self.guiding = Guiding(plan.guidance, guider, shape, reporter) if plan.guidance and plan.guidance.terms else None
        # The guider's options are a copy made for this run.
        for hook, wrapper in ((WrappersMP.SAMPLER_SAMPLE, self._sample), (WrappersMP.PREDICT_NOISE, self._predict)):
            add_wrapper_with_key(hook, "figd", wrapper, guider.model_options, is_model_options=True)

    def _sample(
        self,
        executor: Any,
        guider: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Any,
        noise: Tensor,
        latent: Tensor,
        mask: Tensor | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        """The SAMPLER_SAMPLE wrapper. The models are loaded by now."""
        seed = extra_args.get("seed") or 0
        if (fusion := self.plan.fusion) is not None:
            self.fuse = fusion.conditioner(_flat(guider.inner_model.process_latent_in(fusion.target.to(noise))), self.noise, seed)

        def sample(callback: Any) -> Tensor:
            return executor(guider, sigmas, extra_args, callback, noise, latent, mask, *args, **kwargs)

        if self.guiding is None:
            self.reporter.finish()
            return sample(callback)

        def mask_at(sigma: Tensor) -> Tensor:
            reshape = extra_args["model_options"].get("denoise_mask_function")
            now = reshape(sigma, mask, extra_options={"model": guider, "sigmas": sigmas}) if reshape else mask
            return _flat(now.expand(self.shape))  # type: ignore[union-attr]

        start = Start(
            sigmas.tolist(), self.noise, seed, _flat(noise), _flat(latent), None if mask is None else _flat(mask), mask_at
        )
        return self.guiding.sample(start, sample, callback)

    def _predict(
        self, executor: Any, x: Tensor, sigma: Tensor, model_options: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Tensor:
        """The PREDICT_NOISE wrapper."""
        seen: dict[str, Any] = {}

        def watch(cfg: dict[str, Any]) -> Tensor:
            seen.update({key: cfg.get(key) for key in ("uncond", "cond_scale", "cond_denoised", "uncond_denoised")})
            return cfg["denoised"]

        options = {**model_options, "sampler_post_cfg_function": [*model_options.get("sampler_post_cfg_function", ()), watch]}

        def plain(x: Tensor, sigma: Tensor) -> Estimate:
            seen["plain"] = _flat(executor(x.reshape(self.shape), sigma, options, *args, **kwargs))
            if seen.get("uncond") is None or seen["cond_scale"] == 1:
                return Estimate(seen["plain"])
            return Estimate(seen["plain"], _flat(seen["cond_scale"] * (seen["cond_denoised"] - seen["uncond_denoised"])))

        def fused(x: Tensor, sigma: Tensor) -> Estimate:
            seen["fused"] = self.fuse(plain)(x, sigma)
            return seen["fused"]

        guide = self.guiding.ready_guide() if self.guiding else None
        offset = guide.offset if guide else 0.0
        denoised = guide(fused, _flat(x), sigma) if guide else fused(_flat(x), sigma).denoised
        if isinstance(unconditional := seen.get("uncond_denoised"), Tensor):
            # CFG++ samplers hold on to this very tensor, and it must move with the prediction.
            unconditional.detach().add_((seen["fused"].denoised - offset - seen["plain"]).detach().reshape(self.shape))
        return denoised.reshape(self.shape)
