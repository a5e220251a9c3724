"""The only package that touches ComfyUI's internals: gradients, decoders, patching, memory, graphs and events."""
