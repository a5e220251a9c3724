"""Tiny autoencoders, and which one belongs to which model."""
