"""Painters: a picture in, a changed picture out. Pure torch, with no knowledge of samplers or of ComfyUI."""
