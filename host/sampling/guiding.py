"""The guidance in one run: its memory, its Guide, and the sampler's callback."""

import copy
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import comfy.sample
import torch
from comfy.extra_samplers import uni_pc
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ...energies.term import Window
from ...samplers.guide import Guide, Inpainting
from ...samplers.history import History
from ...samplers.levels import Noise, Schedule
from ...samplers.methods import METHODS
from ...samplers.objective import Batch, Objective, Runtime
from ...samplers.options import Options
from ...samplers.travel import travel
from ..models.gradients import check_exact_gradient, plain_attention, through_denoiser
from ..models.memory import is_out_of_memory
from ..page.progress import show_progress
from ..page.report import Reporter
from .plan import Guidance
from .redrawing import denoise_of, history_of
from .workspace import Workspace

# The denoiser's backward pass holds about this many times what its forward pass does.
BACKWARD_MEMORY = 8
# These plan their whole run at the start, and do nothing when they are given a single step.
CANNOT_TRAVEL = (uni_pc.sample_unipc, uni_pc.sample_unipc_bh2)


class Start(NamedTuple):
    """What the sampler starts with. The latents are (B, C, h, w)."""

    sigmas: list[float]
    convention: Noise
    seed: int
    noise: Tensor
    latent: Tensor
    mask: Tensor | None
    mask_at: Callable[[Tensor], Tensor]


def _batch_indices(start: Start, count: int) -> Sequence[int]:
    """Each picture's `batch_index`, if it is below `count`. ComfyUI passes that on only as the noise which it selects."""
    rows = range(len(start.noise))
    if count < 2 or not start.noise.any():
        return rows
    with torch.random.fork_rng(devices=[]):
        drawn = comfy.sample.prepare_noise(start.noise[:1].expand(count, -1, -1, -1), start.seed, list(range(count)))
    found = [[index for index in range(count) if torch.equal(drawn[index], noise)] for noise in start.noise.cpu()]
    return [indices[0] for indices in found] if all(found) else rows


