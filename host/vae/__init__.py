"""Between latents and pictures: the connected VAE, and what stands in for it."""
