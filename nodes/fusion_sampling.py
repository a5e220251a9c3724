"""The nodes that let a model repaint fused sources."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..fusion.sources import Fused
from ..host.page.results import Result, show
from ..host.sampling import fusing
from .fusion import FUSION
from .images import from_image, per_image, to_mask
from .node import Node, SourcesSocket, number

SEAM = 12.5  # percent: eight latent cells at 512 px, which gives a model room to join two pictures


class JointSourceFusion(Node):
    """Lets a model repaint the seams and gaps of a picture from Fuse Sources.

    Connect both outputs to a sampler, and its result to Fusion Decode. Below a fidelity of about 0.5, prompts and energies
    reshape the picture. A model can invent detail, so never use the result for diagnosis or as evidence.
    """

    TITLE, GROUP = "Joint Source Fusion", FUSION
    SEARCH = ("composite", "heal seams", "harmonize")
    HAS_PANEL = True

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
                "The largest size at which the model paints. 0 is the model's own size. Fusion Decode restores the full size.",
            ),
            io.Combo.Input(
                "method",
                options=list(fusing.METHODS),
                tooltip="Leave it at 'posterior'. 'as printed' only averages the sources, and is here for comparison.",
            ),
            io.Float.Input(
                "seam",
                default=SEAM,
                min=0,
                max=50,
                step=0.5,
                optional=True,
                tooltip="The width of the band along a mask's edge that may be repainted, in percent of the picture's side.",
            ),
            io.Mask.Input("protect", optional=True, tooltip="What must stay exactly as it is, such as a product or a face."),
        ], [
            io.Model.Output(tooltip="For any sampler, at denoise 1."),
            io.Latent.Output(tooltip="The latent for that sampler."),
        ]

    @classmethod
    def run(cls, sources: Fused, seam: float = SEAM, protect: Tensor | None = None, **inputs: Any) -> tuple[Any, ...]:
        mask = to_mask(protect, "protect")
        share = 0.0 if mask is None else float(mask.mean())
        warnings = ("'protect' is empty, so nothing is protected.",) if protect is not None and not share else ()
        mask = None if mask is None else per_image(mask, sources.image, "protect")
        prepared = fusing.prepare(sources=sources, seam=seam / 100, protect=mask, **inputs)
        show(Result("Ready for a sampler." + (f" {share:.1%} of the picture is protected." if share else ""), warnings))
        return prepared


class FusionDecode(Node):
    """Decodes at the sources' size, and puts back their detail wherever the sampler kept to them.

    Use it in place of VAE Decode after Joint Source Fusion. Where the sampler changed the picture, you get the model's
    version, enlarged to the sources' size.
    """

    TITLE, GROUP = "Fusion Decode", FUSION
    SEARCH = ("vae decode", "restore detail")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [
            io.Latent.Input("samples", tooltip="The sampler's output."),
            io.Vae.Input("vae", tooltip="The model's VAE."),
            SourcesSocket.Input("sources", tooltip="The same sources that Joint Source Fusion got."),
        ], [io.Image.Output(tooltip="The picture, at the sources' size.")]

    @classmethod
    def run(cls, samples: dict[str, Any], vae: Any, sources: Fused) -> tuple[Any, ...]:
        return (from_image(fusing.decode(samples, vae, sources)),)
