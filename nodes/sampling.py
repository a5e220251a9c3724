"""The nodes that guide a sampler."""

from typing import Any

from comfy_api.latest import io

from ..host.page import report
from ..host.sampling import patching
from ..host.vae import decoders
from ..samplers import options
from ..samplers.methods import METHODS
from .node import EnergySocket, Node, OptionsSocket, number
from .terms import Chain, EnergyUser, to_terms


def _guidance_inputs() -> list[Any]:
    return [
        io.Vae.Input("vae", tooltip="The model's VAE, as on VAE Decode. Guidance needs it to see the unfinished picture."),
        EnergySocket.Input(
            "energy",
            optional=True,
            lazy=True,
            tooltip="The goal, such as Style Energy or Palette Energy. For several, chain them and connect the last.",
        ),
        number("strength", 1.0, 0, 10, "How strongly all the energies act. 1 is a good start; 0 gives exactly the stock result."),
        OptionsSocket.Input("options", optional=True, tooltip="From FIGD Options, for a faster decoder or another method."),
    ]


def _stock_input(name: str, kind: Any, settings: dict[str, Any]) -> Any:
    if not isinstance(kind, str):
        return io.Combo.Input(name, options=list(kind), tooltip=settings["tooltip"])
    known = ("default", "min", "max", "step", "round", "control_after_generate", "tooltip")
    socket = {"INT": io.Int, "FLOAT": io.Float}.get(kind) or io.Custom(kind)
    return socket.Input(name, **{key: settings[key] for key in known if key in settings})


class KSampler(EnergyUser):
    """The stock KSampler, guided toward a style, a palette, a face, a sketch or a text.

    Use it as you would the KSampler, and connect the VAE and an energy. Leave `strength` at 1 at first: 0.5 is subtle,
    and 2 lets the energy win over the prompt.

    After a run, the panel shows how far the decoded result is from each energy's goal. A shorter bar is closer. The other bar is the
    unfinished picture in the step where that energy began: for the unguided result, set `strength` to 0 and use Measure Energy.
    If the two bars are alike, raise that energy's `weight`. Warnings and advice on speed appear there too. Click the panel
    to scroll it, or make the node taller to see each energy's course over the steps.
    """

    TITLE = "FIGD KSampler"
    SEARCH = ("guided", "guided sampler", "guidance", "steer", "style transfer sampler")
    HAS_PANEL = True

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        # Named, so that a widget that the stock node gains cannot shift saved values.
        names = ("model", "seed", "steps", "cfg", "sampler_name", "scheduler", "positive", "negative", "latent_image", "denoise")
        stock = patching.stock_sampler_inputs()
        return [*(_stock_input(name, *stock[name]) for name in names), *_guidance_inputs()], [
            io.Latent.Output(tooltip="The denoised latent."),
            io.String.Output(display_name="report", tooltip="What guidance did, as text. The node's panel shows it too."),
        ]

    @classmethod
    def run(cls, model: Any, vae: Any, strength: float, energy: Chain = (), options: Any = None, **stock: Any) -> tuple[Any, ...]:
        reports: list[str] = []
        latent = patching.sample(patching.with_guidance(model, vae, to_terms(energy), strength, options, reports.append), **stock)
        return latent, reports[-1] if reports else report.without_steps()


class ApplyGuidance(EnergyUser):
    """Makes a model follow energies in any sampler, detailer or upscaler.

    With the stock KSampler it gives exactly what FIGD KSampler gives, and its panel shows what happened in the sampler that
    used the model. Several in a row add their energies. Masks are stretched over whatever the sampler makes, so leave them
    off for samplers that work on tiles or crops.
    """

    TITLE = "Apply FIGD Guidance"
    SEARCH = ("guided", "guided model", "guidance", "model patch", "steer")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        return [io.Model.Input("model", tooltip="Any image diffusion model."), *_guidance_inputs()], [
            io.Model.Output(tooltip="The guided model, for any sampler.")
        ]

    @classmethod
    def run(cls, model: Any, vae: Any, strength: float, energy: Chain = (), options: Any = None) -> tuple[Any, ...]:
        return (patching.with_guidance(model, vae, to_terms(energy), strength, options),)