class Guiding:
    def __init__(self, guidance: Guidance, guider: Any, shape: torch.Size, reporter: Reporter) -> None:
        assert guidance.decoding is not None
        self.terms, self.options, self.shape, self.reporter = guidance.terms, guidance.options or Options(), shape, reporter
        self.method = METHODS[self.options.method]
        self.guide: Guide | None = None
        self.history, self._resumed = History(), False
        model, extra = guider.model_patcher, 0
        if self.method.differentiates_model:
            check_exact_gradient(model, guider.conds, self.options.method)
            guider.model_options["transformer_options"]["optimized_attention_override"] = plain_attention
            extra = int(BACKWARD_MEMORY * model.model.memory_required([2 * shape[0], *shape[1:]]))
        needs_gradient = any(map(self.method.needs_gradient, self.terms))
        self.workspace = Workspace(self.terms, guidance.decoding, model, shape, needs_gradient, extra)
        reserve = self.workspace.reservation.wrap
        add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, "figd", reserve, guider.model_options, is_model_options=True)

    def begin(self, noise: Tensor, latent: Tensor, sigmas: Tensor, model_sampling: Any) -> None:
        """Takes the sampler's inputs before ComfyUI has moved or scaled them."""
        # Zero noise and falling sigmas mean a resumed run.
        self._resumed = not noise.any() and bool(sigmas[0] == sigmas.max())
        if self._resumed:
            self.history = history_of(latent)
        elif latent.any():
            self.history = History(denoise=denoise_of(sigmas, model_sampling))

    def ready_guide(self) -> Guide | None:
        """The guide, with all that its next step needs on the device."""
        self.workspace.restore_models()
        return self.guide

    @contextmanager
    def advising_on_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            mends = ["the method 'figd'"] if self.method.differentiates_model else []
            mends += [] if self.workspace.decoding.tiny else ["the tiny decoder (FIGD Options)"]
            advice = ", or ".join([*mends, "a smaller picture or batch", "fewer energies"])
            raise torch.OutOfMemoryError(f"Sampling with FIGD ran out of memory. Try {advice}.\n{error}") from error

    def travelling(self, sampler: Any) -> Any:
        """`sampler`, with time travel if the options ask for it."""
        if self.options.time_travel == 1:
            return sampler
        if getattr(sampler, "sampler_function", None) in (None, *CANNOT_TRAVEL):
            raise ValueError(
                "FIGD Options: this sampler cannot travel in time. Set 'time_travel' to 1, or pick another, such as euler."
            )

        def run_slices(model: Any, x: Tensor, sigmas: Tensor, extra_args: dict[str, Any], callback: Any, **kwargs: Any) -> Tensor:
            guide, seed = self.guide, extra_args.get("seed") or 0
            assert guide is not None
            # Samplers seed their noise anew on each call, so each slice needs a seed that no neighbouring picture has.
            seeds = itertools.count(seed, 7919)

            def run_slice(x: Tensor, steps: range) -> Tensor:
                guide.rewind(steps)
                args = {**extra_args, "seed": next(seeds) % 2**64}
                progress = callback and (lambda state: callback({**state, "i": state["i"] + steps.start}))
                own = sigmas[steps.start : steps.stop + 1].clone()
                return sampler.sampler_function(model, x, own, extra_args=args, callback=progress, **kwargs)

            steps = guide.schedule.inside(Window(self.options.travel_start, self.options.travel_end))
            if not steps:
                self.reporter.warnings.append("Time travel did nothing: no step lies between travel_start and travel_end.")
            return travel(run_slice, x, guide.schedule, steps, self.options.time_travel, seed)

        traveller = copy.copy(sampler)
        traveller.sampler_function = run_slices
        return traveller

    def _batch(self, start: Start) -> Batch:
        counts = [(t.name, "masks", len(t.mask)) for t in self.terms if t.mask is not None and not t.helper]
        counts += [(t.name, "references", t.energy.layouts) for t in self.terms]
        indices, pictures = _batch_indices(start, max(count for _, _, count in counts)), len(start.noise)
        for name, what, count in counts:
            if count > 1 and count != pictures and list(indices) == list(range(pictures)):
                used = ", ".join(str(index % count + 1) for index in indices)
                self.reporter.warnings.append(f"{name} has {count} {what} for a batch of {pictures}, which got number {used}.")
        mask = None if start.mask is None else start.mask[:, :1]
        if not self._resumed:
            self.history = History(start.latent, self.history.denoise)
        return Batch(start.latent, mask, indices, self.history)

    def sample(self, start: Start, sample: Callable[[Any], Tensor], callback: Any) -> Tensor:
        """Runs `sample(callback)` under guidance."""
        # It refers to the guider and so to the model, which must not be held past the run: see Reservation.loaded.
        start = start._replace(mask_at=weakref.proxy(start.mask_at))
        schedule = Schedule(start.sigmas, start.convention, self._resumed)
        stopwatch, workspace = self.reporter.stopwatch, self.workspace

        def attempt(work: Callable[[], Any]) -> Any:
            with stopwatch.running(start.noise.device):
                return workspace.attempt(work)

        with stopwatch.running(start.noise.device):
            runtime = Runtime(attempt, show_progress, through_denoiser)
            objective = Objective(self.terms, workspace.codec(), self._batch(start), runtime)
            method = self.method(objective, schedule, self.options, start.seed)
        guide = self.guide = Guide(
            method, schedule, None if start.mask is None else Inpainting(start.latent, start.mask, start.mask_at)
        )
        self.reporter.begin(guide, objective)

        def in_true_frame(step: int, denoised: Tensor, *rest: Any) -> None:
            self.reporter.update()
            if callback is not None:
                callback(step, (denoised.reshape(start.noise.shape) + guide.offset).view(self.shape), *rest)

        result = guide.finish(sample(in_true_frame).reshape(start.noise.shape))
        samples = result.view(self.shape)
        if callback is not None and schedule.finishes and guide.records:
            # The last preview is also SamplerCustom's `denoised_output`.
            callback(schedule.steps - 1, samples, samples, schedule.steps)
        self.reporter.finish(result if schedule.finishes else None)
        return samples
