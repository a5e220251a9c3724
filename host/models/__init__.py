"""Our networks in ComfyUI's folders and under its model management, and gradients through its own."""
