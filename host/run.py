"""One sampling run of a patched model. All its state is made here, and goes when the run ends, however it ends."""

import copy
import itertools
import time
from collections.abc import Callable
from typing import Any

import comfy.model_sampling
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ..energies.view import draw_jitter
from ..samplers import posterior
from ..samplers.guide import EXACT_METHODS, Guide, Rule
from ..samplers.levels import Denoiser, Estimate, Noise, Schedule
from ..samplers.travel import travel
from .gradients import check_exact_gradient, plain_attention, through_denoiser
from .memory import Reservation, managed
from .plan import Options, Plan
from .probe import BatchProbe, modules_of, working_memory
from .report import Reporter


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
    run = _Run(plan, executor.class_obj, noise.shape, reporter)
    try:
        return executor(noise, latent, run.travelling(sampler), *args, **kwargs)
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(f"{run.memory_advice()}\n{error}") from error


class _Run:
    """The samplers package sees 4-D latents; the frame axis of single-frame video models ends here."""

    def __init__(self, plan: Plan, guider: Any, shape: torch.Size, reporter: Reporter) -> None:
        self.plan, self.shape, self.reporter = plan, shape, reporter
        self.flat = (*shape[:2], *shape[-2:])
        self.terms = plan.guidance.terms if plan.guidance else ()
        self.decoding = plan.guidance.decoding if plan.guidance else None
        self.options = (plan.guidance and plan.guidance.options) or Options()
        self.sampling = guider.model_patcher.get_model_object("model_sampling")
        self.noise = Noise(flow=isinstance(self.sampling, comfy.model_sampling.CONST))
        self.guide: Guide | None = None
        self.fuse: Callable[[Denoiser], Denoiser] = lambda denoiser: denoiser
        self.denoise_mask: Tensor | None = None
        self.offset: Tensor | float = 0.0  # of the frame in which the sampler last saw a prediction
        if plan.fusion is not None and plan.fusion.target.shape[-2:] != shape[-2:]:
            sizes = ["{1} x {0}".format(*size[-2:]) for size in (shape, plan.fusion.target.shape)]
            raise ValueError(
                f"Joint Source Fusion: the sampler's latent is {sizes[0]}, not {sizes[1]}. Connect this node's LATENT to it."
            )
        # The guider's options are a copy made for this run.
        wrappers: dict[str, Any] = {WrappersMP.SAMPLER_SAMPLE: self._sample, WrappersMP.PREDICT_NOISE: self._predict}
        if self.decoding is not None:
            wrappers[WrappersMP.PREPARE_SAMPLING] = self._reservation(guider).wrap
        for hook, wrapper in wrappers.items():
            add_wrapper_with_key(hook, "figd", wrapper, guider.model_options, is_model_options=True)

    def _reservation(self, guider: Any) -> Reservation:
        assert self.decoding is not None
        model = guider.model_patcher
        size = working_memory(self.terms, self.decoding, self.shape, model.load_device)
        if self.options.method in EXACT_METHODS:
            check_exact_gradient(model, guider.conds, self.options.method)
            guider.model_options["transformer_options"]["optimized_attention_override"] = plain_attention
            size += int(8 * model.model.memory_required([2 * self.shape[0], *self.shape[1:]]))
        return Reservation({self.decoding.patcher, *map(managed, modules_of(self.terms, self.decoding))}, size)

    def memory_advice(self) -> str:
        mends = ["a smaller picture or batch", "fewer energies"]
        if self.decoding is not None and self.decoding.tiny is None:
            mends.insert(0, "the tiny decoder (FIGD Options)")
        if self.options.method in EXACT_METHODS:
            mends.insert(0, "the method 'figd'")
        return f"Sampling with FIGD ran out of memory. Try {', or '.join(mends)}."

    def travelling(self, sampler: Any) -> Any:
        """`sampler`, with time travel if the options ask for it."""
        if self.options.time_travel == 1 or not self.terms:
            return sampler
        if not hasattr(sampler, "sampler_function"):
            raise ValueError("FIGD Options: this sampler cannot travel in time. Set 'time_travel' to 1, or pick a stock sampler.")

        def run_slices(model: Any, x: Tensor, sigmas: Tensor, extra_args: dict[str, Any], callback: Any, **kwargs: Any) -> Tensor:
            guide, seed = self.guide, extra_args.get("seed") or 0
            assert guide is not None
            turns = itertools.count()

            def run_slice(x: Tensor, first: int, stop: int) -> Tensor:
                guide.next_step = first
                # Samplers seed their noise anew on each call.
                args = {**extra_args, "seed": (seed + 7919 * next(turns)) % 2**64}
                progress = callback and (lambda state: callback({**state, "i": state["i"] + first}))
                return sampler.sampler_function(
                    model, x, sigmas[first : stop + 1].clone(), extra_args=args, callback=progress, **kwargs
                )

            steps = guide.schedule.window(self.options.travel_start, self.options.travel_end)
            if not steps:
                self.reporter.warnings.append("Time travel did nothing: no step lies between travel_start and travel_end.")
            return travel(run_slice, x, guide.schedule, steps, self.options.time_travel, seed)

        traveller = copy.copy(sampler)
        traveller.sampler_function = run_slices
        return traveller

    def _sample(
        self,
        executor: Any,
        guider: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Any,
        noise: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        """The SAMPLER_SAMPLE wrapper. The models are loaded by now."""
        if (fusion := self.plan.fusion) is not None:
            target = guider.inner_model.process_latent_in(fusion.target.to(noise)).reshape(1, *self.flat[1:])
            if fusion.printed_sources:
                self.fuse = posterior.as_printed(target, fusion.printed_sources, self.noise)
            else:
                tau = fusion.tau.to(noise)
                self.fuse = posterior.fusing(target, posterior.observe(target, tau, extra_args.get("seed") or 0), tau, self.noise)
        if self.decoding is None:
            self.reporter.finish()
            return executor(guider, sigmas, extra_args, callback, noise, *args, **kwargs)

        started = time.perf_counter()
        like = noise.reshape(self.flat)
        schedule = Schedule(sigmas.tolist(), self.noise, self.sampling.percent_to_sigma)
        probe = BatchProbe(self.terms, self.decoding, like, shortcut=self.options.method == "figd")
        rule = Rule(self.options.method, self.options.inner_steps, self.options.draws, self._stride(schedule))
        guide = self.guide = Guide(
            self.terms, self.reporter.stopwatch.timed(probe), schedule, rule, like, extra_args.get("seed") or 0, through_denoiser
        )
        self.denoise_mask = args[1] if len(args) > 1 else kwargs.get("denoise_mask")
        self.reporter.begin(guide, time.perf_counter() - started)

        def in_true_frame(step: int, denoised: Tensor, *rest: Any) -> None:
            self.reporter.update()
            if callback is not None:
                callback(step, denoised + self.offset, *rest)

        samples = executor(guider, sigmas, extra_args, in_true_frame, noise, *args, **kwargs)
        if guide.records:
            samples = samples + guide.offset.view(self.shape)
        # Where decoding is dear enough to skip steps, the report makes do with the last estimate.
        finished = schedule.sigmas[-1] == 0 and bool(guide.records) and rule.every == 1
        self.reporter.finish(probe.measure(samples.reshape(self.flat), draw_jitter(1)[0].to(like.device)) if finished else None)
        probe.finish()
        return samples

    def _stride(self, schedule: Schedule) -> int:
        """On a large picture the full VAE costs three steps' time, so unless it was asked for it guides every other step."""
        assert self.decoding is not None
        slow = self.decoding.tiny is None and self.shape[-2:].numel() * self.decoding.scale**2 > 768**2
        return 2 if slow and self.options.decoder == "auto" and self.options.method == "figd" and schedule.steps >= 12 else 1

    def _predict(
        self, executor: Any, x: Tensor, sigma: Tensor, model_options: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Tensor:
        """The PREDICT_NOISE wrapper: guide(fuse(cfg)), with any ControlNet inside."""
        seen: dict[str, Any] = {}

        def watch(cfg: dict[str, Any]) -> Tensor:
            seen.update({key: cfg.get(key) for key in ("uncond", "cond_scale", "cond_denoised", "uncond_denoised")})
            return cfg["denoised"]

        options = {**model_options, "sampler_post_cfg_function": [*model_options.get("sampler_post_cfg_function", ()), watch]}

        def denoiser(x: Tensor, sigma: Tensor) -> Estimate:
            seen["plain"] = executor(x.reshape(self.shape), sigma, options, *args, **kwargs)
            steer = None
            if self.options.method != "figd" and seen.get("uncond") is not None and seen["cond_scale"] != 1:
                steer = (seen["cond_scale"] * (seen["cond_denoised"] - seen["uncond_denoised"])).reshape(self.flat)
            return Estimate(seen["plain"].reshape(self.flat), steer)

        fused, x = self.fuse(denoiser), x.reshape(self.flat)
        if self.guide is None:
            denoised = fused(x, sigma).denoised.reshape(self.shape)
        else:
            if (mask := self.denoise_mask) is not None:
                if reshape := model_options.get("denoise_mask_function"):
                    sigmas = model_options["transformer_options"]["sample_sigmas"]
                    mask = reshape(sigma, mask, extra_options={"model": executor.class_obj, "sigmas": sigmas})
                self.guide.mask = mask.expand(self.shape).reshape(self.flat)
            self.offset = self.guide.offset.view(self.shape)
            denoised = self.guide(fused, x, sigma).reshape(self.shape)
        if isinstance(unconditional := seen.get("uncond_denoised"), Tensor):
            # CFG++ samplers hold on to this very tensor, and it must move with the prediction.
            unconditional.detach().add_(denoised - seen["plain"].detach())
        return denoised
