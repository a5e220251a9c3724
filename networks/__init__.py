"""Pretrained networks behind small interfaces. Pure torch; images are (N, 3, H, W) in 0..1."""
