"""Reference pictures that the project draws itself, and labelled sheets of results."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

SIDE = 512


def strokes() -> Image.Image:
    """Short dabs of paint that swirl."""
    rng, image = random.Random(1), Image.new("RGB", (SIDE, SIDE), "#1d2f6f")
    draw = ImageDraw.Draw(image)
    colors = ["#14213d", "#1d3c8f", "#2a7f9e", "#7cc6c4", "#f4f1de", "#f9c74f", "#f3722c"]
    for _ in range(7000):
        x, y = rng.uniform(0, SIDE), rng.uniform(0, SIDE)
        tone = 2.8 + 1.6 * math.sin(x / 70 + 2 * math.sin(y / 90)) + 1.2 * math.cos(y / 55) + rng.gauss(0, 0.9)
        points = [(x, y)]
        for _ in range(5):
            angle = 1.4 * math.sin(y / 60) + 1.4 * math.cos(x / 80)
            x, y = x + 6 * math.cos(angle), y + 6 * math.sin(angle)
            points.append((x, y))
        draw.line(points, colors[min(max(round(tone), 0), 6)], rng.randint(3, 7), joint="curve")
    return image


def glass() -> Image.Image:
    """Stained glass: bright cells between dark leads."""
    rng = np.random.default_rng(2)
    centres = rng.uniform(0, SIDE, (150, 2)).astype(np.float32)
    pixels = np.moveaxis(np.mgrid[:SIDE, :SIDE], 0, -1).astype(np.float32)
    distances, nearest = torch.cdist(torch.from_numpy(pixels), torch.from_numpy(centres)[None]).topk(2, largest=False)
    colors = np.array([(200, 30, 60), (250, 180, 30), (30, 130, 190), (40, 160, 110), (245, 235, 210), (120, 50, 150)])
    cells = colors[rng.integers(0, 6, 150)][nearest[..., 0]] * (1 - distances[..., :1].numpy() / 130)
    lead = ((distances[..., 1:] - distances[..., :1] - 4) / 2).clamp(0, 1).numpy()
    return Image.fromarray((15 + (cells - 15) * lead).clip(0, 255).astype(np.uint8))


def woodcut() -> Image.Image:
    """Wavy lines of dark ink, of changing width, on cream paper."""
    y, x = np.mgrid[:SIDE, :SIDE]
    lines = np.sin((y + 28 * np.sin(x / 45) + 40 * np.sin((x + y) / 120)) / 2.6)
    ink = np.clip(3 * (lines + 0.8 * np.sin(x / 60) * np.cos(y / 75)), 0, 1)[..., None]
    return Image.fromarray((ink * (50, 30, 25) + (1 - ink) * (240, 222, 185)).astype(np.uint8))


def drawing(petals: int = 8) -> Image.Image:
    """A flower in outline, dark on light."""
    image = Image.new("RGB", (SIDE, SIDE), "white")
    draw = ImageDraw.Draw(image)
    turns = np.linspace(0, 2 * math.pi, 600)
    radius = 105 + 95 * np.abs(np.cos(petals * turns / 2)) ** 0.7
    draw.line(list(zip(256 + radius * np.cos(turns), 240 + radius * np.sin(turns), strict=True)), "black", 5, joint="curve")
    draw.ellipse((196, 180, 316, 300), outline="black", width=5)
    return image


def sample(name: str) -> Image.Image:
    """A public domain or CC0 photograph from scikit-image, such as 'astronaut', 'coffee' or 'chelsea'."""
    from skimage import data

    return Image.fromarray(getattr(data, name)()).convert("RGB")


def as_tensor(image: Image.Image | Path, width: int | None = None, height: int | None = None) -> Tensor:
    """A ComfyUI image (1, H, W, 3). With a `width`, the centre is cut out at that size: a square, unless `height` is given."""
    picture = (Image.open(image) if isinstance(image, Path) else image).convert("RGB")
    if width:
        picture = ImageOps.fit(picture, (width, height or width), Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(picture)).float()[None] / 255


def as_image(tensor: Tensor) -> Image.Image:
    return Image.fromarray((tensor.reshape(-1, *tensor.shape[-3:])[0].cpu().clamp(0, 1) * 255).round().byte().numpy())


def sheet(labels: Sequence[str], rows: Sequence[Sequence[Tensor]], path: Path, side: int = 192, quality: int = 88) -> Path:
    """Rows of ComfyUI images under one row of labels."""
    pitch, top = side + 4, 26
    page = Image.new("RGB", (len(labels) * pitch + 4, top + len(rows) * pitch), "white")
    draw = ImageDraw.Draw(page)
    for column, label in enumerate(labels):
        draw.text((4 + column * pitch + side / 2, 13), label, "black", ImageFont.load_default(max(10, side // 15)), anchor="mm")
    for row, pictures in enumerate(rows):
        for column, picture in enumerate(pictures):
            page.paste(ImageOps.pad(as_image(picture), (side, side), color="white"), (4 + column * pitch, top + row * pitch))
    path.parent.mkdir(parents=True, exist_ok=True)
    page.save(path, quality=quality)
    return path
