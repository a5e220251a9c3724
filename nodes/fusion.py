"""The nodes that fuse pictures without a model."""

from collections.abc import Iterator
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..fusion.edits import merge_edit
from ..fusion.sources import MODES, Fused, Source, fuse
from ..host.results import Result, show
from .images import from_image, is_placeholder, per_image, to_image, to_mask
from .node import Node, SourcesSocket, number

FUSION = "FIGD/fusion"
INHERIT = "inherit"
TAKE = ("everything", "colour only")


def _empty_masks(**masks: Tensor | None) -> list[str]:
    text = "is the empty 64 x 64 mask that Load Image gives when none is painted, so it was not used."
    return [f"'{name}' {text}" for name, mask in masks.items() if is_placeholder(mask)]


def _report(done: list[str], warnings: list[str]) -> str:
    """Shows both on the node, and gives them as one text."""
    show(Result("\n".join(done), tuple(warnings)))
    return "\n".join([*done, *warnings])


def _sources(images: Tensor | None, masks: Tensor | None, letter: str, weight: float) -> Iterator[Source]:
    """Each picture is read alone, so that a batch is never copied whole, and only the limit on all sources applies."""
    image_name, mask_name = f"image_{letter}", f"mask_{letter}"
    masks = None if masks is None or is_placeholder(masks) else masks.reshape(-1, *masks.shape[-2:])
    if images is None:
        if masks is not None:
            raise ValueError(f"'{mask_name}' has no picture. Connect '{image_name}', or disconnect the mask.")
        return
    if masks is not None and len(masks) not in (1, len(images)):
        raise ValueError(f"'{mask_name}' holds {len(masks)} masks for {len(images)} pictures. Give one mask, or one for each.")
    mask = None
    for index, image in enumerate(images.split(1)):
        color, alpha = to_image(image, image_name)
        if masks is not None and index < len(masks) and (mask := to_mask(masks[index], mask_name)) is not None:
            mask = per_image(mask, color, mask_name)
        alpha = mask if alpha is None else alpha if mask is None else alpha * mask
        # An opaque picture is a ground for cut-outs, whether or not it was saved with alpha.
        yield Source(color, None if alpha is None or alpha.amin() == 1 else alpha, weight)


class FuseSources(Node):
    """Fuses an exposure bracket, a focus stack or two sensors' pictures into one, or composes cut-outs. Needs no model.

    Brackets and stacks may be hand-held. In the other modes the sources must line up already. Grey and colour may come in
    either order. A mask here marks what to use, so invert Load Image's MASK for a cut-out. Messages number the sources from 1:
    first those of `sources`, then `image_a`'s pictures, then `image_b`'s.
    """

    TITLE, GROUP = "Fuse Sources", FUSION
    SEARCH = ("hdr", "exposure bracket", "focus stack", "infrared", "composite")
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image_a", tooltip="A source. Each picture of a batch is one."),
            io.Image.Input("image_b", optional=True, tooltip="More sources, with about the same aspect ratio."),
            io.Mask.Input("mask_a", optional=True, tooltip="Where image_a may be used."),
            io.Mask.Input(
                "mask_b",
                optional=True,
                tooltip="Where image_b may be used. What no source covers is a gap, for the model to fill.",
            ),
            io.Combo.Input(
                "mode",
                options=[INHERIT, *MODES],
                tooltip="What the sources are. 'blend' lays masked pictures over unmasked ones. "
                "'inherit' keeps the mode of 'sources', and is 'infrared' if that is not connected.",
            ),
            number("balance", 0.5, 0, 1, "0 prefers image_a, and 1 image_b."),
            SourcesSocket.Input(
                "sources", optional=True, tooltip="An earlier Fuse Sources, whose pictures are fused with these."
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
    def run(
        cls,
        image_a: Tensor,
        mode: str,
        balance: float,
        image_b: Tensor | None = None,
        mask_a: Tensor | None = None,
        mask_b: Tensor | None = None,
        sources: Fused | None = None,
        align: bool = True,
        deghost: bool = True,
    ) -> tuple[Any, ...]:
        warnings = _empty_masks(mask_a=mask_a, mask_b=mask_b)
        if balance != 0.5 and image_b is None and sources is None:
            warnings.append("'balance' did nothing: it weighs 'image_a' against 'image_b', which is not connected.")
        if mode == INHERIT:
            mode = sources.mode if sources else "infrared"
        given = [*_sources(image_a, mask_a, "a", 2 - 2 * balance), *_sources(image_b, mask_b, "b", 2 * balance)]
        fused = fuse([*(sources.sources if sources else ()), *given], mode, align, deghost)
        report = _report([f"Mode '{mode}'. Sources: {len(fused.sources)}.", *fused.notes], warnings)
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
            io.Mask.Input("mask", optional=True, tooltip="Where the edit is in the original, if you know. Just that is taken."),
            io.Combo.Input("take", options=list(TAKE), tooltip="'colour only' keeps the original's own light and detail."),
        ], [
            io.Image.Output(tooltip="The original with the edit in it."),
            io.Mask.Output(tooltip="What was taken from the edit."),
            io.String.Output(display_name="report", tooltip="What was done. The node shows it too."),
        ]

    @classmethod
    def run(cls, original: Tensor, edited: Tensor, sensitivity: float, take: str, mask: Tensor | None = None) -> tuple[Any, ...]:
        (originals, alpha), edits = to_image(original, "original"), to_image(edited, "edited")[0]
        if len(originals) not in (1, len(edits)):
            raise ValueError(f"'original' holds {len(originals)} pictures for {len(edits)} edits. Give one, or one for each.")
        originals, masks = originals.expand(len(edits), -1, -1, -1), to_mask(mask, "mask")
        if masks is not None:
            masks = per_image(masks, originals, "mask")
            if not masks.any():
                raise ValueError("'mask' is empty. Paint where the edit is, or disconnect it and the edit will be found.")
        merged = [
            merge_edit(
                originals[k, None], edits[k, None], None if masks is None else masks[k, None], sensitivity, take != TAKE[0]
            )
            for k in range(len(edits))
        ]
        report = _report([each.note for each in merged], _empty_masks(mask=mask))
        images = from_image(torch.cat([each.image for each in merged]))
        if alpha is not None:
            images = torch.cat([images, alpha.movedim(1, -1).expand(len(images), -1, -1, -1)], -1)
        return images, torch.cat([each.mask[:, 0] for each in merged]), report
