"""Time, arithmetic and memory, on random weights of the real shapes."""
