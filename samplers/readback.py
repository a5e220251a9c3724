"""Reading small tensors without draining the GPU's queue."""

import torch
from torch import Tensor


class Readback:
    """Starts the copies at once. `tensors` waits for those alone, not for the work that was queued after them."""

    def __init__(self, *tensors: Tensor) -> None:
        first = tensors[0]
        self._copies = [tensor.detach().to("cpu", non_blocking=first.is_cuda) for tensor in tensors]
        self._copied = torch.cuda.current_stream(first.device).record_event() if first.is_cuda else None

    @property
    def ready(self) -> bool:
        return self._copied is None or self._copied.query()

    def tensors(self) -> list[Tensor]:
        if self._copied is not None:
            self._copied.synchronize()
        return self._copies
