"""The nodes that fuse pictures without a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..fusion.edits import merge_edit
from ..fusion.progress import Progress, pulse, reporting
from ..fusion.sources import MODES, Fused, Settings, Source, fuse
from ..host.page.progress import show_progress
from ..host.page.results import Result, show
from ..host.room import check_room
from .images import from_image, is_placeholder, per_image, to_image, to_mask
from .node import Node, SourcesSocket, number

FUSION = "FIGD/fusion"
AUTO, INHERIT = "auto", "inherit"
SEEN = {
    "exposure": "an exposure bracket",
    "focus": "a focus stack",
    "infrared": "two sensors' views of one scene",
    "medical": "scans of one body",
    "blend": "pictures to lay over each other",
}
TAKE = ("everything", "colour only")
# Peak memory beyond the inputs, in bytes for each pixel of the result. Each further edit of a batch adds its outputs.
FUSING_BYTES, MERGING_BYTES, EDIT_BYTES = 120, 50, 32


def _empty_masks(**masks: Tensor | None) -> list[str]:
    text = "is the empty 64 x 64 mask that Load Image gives when none is painted, so it was not used."
    return [f"'{name}' {text}" for name, mask in masks.items() if is_placeholder(mask)]


def _report(done: list[str], warnings: list[str]) -> str:
    """Shows both on the node, and gives them as one text."""
    show(Result("\n".join(done), tuple(warnings)))
    return "\n".join([*done, *warnings])


def _sources(batches: Sequence[Tensor], mask_batches: Sequence[Tensor], letter: str, weight: float) -> Iterator[Source]:
    """Each picture is read alone, so that a batch is never copied whole."""
    image_name, mask_name = f"image_{letter}", f"mask_{letter}"
    images = [image for batch in batches for image in batch.split(1)]
    masks = [mask for batch in mask_batches for mask in batch.reshape(-1, *batch.shape[-2:])]
    if all(map(is_placeholder, masks)):
        masks = []
    if masks and not images:
        raise ValueError(f"'{mask_name}' has no picture. Connect '{image_name}', or disconnect the mask.")
    if len(masks) not in (0, 1, len(images)):
        raise ValueError(f"'{mask_name}' holds {len(masks)} masks for {len(images)} pictures. Give one mask, or one for each.")
    mask = None
    for index, image in enumerate(images):
        pulse()
        color, alpha = to_image(image, image_name)
        mask = to_mask(masks[index], mask_name) if index < len(masks) else mask
        mask = None if mask is None else per_image(mask, color, mask_name)
        alpha = mask if alpha is None else alpha if mask is None else alpha * mask
        # An opaque picture is a ground for cut-outs, whether or not it was saved with alpha.
        yield Source(color, None if alpha is None or alpha.amin() == 1 else alpha, weight)


def _inherited(own: Settings, earlier: Settings | None) -> Settings:
    """A setting that was left at its default takes the earlier node's."""
    if own.mode == INHERIT:
        own = own._replace(mode=AUTO if earlier else "infrared")
    if earlier is None:
        return own
    return earlier._replace(**{name: value for name, value in own._asdict().items() if value != getattr(Settings(), name)})


