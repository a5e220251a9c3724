"""CLIP and SigLIP, through open_clip."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .network import Network
from .towers import tower_parts

CONFIG = "open_clip_config.json"
# Settings that make open_clip fetch a model by name, or run its code.
REMOTE_SETTINGS = ("hf_model_name", "trust_remote_code", "hf-hub", "hf_hub", "local-dir")
QUICK_GELU_MAKERS = ("openai", "quickgelu", "metaclip", "dfn")


def too_long(limit: int) -> ValueError:
    return ValueError(f"'text' is longer than the {limit} tokens that this network reads. Shorten it, or chain several nodes.")


def _network(model: Any, get_tokenizer: Callable[[], Any]) -> Network:
    import open_clip

    def text_encoder() -> Callable[[str], Tensor]:
        tokenizer = get_tokenizer()

        def encode(text: str) -> Tensor:
            tokens = tokenizer([text])
            if not torch.equal(tokens, tokenizer([text], context_length=tokens.shape[1] + 1)[:, :-1]):
                raise too_long(tokens.shape[1])
            return model.encode_text(tokens)[0].detach()

        return encode

    settings = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD} | open_clip.get_model_preprocess_cfg(
        model.eval()
    )
    side = settings["size"] if isinstance(settings["size"], int) else min(settings["size"])
    parts = tower_parts(model.visual, side, settings["mean"], settings["std"])
    return Network("an open_clip model", parts | {"text": text_encoder})


def from_folder(folder: Path) -> Network:
    import open_clip

    config = json.dumps(json.loads((folder / CONFIG).read_bytes()))
    if remote := [setting for setting in REMOTE_SETTINGS if setting in config]:
        raise ValueError(f"its {CONFIG} uses '{remote[0]}', which would fetch from the internet")
    name = f"local-dir:{folder}"
    return _network(open_clip.create_model(name, require_pretrained=True), lambda: open_clip.get_tokenizer(name))


def from_weights(weights: dict[str, Tensor], file_name: str) -> Network:
    """A bare file does not record its activation, so QuickGELU is taken from the makers' names for their files."""
    import open_clip

    width, _, patch, _ = weights["visual.conv1.weight"].shape
    quick = any(maker in file_name.lower() for maker in QUICK_GELU_MAKERS)
    shapes = {key: tensor.shape for key, tensor in weights.items()}
    for name in open_clip.list_models():
        config = open_clip.get_model_config(name)
        vision = config.get("vision_cfg", {})
        if (vision.get("width"), vision.get("patch_size")) != (width, patch) or "quick_gelu" in config or "custom_text" in config:
            continue
        if any(key.startswith("hf_") for key in config.get("text_cfg", {})) or not name.startswith("ViT"):
            continue
        with torch.device("meta"):
            empty = open_clip.CLIP(**config)
        if shapes.items() >= {key: tensor.shape for key, tensor in empty.state_dict().items()}.items():
            model = open_clip.CLIP(**config, quick_gelu=quick)
            model.load_state_dict(weights, strict=False)
            return _network(model, lambda: open_clip.get_tokenizer(name))  # noqa: B023
    raise ValueError(f"its shapes match no open_clip model; put it in a folder with its {CONFIG}")
