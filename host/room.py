"""Refusing a job on pictures that the computer's memory cannot hold, before it starts."""

import psutil

from ..imaging.resample import Size, scaled


def check_room(size: Size, bytes_per_pixel: float) -> None:
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    if (needed := size[0] * size[1] * bytes_per_pixel) > free:
        height, width = scaled(size, free / bytes_per_pixel)
        raise ValueError(
            f"At {size[1]} x {size[0]} this needs {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB is free. "
            f"Scale the pictures down to {width} x {height}, or close other programs."
        )
