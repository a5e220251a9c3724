"""The pictures that Style and Palette are judged on: photographs through the photo model, and the pocket model's own."""

from typing import Any, NamedTuple

from torch import Tensor

from tools import pictures
from tools.layout import DATA

from .judges.style import subject_probability
from .studio import Studio

# What each shows, in the judge's words. Three of each eight are faces.
PHOTOGRAPHS = [
    ("cat", "chelsea"),
    ("woman", "female_90"),
    ("cup of coffee", "coffee"),
    ("man", "male_91"),
    ("woman", "female_92"),
    ("cup of coffee", "coffee"),
    ("cat", "chelsea"),
    ("rocket", "rocket"),
]
PROMPTS = ["sunflower", "woman", "daisy", "man", "woman", "sunflower", "tulip", "rose"]
# A picture counts only if the judge finds its subject this probable without guidance.
LEAST_SUBJECT = 0.8


class Subject(NamedTuple):
    word: str
    inputs: dict[str, Any]  # for the KSampler
    vae: Any
    studio: Studio

    def latent(self, energy: Any = None, **inputs: Any) -> Any:
        if energy is None:
            return self.studio.call("KSampler", **self.inputs | inputs)[0]
        return self.studio.call("FIGD_KSampler", vae=self.vae, energy=energy, **self.inputs | inputs)[0]

    def picture(self, energy: Any = None, **inputs: Any) -> Tensor:
        return self.studio.fetch(self.studio.call("VAEDecode", samples=self.latent(energy, **inputs), vae=self.vae)[0])


def photograph(studio: Studio, number: int, vae: Any = None) -> Subject:
    """The photo model at 4 steps, by default with a VAE that has no backward pass."""
    word, name = PHOTOGRAPHS[number]
    source = DATA / "faces" / f"{name}.jpg" if "male" in name else pictures.sample(name)
    return drawing(studio, pictures.as_tensor(source, studio.size), word, number, vae)


def drawing(studio: Studio, image: Tensor, word: str, seed: int, vae: Any = None) -> Subject:
    """The photo model, set to draw `image`."""
    model, vae, latent, text = studio.call("PhotoModel", image=image, differentiable=False, vae=vae)
    inputs = {"model": model, "positive": text, "negative": text, "latent_image": latent, "cfg": 1.0, "steps": 4}
    return Subject(word, inputs | {"sampler_name": "euler", "scheduler": "simple", "seed": seed}, vae, studio)


def generated(studio: Studio, number: int) -> Subject:
    """The checkpoint at 20 steps, with the first seed from 10 * `number` on whose picture shows the subject."""
    word = PROMPTS[number]
    texts = {"positive": studio.text((f"{word} portrait" if word.endswith("man") else word,)), "negative": studio.text(("",))}
    latent = studio.call("EmptyLatentImage", width=studio.size, height=studio.size)[0]
    inputs = {
        "model": studio.model,
        "latent_image": latent,
        "cfg": studio.arguments.cfg,
        "sampler_name": "euler_ancestral",
        "scheduler": "normal",
    }
    for seed in range(10 * number, 10 * number + 10):
        subject = Subject(word, inputs | texts | {"seed": seed}, studio.vae, studio)
        if subject_probability(studio.saved(subject.picture, word, seed).movedim(-1, 1), word) >= LEAST_SUBJECT:
            break
    return subject


MODELS = {"photo": photograph, "pocket": generated}
