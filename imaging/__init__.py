"""Picture arithmetic, with no knowledge of energies. Pure torch; images are (B, C, H, W) in 0..1."""
