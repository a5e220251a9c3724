"""Image and text encoders, from the formats that they are published in."""
