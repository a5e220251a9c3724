"""The nodes that guide a sampler."""

from typing import Any

from comfy_api.latest import io

from ..host import decoders, patching, report
from ..samplers import options
from ..samplers.methods import METHODS
from .node import EnergySocket, Node, OptionsSocket, number
from .terms import Chain, to_terms


def _guidance_inputs() -> list[Any]:
    return [
        io.Vae.Input("vae", tooltip="The model's VAE. Guidance looks through it when no tiny decoder is installed."),
        EnergySocket.Input("energy", optional=True, tooltip="What to steer toward: the last of a chain of energy nodes."),
        number("strength", 1.0, 0, 10, "Scales every energy. 1 is a good start; 0 gives exactly the stock result."),
        OptionsSocket.Input("options", optional=True, tooltip="From FIGD Options: another method or decoder."),
    ]


def _stock_input(name: str, kind: Any, settings: dict[str, Any]) -> Any:
    if not isinstance(kind, str):
        return io.Combo.Input(name, options=list(kind), tooltip=settings["tooltip"])
    known = ("default", "min", "max", "step", "round", "control_after_generate", "tooltip")
    socket = {"INT": io.Int, "FLOAT": io.Float}.get(kind) or io.Custom(kind)
    return socket.Input(name, **{key: settings[key] for key in known if key in settings})


class KSampler(Node):
    """The stock KSampler, steered toward one or more energies.

    Use it as you would the KSampler, and connect the VAE and an energy. Leave `strength` at 1 at first: 0.5 is subtle,
    and 2 lets the energy win over the prompt. The chart shows each energy against its first value, with its window as a
    bar. A line that stays flat needs more weight or a wider window. Warnings appear under the chart.
    """

    TITLE = "FIGD KSampler"
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        # Named, so that a widget that the stock node gains cannot shift saved values.
        names = ("model", "seed", "steps", "cfg", "sampler_name", "scheduler", "positive", "negative", "latent_image", "denoise")
        stock = patching.stock_sampler_inputs()
        return [*(_stock_input(name, *stock[name]) for name in names), *_guidance_inputs()], [
            io.Latent.Output(tooltip="The denoised latent."),
            io.String.Output(display_name="report", tooltip="What guidance did, and anything that it skipped."),
        ]

    @classmethod
    def run(cls, model: Any, vae: Any, strength: float, energy: Chain = (), options: Any = None, **stock: Any) -> tuple[Any, ...]:
        reports: list[str] = []
        latent = patching.sample(patching.with_guidance(model, vae, to_terms(energy), strength, options, reports.append), **stock)
        return latent, reports[-1] if reports else report.without_steps()


class ApplyGuidance(Node):
    """Makes a model follow energies in any sampler, detailer or upscaler.

    With the stock KSampler it gives exactly what FIGD KSampler gives. Several in a row add their energies. Masks are
    stretched over whatever the sampler makes, so leave them off for samplers that work on tiles or crops.
    """

    TITLE = "Apply FIGD Guidance"

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [io.Model.Input("model", tooltip="Any image diffusion model."), *_guidance_inputs()], [
            io.Model.Output(tooltip="The guided model. The sampler that runs it shows the chart, and the log has the report.")
        ]

    @classmethod
    def run(cls, model: Any, vae: Any, strength: float, energy: Chain = (), options: Any = None) -> tuple[Any, ...]:
        return (patching.with_guidance(model, vae, to_terms(energy), strength, options),)


class Options(Node):
    """Settings that most graphs do not need: the method, the decoder, and slower ways to guide harder.

    If the report says that it used the connected VAE, pick the decoder entry that downloads the tiny one: it is several
    times faster and needs a tenth of the memory. `freedom` and `lgd_mc` differentiate the diffusion model, and are here
    for comparison. Leave time travel off for distilled models.
    """

    TITLE = "FIGD Options"

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        default = options.Options()
        return [
            io.Combo.Input(
                "method",
                options=list(METHODS),
                tooltip="'figd' is the fastest. The others are the paper's rule and its baselines, as published.",
            ),
            io.Combo.Input(
                "decoder",
                options=list(decoders.CHOICES),
                tooltip="What guidance looks through. 'auto' takes the tiny decoder in models/vae_approx if it is there, else the VAE.",
            ),
            io.Int.Input(
                "inner_steps",
                default=default.inner_steps,
                min=1,
                max=16,
                tooltip="With 'figd': splits each push into this many, measuring anew for each.",
            ),
            io.Int.Input(
                "time_travel",
                default=default.time_travel,
                min=1,
                max=10,
                tooltip="Takes each step of the travel window this many times. 1 is off.",
            ),
            number("travel_start", default.travel_start, 0, 1, "Where in the noise schedule time travel starts."),
            number("travel_end", default.travel_end, 0, 1, "Where it stops."),
            io.Int.Input(
                "draws", default=default.draws, min=1, max=16, tooltip="With 'lgd_mc': the Monte Carlo draws in each step."
            ),
        ], [OptionsSocket.Output(display_name="options", tooltip="For FIGD KSampler or Apply FIGD Guidance.")]

    @classmethod
    def run(cls, **settings: Any) -> tuple[Any, ...]:
        chosen = options.Options(**settings)
        if chosen.time_travel > 1 and chosen.travel_start >= chosen.travel_end:
            raise ValueError("The travel window is empty. Set travel_start below travel_end.")
        if chosen.inner_steps > 1 and chosen.method != "figd":
            raise ValueError(f"'{chosen.method}' has no inner steps. Set 'inner_steps' to 1, or pick 'figd'.")
        return (chosen,)
