"""Distances between a picture and what the user asked for. Pure torch; images are (B, 3, H, W) in 0..1."""
