"""Reading a small tensor without draining the GPU's queue."""

import torch
from torch import Tensor


class Readback:
    """Starts the copy at once. `tensor` waits for that alone, not for the work that was queued after it."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.detach().to("cpu", non_blocking=tensor.is_cuda)
        self._copied = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    @property
    def ready(self) -> bool:
        return self._copied is None or self._copied.query()

    def tensor(self) -> Tensor:
        if self._copied is not None:
            self._copied.synchronize()
        return self._copy
