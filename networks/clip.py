"""Folders of CLIP and SigLIP in the format of open_clip, which only they need."""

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

    # The first release that reads a folder. Older ones would take the folder's name for a model's.
    if int(open_clip.__version__.partition(".")[0]) < 3:
        raise ImportError(name="open_clip")
    config = json.dumps(json.loads((folder / CONFIG).read_bytes()))
    if remote := [setting for setting in REMOTE_SETTINGS if setting in config]:
        raise ValueError(f"its {CONFIG} uses '{remote[0]}', which would fetch from the internet")
    name = f"local-dir:{folder}"
    return _network(open_clip.create_model(name, require_pretrained=True), lambda: open_clip.get_tokenizer(name))
