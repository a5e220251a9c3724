"""One sampling run of a patched model: its plan, its wrappers and its memory."""
