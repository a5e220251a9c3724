"""Fuse Sources, Merge Edit and Joint Source Fusion."""
