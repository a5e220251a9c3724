"""The face detector and identity networks."""
