"""The face detector, for nodes that use it whenever it is installed."""

from functools import lru_cache
from typing import Any

from ...networks.downloads import NETWORKS
from . import library


@lru_cache(1)
def _loaded(name: str, version: tuple[int, ...]) -> Any:
    return library.load(name).part("faces", "detector")


def installed_detector() -> Any:
    """YuNet, if its weights are in the model folders under a name that says so. Nothing is downloaded."""
    files = (name for name in library.names() if name not in NETWORKS)
    name = next((name for name in files if "yunet" in name.lower() and name.endswith(".pth")), None)
    return name and _loaded(name, tuple(library.fingerprint(name)))
