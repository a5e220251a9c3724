"""What the tests share: the pocket model, small seeded networks, and pictures."""

import copy
import json
import re
from functools import cache
from pathlib import Path
from unittest.mock import patch

import folder_paths
import open_clip
import pytest
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from comfyui_figd.energies import style as styles
from comfyui_figd.networks.downloads import NETWORKS
from comfyui_figd.networks.files import load_network
from comfyui_figd.networks.lineart import drawer
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA, ROOT
from tools.models import seeded
from tools.workflows import examples

BASE = Path(folder_paths.base_path)
MODELS = BASE / "models" / "figd"
CPU = torch.device("cpu")
TOWER = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 1,
    "image_size": 64,
    "patch_size": 8,
}
OPEN_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 64, "layers": 4, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 1, "layers": 1},
}

needs_faces = pytest.mark.skipif(not (DATA / "faces").exists(), reason="needs the face weights and portraits under FIGD_DATA")


needs_photo_model = pytest.mark.skipif(not (DATA / "taef2").exists(), reason="needs TAEF2's weights under FIGD_DATA")


def photo_model(image, differentiable=False, **more):
    """The sampler's inputs for the photo model. By default its VAE has no backward pass."""
    model, vae, latent, prompt = call("PhotoModel", image=image, differentiable=differentiable, **more)
    inputs = {"model": model, "vae": vae, "latent_image": latent, "positive": prompt, "negative": prompt}
    return inputs | {"cfg": 1.0, "steps": 4, "scheduler": "simple"}


def on_cpu(part):
    """A copy of a network that ComfyUI has not moved to a GPU or halved."""
    return copy.deepcopy(part, {id(vars(part).get("_figd_patcher")): None}).to(CPU, torch.float32)


@cache
def pocket():
    return call("CheckpointLoaderSimple", ckpt_name="pocket.safetensors")


@cache
def text(prompt):
    return call("CLIPTextEncode", clip=pocket()[1], text=prompt)[0]


@cache
def install_networks():
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(**TOWER, initializer_range=0.1)).save_pretrained(MODELS / "vit")
    (MODELS / "clip").mkdir()
    (MODELS / "clip" / "open_clip_config.json").write_text(json.dumps({"model_cfg": OPEN_CLIP}))
    save_file(open_clip.CLIP(**OPEN_CLIP).state_dict(), MODELS / "clip" / "open_clip_model.safetensors")
    torch.save(drawer(1).state_dict(), MODELS / "lines.pth")
    seeded.install_identity(MODELS / "identity.onnx", (1, 1, 1, 1))
    for name in ("yunet_final.pth", "MobileFaceNet.onnx"):
        if (DATA / "faces" / name).exists():
            (MODELS / name).write_bytes((DATA / "faces" / name).read_bytes())


def real_vgg():
    entry = NETWORKS[examples.VGG]
    return Path(hf_hub_download(entry.repository, "model.safetensors", revision=entry.revision))


@cache
def vgg():
    return load_network(real_vgg())


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def install_documented_pack():
    (BASE / "custom_nodes" / "other_pack.py").write_text(python_blocks("docs/extending.md")[0])


def fresh_network(name):
    install_networks()
    return call("FIGD_LoadNetwork", name=name)[0]


network = cache(fresh_network)


