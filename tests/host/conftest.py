import pytest

from booted import only_the_pocket_models_tiny_decoder  # noqa: F401


@pytest.fixture(scope="module")
def short_descents():
    import kit

    with kit.short_descents():
        yield
