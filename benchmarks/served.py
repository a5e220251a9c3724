"""Time through the real server, from queueing to the saved picture: Style Energy beside the stock KSampler, on seeded SD 1.5."""

import re
import statistics
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import torch
from safetensors.torch import save_file

from tools import pictures, seeded
from tools.inprocess import boot
from tools.server import node, prepare, serving

from .speed import GPU, install_weights, seconds
from .studio import table

# The pocket model has the only text encoder at hand, and it is too narrow for SD 1.5.
SEEDED_TEXT = """
import torch

class SeededText:
    FUNCTION, RETURN_TYPES, CATEGORY = "make", ("CONDITIONING",), ""
    INPUT_TYPES = classmethod(lambda cls: {"required": {}})

    def make(self):
        return ([[torch.randn(1, 77, 768, generator=torch.Generator().manual_seed(0)), {}]],)

NODE_CLASS_MAPPINGS = {"SeededText": SeededText}
"""


def main() -> None:
    base = Path(tempfile.gettempdir()) / "figd-seeded"
    prepare(base)
    boot(base)
    install_weights(base)
    (base / "custom_nodes" / "seeded_text.py").write_text(SEEDED_TEXT)
    parts = {"model.diffusion_model.": seeded.diffusion_model("sd15", small=False).model.model.diffusion_model}
    parts["first_stage_model."] = seeded.vae("sd15").first_stage_model
    weights = {
        prefix + key: value.to("cpu", torch.half) for prefix, part in parts.items() for key, value in part.state_dict().items()
    }
    save_file(weights, base / "models" / "checkpoints" / "sd15.safetensors")

    model, _, vae = node("CheckpointLoaderSimple", ckpt_name="sd15.safetensors")[:3]
    network, text = node("FIGD_LoadNetwork", name="vgg16.safetensors")[0], node("SeededText")[0]
    energy = node("FIGD_StyleEnergy", network=network, image=pictures.as_tensor(pictures.strokes()))[0]
    seeds, rows = count(), []
    with serving(base) as server:

        def picture(kind: str, width: int, height: int, **inputs: object) -> None:
            stock = {"model": model, "positive": text, "negative": text, "sampler_name": "euler_ancestral", "scheduler": "normal"}
            latent = node(
                kind, seed=next(seeds), latent_image=node("EmptyLatentImage", width=width, height=height)[0], **stock, **inputs
            )
            server.run([node("VAEDecode", samples=latent[0], vae=vae)[0]])

        for size in [(512, 512), (904, 600)] if GPU else [(64, 64)]:
            ways = partial(picture, "KSampler", *size), partial(picture, "FIGD_KSampler", *size, vae=vae, energy=energy)
            first, *later = [[seconds(way) for way in ways] for _ in range(4 if GPU else 2)]
            stock, guided = map(statistics.median, zip(*later, strict=True))
            rows.append(["{} x {}".format(*size), *first, stock, guided, guided / stock])
    table(["Size", "Stock, first", "Style, first", "Stock", "Style", "Ratio"], rows)
    print("Importing the pack:", *re.findall(r"(\S+ seconds): .*comfyui_figd", (base / "server.log").read_text(errors="replace")))


if __name__ == "__main__":
    main()
