"""Measures of a picture that never guide."""