def picture(seed=0, size=(64, 64), count=1):
    """Smooth blotches of colour, (count, H, W, 3)."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
    return F.interpolate(coarse, size, mode="bilinear").movedim(1, -1)


def portrait(name, side=512):
    return pictures.as_tensor(DATA / "faces" / f"{name}.jpg", side)


def left_half(side=64):
    return (torch.arange(side) < side // 2).float().expand(1, side, side).clone()


def palette(colors="navy 33%, steelblue 33%, azure 33%", look="flat", **inputs):
    """By default flat and in typed shares, which lowers the energy most plainly."""
    return call("FIGD_PaletteEnergy", colors=colors, look=look, **inputs)[0]


def style(**inputs):
    return call("FIGD_StyleEnergy", **{"network": network("vit"), "image": pictures.as_tensor(pictures.glass(), 96)} | inputs)[0]


PHOTO = pictures.as_tensor(pictures.sample("coffee"), 64)
ENERGIES = {
    "Style": lambda: {"network": network("vit"), "image": pictures.as_tensor(pictures.glass(), 96)},
    "Palette": dict,
    "Keep": lambda: {"image": PHOTO},
    "Restore": lambda: {"image": PHOTO},
    "Sketch": lambda: {"image": pictures.as_tensor(pictures.drawing(), 128)},
    "Text": lambda: {"network": network("clip")},
    "Image": lambda: {"network": network("vit"), "image": PHOTO},
    "Map": lambda: {"network": network("vit"), "image": PHOTO},
}


def brief(energy):
    """With the same push in fewer nudges, for tests whose subject does not depend on their count."""
    return tuple(term | {"updates": 6} for term in energy)


def short_descents():
    """Style in 8 updates, for tests whose subject is not its strokes. A descent's later updates run no other code than its first."""
    repaints = {place: painting._replace(updates=2) for place, painting in styles.REPAINTS.items()}
    return patch.multiple(styles, REPAINTS=repaints, FINISH=styles.FINISH._replace(updates=4))


def make(kind, **inputs):
    return brief(call(f"FIGD_{kind}Energy", **ENERGIES[kind]() | inputs)[0])


def nudged():
    """An energy that only nudges, and stops before the end. A sampler that loses its guidance in mid-run cannot lower it."""
    return custom(lambda view: (view.image - 0.9).square().mean((1, 2, 3)), start=0.0, end=0.8, lands=True)


def options(**inputs):
    return call("FIGD_Options", **inputs)[0]


def custom(loss, **fields):
    """An energy as another pack would give it."""
    return ({"name": "custom", "bind": lambda canvas: loss, "updates": 8} | fields,)


def settings(batch=1, side=64, **inputs):
    stock = {"model": pocket()[0], "positive": text("daisy"), "negative": text(""), "cfg": 3.0, "steps": 6, "seed": 1}
    return (
        stock
        | {
            "sampler_name": "euler",
            "scheduler": "normal",
            "latent_image": {"samples": torch.zeros(batch, 4, side // 8, side // 8)},
        }
        | inputs
    )


def stock(**inputs):
    return call("KSampler", **settings(**inputs))[0]["samples"]


def guided(energy, **inputs):
    """The latent and the report."""
    latent, report = call("FIGD_KSampler", **{"vae": pocket()[2], "energy": energy} | settings(**inputs))
    return latent["samples"], report


def patched(energy, model=None, **inputs):
    return call("FIGD_ApplyGuidance", model=model or pocket()[0], vae=pocket()[2], energy=energy, **inputs)[0]


def decoded(latent, vae=None):
    image = call("VAEDecode", samples={"samples": latent}, vae=vae or pocket()[2])[0]
    return image.reshape(-1, *image.shape[-3:])


def energy_of(image, energy):
    """The first term's energy for the best of `image`, as Measure Energy reports it."""
    return float(re.search(r": ([\d.e+-]+)", call("FIGD_Measure", image=image, energy=energy)[1])[1])


def gain(energy, **inputs):
    """The guided picture's energy over the unguided one's."""
    plain = {name: value for name, value in inputs.items() if name not in ("options", "strength", "vae")}
    latent = guided(energy, **inputs)[0]
    assert latent.isfinite().all()
    return energy_of(decoded(latent, inputs.get("vae")), energy) / energy_of(decoded(stock(**plain), inputs.get("vae")), energy)


def cosine(a, b):
    return F.cosine_similarity(a.flatten().double().cpu(), b.flatten().double().cpu(), 0).item()
