"""Style at its defaults, judged apart from its colours: on both stand-in models and with none, and across sizes and weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tools import pictures

from . import comparison
from .judges import content
from .judges.style import Verdict, judge, recolour, square
from .studio import Studio, main, planes, table
from .subjects import MODELS, Subject, photograph

Way = Callable[[Subject, Callable[..., Any]], Tensor]
"""From a subject, and what makes its Style Energy, to a picture."""


def _sampled(**inputs: Any) -> Way:
    return lambda subject, energy: subject.picture(energy(), **inputs)


def _before_a_refiner(subject: Subject, energy: Callable[..., Any]) -> Tensor:
    """Only the first of two samplers is guided, and it takes 17 of the 20 steps."""
    call, run = subject.studio.call, {"noise_seed" if name == "seed" else name: value for name, value in subject.inputs.items()}
    guided = call("FIGD_ApplyGuidance", model=run["model"], vae=subject.vae, energy=energy())[0]
    noisy = call("KSamplerAdvanced", **run | {"model": guided}, end_at_step=17, return_with_leftover_noise="enable")[0]
    latent = call("KSamplerAdvanced", **run | {"latent_image": noisy}, start_at_step=17, add_noise="disable")[0]
    return subject.studio.fetch(call("VAEDecode", samples=latent, vae=subject.vae)[0])


def _painted(subject: Subject, energy: Callable[..., Any]) -> Tensor:
    return subject.studio.fetch(subject.studio.call("FIGD_PaintImage", image=subject.picture(), energy=energy())[0])


def _energy(studio: Studio, reference: Tensor, **inputs: Any) -> Any:
    """As the templates wire it."""
    detector = None if studio.arguments.no_detector else studio.network("yunet_final.pth")
    return comparison.style_energy(studio, detector=detector, **inputs)(reference)


def _cases(studio: Studio, model: str) -> list[tuple[Subject, Tensor]]:
    references = comparison.references(studio)
    return [(MODELS[model](studio, number), references[number % len(references)]) for number in studio.arguments.pictures]


def _scored(cases: Sequence[tuple[Subject, Tensor]], made: Sequence[Tensor], plain: Sequence[Tensor]) -> Tensor:
    trios = zip(cases, made, plain, strict=True)
    return torch.tensor(
        [judge(planes(ours), planes(twin), planes(style), subject.word) for (subject, style), ours, twin in trios]
    )


def _compare(studio: Studio, name: str, cases: Sequence[tuple[Subject, Tensor]], ways: dict[str, Way]) -> None:
    """Each of `ways` makes a column. The cheapest rival, a recolouring, stands beside them."""
    plain = [subject.picture() for subject, _ in cases]
    columns = {
        "recoloured": [
            recolour(square(planes(x)), square(planes(style))).movedim(1, -1) for x, (_, style) in zip(plain, cases, strict=True)
        ]
    }
    columns |= {label: [way(subject, partial(_energy, studio, style)) for subject, style in cases] for label, way in ways.items()}
    scores = {label: _scored(cases, made, plain) for label, made in columns.items()}
    table(
        [name, *Verdict._fields, "each subject"],
        [[label, *(f"{v:.3f}" for v in s.mean(0)), s[:, 2].numpy().round(2)] for label, s in scores.items()],
    )
    rows = list(zip([style for _, style in cases], plain, *columns.values(), strict=True))
    pictures.sheet(["reference", "unguided", *columns], rows, studio.out / f"style-{name}.jpg", 256)


def photo(studio: Studio) -> None:

    _compare(studio, "photo", _cases(studio, "photo"), {"Style": _sampled(), "Paint Image": _painted})


def pocket(studio: Studio) -> None:
    ways: dict[str, Way] = {
        "Style": _sampled(),
        "finish 0": lambda subject, energy: subject.picture(energy(finish=0.0)),
        "before a refiner": _before_a_refiner,
    }
    _compare(studio, "pocket", _cases(studio, "pocket"), ways)


def real_vae(studio: Studio) -> None:
    """The photo model in Stable Diffusion's VAE. Two of the references are grey, where any colour is a fault."""
    from tools.models.photo_model import stable_diffusions_vae

    vae, references = stable_diffusions_vae(), comparison.references(studio)
    references += [each.mean(-1, keepdim=True).expand_as(each) for each in references[2:]]
    cases = [(photograph(studio, number, vae=vae), reference) for number, reference in enumerate(references)]
    _compare(studio, "real-vae", cases, {"Style": _sampled()})


def weights(studio: Studio) -> None:
    _compare(
        studio, "weights", _cases(studio, "photo"), {f"weight {weight}": _sampled(strength=weight) for weight in (0.5, 1, 3)}
    )


def large(studio: Studio) -> None:
    """Paint Image at 2048 px, saved at full size to be looked at. Run it alone, for its memory."""
    import resource  # Windows has none

    image, energy = pictures.as_tensor(pictures.sample("astronaut"), 2048), _energy(studio, comparison.references(studio)[3])
    before = resource.getrusage(resource.RUSAGE_SELF)
    made = studio.fetch(studio.call("FIGD_PaintImage", image=image, energy=energy)[0])
    after = resource.getrusage(resource.RUSAGE_SELF)
    pictures.as_image(made).save(studio.out / "style-2048.png")
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    table(["CPU seconds", "Peak GiB before", "Peak GiB after"], [[seconds, before.ru_maxrss / 2**20, after.ru_maxrss / 2**20]])


def controlnet(studio: Studio) -> None:
    """Brushwork adds edges of its own, so the row without the ControlNet shows what is matched by chance."""
    edges, prompt = studio.edges(studio.plain(("sunflower",), seed=12)), ("sunflower",)
    energies = [_energy(studio, style) for style in comparison.references(studio)[:2]]
    columns = {
        "ControlNet alone": [studio.plain(prompt, control=edges)] * len(energies),
        "ControlNet and Style": [studio.pictures(prompt, energy, control=edges) for energy in energies],
        "Style alone": [studio.pictures(prompt, energy) for energy in energies],
    }
    found = {label: planes(studio.edges(torch.cat(made)))[:, :1] > 0.5 for label, made in columns.items()}
    table(
        ["Run", "Control edges found within 1 px"],
        [[label, content.matched(planes(edges)[:, :1] > 0.5, lines, 1).mean()] for label, lines in found.items()],
    )
    pictures.sheet(
        ["edges", *columns], [[edges, *row] for row in zip(*columns.values(), strict=True)], studio.out / "controlnet.jpg", 256
    )


if __name__ == "__main__":
    main(
        __doc__,
        {part.__name__: part for part in (photo, pocket, real_vae, weights, large, controlnet)},
        pictures={"type": int, "nargs": "+", "default": range(8), "help": "which of the eight"},
        no_detector={"action": "store_true", "help": "as in a workflow that does not wire one"},
        network=comparison.OPTIONS["network"],
        styles=comparison.OPTIONS["styles"],
    )