def _check_travel(times: int, start: float, end: float) -> None:
    if times > 1 and start >= end:
        raise ValueError("The travel window is empty. Set 'travel_start' below 'travel_end'.")


def _check_method(method: str, inner_steps: int) -> None:
    if method not in METHODS:
        raise ValueError(f"'method' is '{method}'; it must be one of {', '.join(METHODS)}.")
    if inner_steps > 1 and method != "figd":
        raise ValueError(f"'{method}' has no inner steps. Set 'inner_steps' to 1, or 'method' to 'figd'.")


class Options(Node):
    """Settings that most graphs do not need: a faster decoder, other methods, and slower ways to guide harder.

    To judge the unfinished picture, guidance must first decode it. If the sampler's panel says that the connected VAE did
    that, pick the `decoder` entry that downloads a tiny one: it is several times faster and needs a tenth of the memory.
    The other methods come from research papers and are here for comparison; `freedom` and `lgd_mc` are slow and need much
    memory. Leave `time_travel` at 1 for models that take only a few steps, such as Turbo or Lightning ones.
    """

    TITLE = "FIGD Options"
    SEARCH = ("guidance settings", "tiny decoder", "time travel")

    @classmethod
    def sockets(cls) -> tuple[list[Any], list[Any]]:
        default = options.Options()
        return [
            io.Combo.Input(
                "method",
                options=list(METHODS),
                tooltip="Leave it at 'figd', the fastest. The others are methods from research papers, for comparison.",
            ),
            io.Combo.Input(
                "decoder",
                options=list(decoders.CHOICES),
                tooltip="What decodes the unfinished picture: a 'tiny' decoder is fast, and 'full' is the VAE. 'auto' takes "
                "the tiny one if it is in models/vae_approx. The 'download' entry fetches it: 5 to 31 MB, under the MIT licence.",
            ),
            io.Int.Input(
                "inner_steps",
                default=default.inner_steps,
                min=1,
                max=16,
                tooltip="With 'figd': 2 or more reach the goal in smaller, more careful moves, and take that many times as long.",
            ),
            io.Int.Input(
                "time_travel",
                default=default.time_travel,
                min=1,
                max=10,
                tooltip="Repeats the steps from travel_start to travel_end this many times, so that the layout can adapt. 1 is off.",
            ),
            number(
                "travel_start",
                default.travel_start,
                0,
                1,
                "When the repeats start, from 0 (pure noise) to 1 (the finished picture).",
            ),
            number("travel_end", default.travel_end, 0, 1, "When the repeats stop."),
            io.Int.Input(
                "draws",
                default=default.draws,
                min=1,
                max=16,
                tooltip="With 'lgd_mc': how many noisy copies of the picture it judges in each step.",
            ),
        ], [OptionsSocket.Output(display_name="options", tooltip="For FIGD KSampler or Apply FIGD Guidance.")]

    @classmethod
    def validate_inputs(
        cls,
        method: str | None = None,
        inner_steps: int | None = None,
        time_travel: int | None = None,
        travel_start: float | None = None,
        travel_end: float | None = None,
        decoder: str | None = None,
    ) -> bool | str:
        travel = cls.problem(_check_travel, time_travel=time_travel, travel_start=travel_start, travel_end=travel_end)
        unknown = cls.problem(decoders.named, decoder=decoder)
        return travel or unknown or cls.problem(_check_method, method=method, inner_steps=inner_steps) or True

    @classmethod
    def run(cls, decoder: str, **settings: Any) -> tuple[Any, ...]:
        chosen = options.Options(decoder=decoders.named(decoder), **settings)
        _check_travel(chosen.time_travel, chosen.travel_start, chosen.travel_end)
        _check_method(chosen.method, chosen.inner_steps)
        return (chosen,)
