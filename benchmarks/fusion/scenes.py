"""Simulated shoots and edits of a photograph, whose right result is known. Pictures are ComfyUI's (N, H, W, 3), in 8 bits."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from skimage.color import deltaE_ciede2000, rgb2lab
from torch import Tensor

from tools import pictures

Shape = tuple[int, int]
Pose = tuple[float, float, float, float]
"""A shift down and right in pixels, a turn in degrees, and a zoom."""

STILL: Pose = (0, 0, 0, 1)
SHAKEN: tuple[Pose, ...] = ((3.3, -5.6, 0.6, 1.004), STILL, (-4.4, 2.7, -0.45, 0.997))
SURROUND = 24  # pixels of the scene beyond the frame, for a moved camera to see


def scene(name: str, shape: Shape) -> np.ndarray:
    size = shape[1] + 2 * SURROUND, shape[0] + 2 * SURROUND
    return np.asarray(ImageOps.fit(pictures.sample(name), size, Image.Resampling.LANCZOS)) / 255


def view(whole: np.ndarray, pose: Pose = STILL) -> np.ndarray:
    """What a camera at `pose` sees of a scene."""
    down, right, turn, zoom = pose
    cos, sin = np.cos(np.radians(turn)) / zoom, np.sin(np.radians(turn)) / zoom
    matrix, centre = np.array([[cos, -sin], [sin, cos]]), (np.array(whole.shape[:2]) - 1) / 2
    offset = centre - matrix @ centre + (down, right)
    moved = [ndimage.affine_transform(plane, matrix, offset, mode="reflect") for plane in np.moveaxis(whole, 2, 0)]
    return np.dstack(moved)[SURROUND:-SURROUND, SURROUND:-SURROUND]


def saved(*frames: np.ndarray, noise: float = 0.0) -> Tensor:
    stack = np.stack(frames)
    return torch.from_numpy(
        np.rint(255 * (stack + np.random.default_rng(0).normal(0, noise, stack.shape)).clip(0, 1)) / 255
    ).float()


def disc(shape: Sequence[int], down: float, right: float, radius: float) -> np.ndarray:
    """(H, W, 1) with an antialiased edge. The centre is in parts of each side, and the radius of the height."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    return (radius * shape[0] - np.hypot(y - down * shape[0], x - right * shape[1]) + 0.5).clip(0, 1)[..., None]


def with_thing(whole: np.ndarray, right: float) -> np.ndarray:
    """`whole` with a round piece of another photograph, which moves with `right`."""
    thing = np.roll(scene("immunohistochemistry", view(whole).shape[:2]), round(right * whole.shape[1]), 1) * (0.5, 0.7, 0.9)
    return whole + disc(whole.shape, 0.55, right, 0.12) * (thing - whole)


def under_thing(whole: np.ndarray, right: float) -> np.ndarray:
    """(H, W): true where the still camera sees that piece."""
    return view(disc(whole.shape, 0.55, right, 0.12))[..., 0] > 0.5


def bracket(wholes: Sequence[np.ndarray], poses: Sequence[Pose] = (STILL,) * 3) -> Tensor:
    """Three frames, 2 stops apart, of scenes whose light rises by 3 stops from left to right."""
    light = 2 ** np.linspace(-2, 1, wholes[0].shape[1])[:, None]
    shots = zip(wholes, poses, (-2, 0, 2), strict=True)
    return saved(*(view((whole**2.2 * light * 2.0**stops) ** (1 / 2.2), pose) for whole, pose, stops in shots), noise=0.003)


def stack(wholes: Sequence[np.ndarray], breathing: float = 0.005) -> Tensor:
    """A frame of each scene, focused from the top to the bottom. Each sees `breathing` more than the one before."""
    depth, sigmas = np.linspace(0, 1, len(wholes[0]))[:, None, None], np.arange(0, 5.5, 0.5)
    frames = []
    for index, whole in enumerate(wholes):
        defocus = 5 * abs(depth - index / (len(wholes) - 1))
        blurred = np.zeros_like(whole)
        for sigma in sigmas:
            blurred += (1 - abs(defocus - sigma) / 0.5).clip(0) * ndimage.gaussian_filter(whole, sigma, axes=(0, 1))
        frames.append(view(blurred, (60 * breathing * index, -40 * breathing * index, 0, 1 / (1 + breathing * index))))
    return saved(*frames, noise=0.003)


def as_edited(whole: np.ndarray, shape: Shape) -> Tensor:
    """A scene as an edit model returns it: at its own size, moved, and off in colour."""
    drifted = view(whole, (2.4, -3.1, 0, 1.012)).clip(0, 1) ** 0.95 * (1.03, 0.99, 0.94) + 0.01
    small = pictures.as_image(saved(drifted)).resize(shape[::-1], Image.Resampling.LANCZOS)
    return saved(np.asarray(small) / 255, noise=0.004)


def psnr(image: Tensor, truth: Tensor) -> float:
    return float(-10 * (image - truth).square().mean().log10())


def color_error(image: Tensor, truth: Tensor) -> np.ndarray:
    """CIEDE2000 at each pixel, (H, W)."""
    return deltaE_ciede2000(rgb2lab(image[0].numpy()), rgb2lab(truth[0].numpy()))
