from booted import only_the_pocket_models_tiny_decoder  # noqa: F401
