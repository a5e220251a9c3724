"""The nodes that fuse several pictures into one."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..fusion.sources import MODES, Fused, Source, fuse
from ..host import fusing
from .images import from_image, per_image, to_image, to_mask
from .node import Node, SourcesSocket, number

FUSION = "FIGD/fusion"


def _sources(image: Tensor | None, mask: Tensor | None, letter: str, weight: float) -> list[Source]:
    mask = to_mask(mask, f"mask_{letter}")
    if image is None:
        if mask is not None:
            raise ValueError(f"'mask_{letter}' has no picture. Connect 'image_{letter}', or disconnect the mask.")
        return []
    color, alpha = to_image(image, f"image_{letter}")
    if mask is not None:
        alpha = per_image(mask, color, f"mask_{letter}") * (1 if alpha is None else alpha)
    return [Source(color[i, None], None if alpha is None else alpha[i, None], weight) for i in range(len(color))]


class FuseSources(Node):
    """Fuses aligned pictures of one scene, or composes masked ones. Needs no model.

    For clean, aligned sources this node's picture is the result. The sources must line up already. Grey and colour may
    come in either order. A mask here marks what to use, so invert Load Image's MASK for a cut-out.
    """

    TITLE, GROUP = "Fuse Sources", FUSION

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Image.Input("image_a", tooltip="A source. Each picture of a batch is one."),
            io.Image.Input("image_b", optional=True, tooltip="More sources, with the same aspect ratio."),
            io.Mask.Input("mask_a", optional=True, tooltip="Where image_a may be used."),
            io.Mask.Input(
                "mask_b",
                optional=True,
                tooltip="Where image_b may be used. What no source covers is a gap, for the model to fill.",
            ),
            io.Combo.Input(
                "mode", options=list(MODES), tooltip="What the sources are. 'blend' mixes them by masks and balance alone."
            ),
            number("balance", 0.5, 0, 1, "0 prefers image_a, and 1 image_b."),
            SourcesSocket.Input(
                "sources", optional=True, tooltip="An earlier Fuse Sources. All sources are fused in this node's mode."
            ),
        ], [
            io.Image.Output(tooltip="The finished fusion."),
            io.Image.Output(
                display_name="weights", tooltip="Which source each place comes from, one colour per source. Gaps are black."
            ),
            SourcesSocket.Output(
                display_name="sources", tooltip="For Joint Source Fusion, Fusion Decode or the next Fuse Sources."
            ),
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
    ) -> tuple[Any, ...]:
        new = _sources(image_a, mask_a, "a", 2 - 2 * balance) + _sources(image_b, mask_b, "b", 2 * balance)
        fused = fuse([*(sources.sources if sources else ()), *new], mode)
        return from_image(fused.image), from_image(fused.weights), fused


class JointSourceFusion(Node):
    """Makes a model sample pictures that agree with fused sources, healing their seams and gaps.

    Connect both outputs to a sampler, and its result to Fusion Decode. Below a fidelity of about 0.5, prompts and energies
    reshape the picture. A model can invent detail, so never use the result for diagnosis or as evidence.
    """

    TITLE, GROUP = "Joint Source Fusion", FUSION

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Model.Input("model", tooltip="Any image diffusion model."),
            io.Vae.Input("vae", tooltip="The model's VAE."),
            SourcesSocket.Input("sources", tooltip="From Fuse Sources."),
            number(
                "fidelity",
                0.9,
                0,
                1,
                "1 keeps the sources exactly, and fills only gaps. Toward 0 the picture is only inspired by them.",
            ),
            number(
                "megapixels",
                0.0,
                0,
                16,
                "The most to sample at. 0 is the model's own size. Fusion Decode restores the full size.",
            ),
            io.Combo.Input(
                "method",
                options=list(fusing.METHODS),
                tooltip="'as printed' is the paper's formula, which gives the plain average.",
            ),
        ], [
            io.Model.Output(tooltip="For any sampler, at denoise 1."),
            io.Latent.Output(tooltip="The latent for that sampler."),
        ]

    @classmethod
    def run(cls, **inputs: Any) -> tuple[Any, ...]:
        model, latent = fusing.prepare(**inputs)
        return model, {"samples": latent}


class FusionDecode(Node):
    """Decodes at the sources' size, and puts back their detail wherever the sampler kept to them.

    Use it in place of VAE Decode after Joint Source Fusion. Where the sampler changed the picture, you get the model's
    version, enlarged to the sources' size.
    """

    TITLE, GROUP = "Fusion Decode", FUSION

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Latent.Input("samples", tooltip="The sampler's output."),
            io.Vae.Input("vae", tooltip="The model's VAE."),
            SourcesSocket.Input("sources", tooltip="The same sources that Joint Source Fusion got."),
        ], [io.Image.Output(tooltip="The picture, at the sources' size.")]

    @classmethod
    def run(cls, samples: dict[str, Any], vae: Any, sources: Fused) -> tuple[Any, ...]:
        return (from_image(fusing.decode(samples["samples"], vae, sources)),)
