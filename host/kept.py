"""The bound energies and CUDA graphs of the last run, kept for the next one.

They go when ComfyUI offloads a network that they use, drops an energy from its cache, or runs other energies.
"""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

_slot: dict[Hashable, Any] = {}


def release(*_: object) -> None:
    _slot.clear()


def key(owners: Sequence[Any], *details: Hashable) -> Hashable:
    return tuple(weakref.ref(owner, release) for owner in owners), details


def take(wanted: Hashable) -> Any:
    """What was kept under `wanted`, or None. Nothing stays kept, so a run that fails leaves nothing behind."""
    found = _slot.get(wanted)
    release()
    return found


def keep(under: Hashable, value: Any) -> None:
    _slot[under] = value
