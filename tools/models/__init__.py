"""Stand-ins for diffusion checkpoints."""
