"""Wall time through the real server, from queueing to the saved picture, on SD 1.5's shapes with random weights."""

import re
import time
from functools import partial
from itertools import count

import torch
from safetensors.torch import save_file

from tools import pictures
from tools.inprocess import boot
from tools.models import seeded
from tools.server import node, prepare, serving

from ..studio import table
from .bench import BASE, GPU, energy_inputs, install_weights, seconds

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
    prepare(BASE)
    boot(BASE)
    install_weights(BASE)
    (BASE / "custom_nodes" / "seeded_text.py").write_text(SEEDED_TEXT)
    parts = {"model.diffusion_model.": seeded.diffusion_model("sd15", small=False).model.model.diffusion_model}
    parts["first_stage_model."] = seeded.vae("sd15").first_stage_model
    weights = {
        prefix + key: value.to("cpu", torch.half) for prefix, part in parts.items() for key, value in part.state_dict().items()
    }
    save_file(weights, BASE / "models" / "checkpoints" / "sd15.safetensors")

    model, _, vae = node("CheckpointLoaderSimple", ckpt_name="sd15.safetensors")[:3]
    text, painting = node("SeededText")[0], pictures.as_tensor(pictures.strokes())
    style = node("FIGD_StyleEnergy", **energy_inputs("Style", painting, lambda name: node("FIGD_LoadNetwork", name=name)[0]))[0]
    seeds, rows = count(), []
    with serving(BASE) as server:

        def picture(width: int, height: int, kind: str = "KSampler", **inputs: object) -> None:
            stock = {"model": model, "positive": text, "negative": text, "sampler_name": "euler_ancestral", "scheduler": "normal"}
            empty = node("EmptyLatentImage", width=width, height=height)[0]
            server.run(
                [node("VAEDecode", samples=node(kind, seed=next(seeds), latent_image=empty, **stock, **inputs)[0], vae=vae)[0]]
            )

        picture(64, 64, steps=1)  # reads the checkpoint
        for size in [(512, 512), (904, 600)] if GPU else [(320, 240)]:
            # The stock graph between them clears the cache, so each guided run also reads its networks from disk.
            stock, guided = (
                seconds(way, time.perf_counter)
                for way in (partial(picture, *size), partial(picture, *size, "FIGD_KSampler", vae=vae, energy=style))
            )
            rows.append(["{} x {}".format(*size), stock, guided, guided / stock])
    table(["Size", "Stock", "Style, first run", "Ratio"], rows)
    print("Importing the pack:", *re.findall(r"(\S+ seconds): .*comfyui_figd", (BASE / "server.log").read_text(errors="replace")))


if __name__ == "__main__":
    main()
