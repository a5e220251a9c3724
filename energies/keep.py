"""Keep Colours: the broad colour and light of a picture stay where they are, and the sampler adds only detail."""

from functools import partial

from torch import Tensor

from ..imaging.color import luma
from ..imaging.filters import blur, weighted_mean
from ..imaging.reference import Reference
from ..imaging.resample import resize, scaled
from ..paint.keep import KEPT, keep
from ..paint.painter import Monitor, Painter
from .colors import COLOR_TUNING
from .energy import Canvas, Energy, Loss
from .term import Repaint, Term, Window

KEEP_WINDOW = Window(start=0.4, end=1.0)
# With the two repaints the model draws its detail in the right places, and the finish has little left to mend.
PLACES = (0.0, 0.5, 1.0)
MEASURED_PIXELS = 64 * 64


def _shapes(image: Tensor) -> Tensor:
    """The middle band of luma at unit contrast, which no change of colour or exposure alters."""
    small = luma(resize(image, scaled((image.shape[2], image.shape[3]), MEASURED_PIXELS)))
    band = blur(small, 1.0) - blur(small, 4.0)
    return band / (band.std((2, 3), correction=0, keepdim=True) + 1e-3)


def keep_colors(reference: Reference | None, kept: str, scale: float) -> Term:
    """Keeps the colours of `reference`, or of the picture that the sampler starts from, in areas `scale` of the side across."""

    def original(canvas: Canvas) -> Reference:
        if reference is not None:
            return canvas.fit(reference, canvas.size)
        if canvas.start is None:
            raise ValueError(
                "Keep Colours Energy has no picture to keep: the latent is empty, or is an unguided sampler's unfinished one. "
                "Give the sampler an encoded picture, or connect one to this energy's 'image'."
            )
        return canvas.start()

    def bind(canvas: Canvas) -> Loss:
        image, counted = original(canvas)
        grid = scaled(canvas.size, MEASURED_PIXELS)
        target, weights = resize(image, grid), resize(counted * canvas.mask, grid)
        sigma = scale / 2 * (grid[0] * grid[1]) ** 0.5
        return lambda view: weighted_mean(blur(KEPT[kept](resize(view.image, grid) - target), sigma).square(), weights)

    def bind_layout(canvas: Canvas) -> Loss:
        shapes = _shapes(original(canvas).image)
        return lambda view: (_shapes(view.image) - shapes).square().mean((1, 2, 3))

    def painter(canvas: Canvas, unpainted: Tensor, monitor: Monitor) -> Painter:
        return partial(keep, original=original(canvas), kept=kept, scale=scale)

    energy = Energy("keep colours", bind, layouts=0 if reference is None else len(reference.image), bind_layout=bind_layout)
    repaints = tuple(Repaint(place, painter) for place in PLACES)
    return Term(energy, KEEP_WINDOW, COLOR_TUNING._replace(rank=1, preserves=True), repaints=repaints, painter=painter)
