"""The networks and memory of one guided run, under ComfyUI's model management."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import comfy.model_management as management
import torch
from torch import Tensor

from ...energies.term import Term
from ...imaging.tiles import LEAST_SIDE
from ...samplers.objective import Codec
from ..models.memory import Reservation, backward_allowance, is_out_of_memory, managed
from ..vae.decoders import Decoding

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
        self.decoding, self.cells, self._device = decoding, shape[-2:].numel(), model.load_device
        self._tiles = bool(decoding.tiny) or needs_gradient  # whether any decoder here can work in tiles
        self._holds_model = extra > 0  # a backward pass through the denoiser needs it to stay loaded
        modules = dict.fromkeys([*decoding.tiny, *(module for term in terms for module in term.energy.models)])
        allowance = backward_allowance(model.load_device)
        self.most_cells = allowance // decoding.bytes_per_cell
        patchers = {managed(module, model.load_device) for module in modules}
        size = extra + sum(term.energy.memory + BYTES_PER_PIXEL * self.cells * decoding.scale**2 for term in terms)
        if self._tiles:
            size += min(self.cells * decoding.bytes_per_cell, allowance)
        if needs_gradient and not decoding.tiny:
            patchers.add(decoding.full.vae.patcher)
        self.reservation = Reservation(patchers, size)
        self._sampling_memory = size + model.model.memory_required([2 * shape[0], *shape[1:]])
        self._displaced = False

    def _load(self, patchers: list[Any], memory: int) -> None:
        with torch.inference_mode():
            management.load_models_gpu(patchers, memory_required=memory)

    def _restore_own(self) -> None:
        """Loads our networks again if something has pushed them out."""
        own, loaded = self.reservation.get_models(), management.loaded_models()
        if any(patcher not in loaded or patcher.current_loaded_device() != patcher.load_device for patcher in own):
            self._load(own, self.reservation.size)
            self._displaced = True

    def restore_models(self) -> None:
        """Loads all of the run's models again if the VAE has run. Call it before the diffusion model."""
        if self._displaced:
            self._load(self.reservation.loaded, self._sampling_memory)
            self._displaced = False

    def codec(self) -> Codec:
        """Call it once the run's models are loaded."""
        decoding = self.decoding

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

        by_vae_decode = by_vae(decoding.full.decode)
        return Codec(
            differentiable if decoding.tiny else by_vae_decode,
            encode,
            differentiable,
            decoding.scale,
            by_vae_decode,
        )

    def _unload_idle(self) -> bool:
        """Gives whether there was anything to unload."""
        needed = [*self.reservation.get_models(), *(self.reservation.loaded if self._holds_model else ())]
        kept = [loaded for loaded in management.current_loaded_models if loaded.model in needed]
        with torch.inference_mode():
            unloaded = management.free_memory(1e30, self._device, kept)
        self._displaced |= bool(unloaded)
        return bool(unloaded)

    def attempt(self, work: Callable[[], Result]) -> Result:
        """`work()`. If that runs out of memory, it is tried again: with idle models unloaded, and then in smaller and smaller tiles."""
        may_unload = True
        while True:
            management.throw_exception_if_processing_interrupted()
            self._restore_own()
            try:
                return work()
            except RuntimeError as error:
                can_shrink = self._tiles and min(self.most_cells, self.cells) > LEAST_SIDE**2
                if not is_out_of_memory(error) or not (may_unload or can_shrink):
                    raise
            # Out here the exception, which held on to the failed pass's tensors, is gone.
            if may_unload and self._unload_idle():
                logging.warning("FIGD: out of memory; unloading idle models.")
            elif can_shrink:
                logging.warning("FIGD: out of memory; decoding in smaller tiles.")
                self.most_cells = min(self.most_cells, self.cells) // 2
            may_unload = False
            management.soft_empty_cache()
