"""Several aligned pictures to one target, and how far each place of it can be trusted. Pure torch."""