class FuseSources(Node):
    """Fuses an exposure bracket, a focus stack or two sensors' pictures into one, or composes cut-outs. Needs no model.

    Give the frames as a batch, as a list from a folder loader, or through a chain of these nodes, in any order. Brackets and
    stacks may be hand-held. In the other modes the sources must line up already. A mask here marks what to use, so invert Load
    Image's MASK for a cut-out. Sources are numbered from 1: first those of `sources`, then `image_a`'s, then `image_b`'s.
    """

    TITLE, GROUP = "Fuse Sources", FUSION
    SEARCH = ("hdr", "exposure bracket", "focus stack", "infrared", "composite")
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image_a", optional=True, tooltip="A source. Each picture of a batch or a list is one."),
            io.Image.Input("image_b", optional=True, tooltip="More sources, with about the same aspect ratio."),
            io.Mask.Input("mask_a", optional=True, tooltip="Where image_a may be used."),
            io.Mask.Input(
                "mask_b",
                optional=True,
                tooltip="Where image_b may be used. What no source covers is a gap, for the model to fill.",
            ),
            io.Combo.Input(
                "mode",
                options=[AUTO, *MODES, INHERIT],
                tooltip="What the sources are. 'auto' sees that, unless 'sources' brings a mode. 'blend' lays masked pictures over "
                "unmasked ones. 'inherit' is for older workflows: without 'sources' it is 'infrared'.",
            ),
            number("balance", 0.5, 0, 1, "0 prefers image_a, and 1 image_b."),
            SourcesSocket.Input(
                "sources",
                optional=True,
                tooltip="An earlier Fuse Sources. Its pictures join these, and its settings hold where these are at their defaults.",
            ),
            io.Boolean.Input(
                "align",
                default=True,
                optional=True,
                tooltip="For 'exposure' and 'focus': undoes camera shake and focus breathing.",
            ),
            io.Boolean.Input(
                "deghost",
                default=True,
                optional=True,
                tooltip="For 'exposure' and 'focus': takes what moved from one frame, and evens out a stack's light.",
            ),
            io.Int.Input(
                "reference",
                default=0,
                min=0,
                max=9999,
                optional=True,
                tooltip="For 'exposure' and 'focus': the number of the source that gives the view and what moved. 0 chooses one.",
            ),
            io.Boolean.Input(
                "crop",
                default=False,
                optional=True,
                tooltip="For 'exposure' and 'focus': cuts off the border that not every frame shows. Otherwise the size is kept.",
            ),
        ], [
            io.Image.Output(tooltip="The finished fusion."),
            io.Image.Output(
                display_name="weights", tooltip="Which source each place comes from, one colour per source. Gaps are black."
            ),
            SourcesSocket.Output(
                display_name="sources", tooltip="For Joint Source Fusion, Fusion Decode or the next Fuse Sources."
            ),
            io.String.Output(display_name="report", tooltip="What was done. The node shows it too."),
        ]

    @classmethod
    def define_schema(cls) -> io.Schema:
        return replace(super().define_schema(), is_input_list=True)

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        """ComfyUI gives every input as a list. A program that calls the node may give a single value."""
        for name, given in inputs.items():
            values = [value for value in (given if isinstance(given, list) else [given]) if value is not None]
            if name.startswith(("image_", "mask_")):
                inputs[name] = values
            elif len(values) > 1:
                raise ValueError(f"{cls.TITLE}: '{name}' got a list of {len(values)} values, but there is one result. Give one.")
            else:
                inputs[name] = values[0] if values else None
        return super().execute(**inputs)

    @classmethod
    @reporting(show_progress)
    def run(
        cls,
        balance: float,
        image_a: Sequence[Tensor] = (),
        image_b: Sequence[Tensor] = (),
        mask_a: Sequence[Tensor] = (),
        mask_b: Sequence[Tensor] = (),
        sources: Fused | None = None,
        **settings: Any,
    ) -> tuple[Any, ...]:
        if not (image_a or image_b or sources):
            raise ValueError("There is no picture. Connect 'image_a', and check that its loader is not bypassed or muted.")
        for batch in (*image_a, *image_b):
            check_room((batch.shape[1], batch.shape[2]), FUSING_BYTES)
        warnings = _empty_masks(mask_a=next(iter(mask_a), None), mask_b=next(iter(mask_b), None))
        if balance != 0.5 and not image_b and sources is None:
            warnings.append("'balance' did nothing: it weighs 'image_a' against 'image_b', which is not connected.")
        given = [*_sources(image_a, mask_a, "a", 2 - 2 * balance), *_sources(image_b, mask_b, "b", 2 * balance)]
        asked = _inherited(Settings(**settings), sources.settings if sources else None)
        fused = fuse([*(sources.sources if sources else ()), *given], asked, Progress())
        seen = f", for {SEEN[fused.mode]}" if asked.mode == AUTO else ""
        done = f"Mode '{fused.mode}'{seen}. Sources: {len(fused.sources)}."
        report = _report([done, *fused.notes], [*warnings, *fused.warnings])
        image = from_image(fused.image)
        # ComfyUI keeps both outputs, so they share one copy of the picture.
        return image, from_image(fused.weights), fused._replace(image=image.movedim(-1, 1)), report


class MergeEdit(Node):
    """Puts only what an edit model changed back into the original, at the original's size. Needs no model.

    Edit models such as Flux Kontext and Qwen Image Edit return the whole picture smaller, shifted a little and off in colour.
    This node aligns the edit, undoes its colour drift, finds what changed, and leaves every other pixel as it was.
    """

    TITLE, GROUP = "Merge Edit", FUSION
    SEARCH = ("kontext", "qwen edit", "paste back", "color drift")
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("original", tooltip="The picture that the edit model was given, at its full size."),
            io.Image.Input("edited", tooltip="What the model made of it, at any size. Each picture of a batch is merged alone."),
            number("sensitivity", 0.5, 0, 1, "Raise it if a faint change is missed, and lower it if too much is taken."),
            io.Mask.Input(
                "mask",
                optional=True,
                tooltip="Where the edit is in the original, if you know. Just that is taken, with a soft edge.",
            ),
            io.Combo.Input("take", options=list(TAKE), tooltip="'colour only' keeps the original's own light and detail."),
        ], [
            io.Image.Output(tooltip="The original with the edit in it."),
            io.Mask.Output(tooltip="What was taken from the edit."),
            io.String.Output(display_name="report", tooltip="What was done. The node shows it too."),
        ]

    @classmethod
    @reporting(show_progress)
    def run(cls, original: Tensor, edited: Tensor, sensitivity: float, take: str, mask: Tensor | None = None) -> tuple[Any, ...]:
        check_room((original.shape[1], original.shape[2]), MERGING_BYTES + EDIT_BYTES * (len(edited) - 1))
        (originals, alpha), edits = to_image(original, "original"), to_image(edited, "edited")[0]
        if len(originals) not in (1, len(edits)):
            raise ValueError(f"'original' holds {len(originals)} pictures for {len(edits)} edits. Give one, or one for each.")
        originals, masks = originals.expand(len(edits), -1, -1, -1), to_mask(mask, "mask")
        if masks is not None:
            masks = per_image(masks, originals, "mask")
            if not masks.any():
                raise ValueError("'mask' is empty. Paint where the edit is, or disconnect it and the edit will be found.")
        merged = []
        for k in range(len(edits)):
            progress = Progress(k / len(edits), (k + 1) / len(edits))
            painted = None if masks is None else masks[k, None]
            merged.append(merge_edit(originals[k, None], edits[k, None], painted, sensitivity, take != TAKE[0], progress))
        warnings = dict.fromkeys(warning for each in merged for warning in each.warnings)
        report = _report([each.note for each in merged], [*_empty_masks(mask=mask), *warnings])
        images = from_image(torch.cat([each.image for each in merged]))
        if alpha is not None:
            images = torch.cat([images, alpha.movedim(1, -1).expand(len(images), -1, -1, -1)], -1)
        return images, torch.cat([each.mask[:, 0] for each in merged]), report
