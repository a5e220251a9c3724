"""The networks and memory of one guided run, under ComfyUI's model management."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import comfy.model_management as management
import torch
from torch import Tensor

from ..energies.term import Term
from ..imaging.tiles import LEAST_SIDE
from ..samplers.objective import Codec
from .decoders import Decoding
from .memory import Reservation, backward_allowance, is_out_of_memory, managed, thaw

Result = TypeVar("Result")

# What a term holds for each pixel of the picture, beside its networks: about four float RGB copies.
BYTES_PER_PIXEL = 48


class Workspace:
    """`needs_gradient` says whether a term will differentiate the decoder, and `extra` is more bytes to reserve."""

    def __init__(
        self, terms: Sequence[Term], decoding: Decoding, model: Any, shape: torch.Size, needs_gradient: bool, extra: int
    ) -> None:
        if needs_gradient:
            decoding.check_gradient()
        self.decoding, self.cells = decoding, shape[-2:].numel()
        self.modules = list(dict.fromkeys([*decoding.tiny, *(module for term in terms for module in term.energy.models)]))
        allowance = backward_allowance(model.load_device)
        self.most_cells = allowance // decoding.bytes_per_cell
        patchers = {managed(module, model.load_device) for module in self.modules}
        size = extra + sum(term.energy.memory + BYTES_PER_PIXEL * self.cells * decoding.scale**2 for term in terms)
        if decoding.tiny or needs_gradient:
            size += min(self.cells * decoding.bytes_per_cell, allowance)
        if needs_gradient and not decoding.tiny:
            patchers.add(decoding.full.vae.patcher)
        self.reservation = Reservation(patchers, size)
        self._sampling_memory = size + model.model.memory_required([2 * shape[0], *shape[1:]])
        self._displaced = False

    def _load(self, patchers: list[Any], memory: int) -> None:
        with torch.inference_mode():
            management.load_models_gpu(patchers, memory_required=memory)
        thaw(self.modules)

    def restore_models(self) -> None:
        """Loads all of the run's models again if the VAE has run. Call it before the diffusion model."""
        if self._displaced:
            self._load(self.reservation.loaded, self._sampling_memory)
            self._displaced = False

    def codec(self) -> Codec:
        """Call it once the run's models are loaded."""
        decoding = self.decoding
        thaw(self.modules)

        def by_vae(call: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            def reloading(tensor: Tensor) -> Tensor:
                # The VAE loads itself, and may push other models out to make room. The diffusion model can stay out until
                # its next step: on a small card it would otherwise travel back and forth with every call.
                result, self._displaced = call(tensor), True
                self._load(self.reservation.get_models(), self.reservation.size)
                return result.to(tensor.device, copy=True)

            return reloading

        def differentiable(latent: Tensor) -> Tensor:
            return decoding.differentiable_decode(latent, self.most_cells)

        def encode(image: Tensor) -> Tensor:
            if decoding.tiny_encode is None:
                return by_vae(decoding.full.encode)(image)
            return decoding.tiny_encode(image, self.most_cells)

        decode = differentiable if decoding.tiny else by_vae(decoding.full.decode)
        return Codec(decode, encode, differentiable, decoding.scale, bool(decoding.tiny))

    def attempt(self, work: Callable[[], Result]) -> Result:
        """`work()`. If that runs out of memory, it is tried again with the decoder in smaller tiles."""
        while True:
            management.throw_exception_if_processing_interrupted()
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or min(self.most_cells, self.cells) <= LEAST_SIDE**2:
                    raise
            # Out here the exception, which held on to the failed pass's tensors, is gone.
            logging.warning("FIGD: out of memory; decoding in smaller tiles.")
            self.most_cells = min(self.most_cells, self.cells) // 2
            management.soft_empty_cache()
