"""Noise levels, the guidance rules, time travel and the fusion posterior. Pure torch."""
