"""ComfyUI's progress bar and its Cancel button."""

import comfy.model_management as management
import comfy.utils


def show_progress(done: int, total: int) -> None:
    """Raises if the user has cancelled."""
    management.throw_exception_if_processing_interrupted()
    comfy.utils.ProgressBar(total).update_absolute(done)
