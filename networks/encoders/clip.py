"""Folders of CLIP and SigLIP in the format of open_clip. They are read here, as open_clip 2 loads models only by name."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..network import Network
from .towers import tower_parts

CONFIG = "open_clip_config.json"
# Settings that make open_clip fetch a model by name, or run its code.
REMOTE_SETTINGS = ("hf_model_name", "trust_remote_code", "hf-hub", "hf_hub", "local-dir")
OLDEST = (2, 26)  # the blocks of earlier releases put the batch axis second


def too_long(limit: int) -> ValueError:
    return ValueError(f"'text' is longer than the {limit} tokens that this network reads. Shorten it, or chain several nodes.")


def _text_encoder(model: Any, folder: Path, settings: Mapping[str, Any]) -> Callable[[str], Tensor]:
    import open_clip

    limit, options = model.context_length, settings.get("tokenizer_kwargs", {})
    if settings.get("hf_tokenizer_name"):
        tokenizer = open_clip.tokenizer.HFTokenizer(str(folder), local_files_only=True, trust_remote_code=False, **options)
        # open_clip 2 calls this method, which transformers 5 lacks.
        tokenizer.tokenizer.batch_encode_plus = tokenizer.tokenizer.__call__
    else:
        tokenizer = open_clip.SimpleTokenizer(**options)

    def encode(text: str) -> Tensor:
        tokens = tokenizer([text], context_length=limit)
        if not torch.equal(tokens, tokenizer([text], context_length=limit + 1)[:, :-1]):
            raise too_long(limit)
        return model.encode_text(tokens)[0].detach()

    return encode


def from_folder(folder: Path, read_weights: Callable[[Path], Mapping[str, Tensor]]) -> Network:
    import open_clip

    if tuple(map(int, getattr(open_clip, "__version__", "0.0").split(".")[:2])) < OLDEST:
        raise ImportError(name="open_clip")
    config = json.loads((folder / CONFIG).read_bytes())
    if remote := [setting for setting in REMOTE_SETTINGS if setting in json.dumps(config)]:
        raise ValueError(f"its {CONFIG} uses '{remote[0]}', which would fetch from the internet")
    shape, preprocessing = config["model_cfg"], config.get("preprocess_cfg", {})
    shape["vision_cfg"]["timm_model_pretrained"] = False  # timm would download weights of its own
    model = (open_clip.CustomTextCLIP if shape.pop("custom_text", False) else open_clip.CLIP)(**shape).eval()
    files = [file for suffix in ("safetensors", "bin", "pth") for file in sorted(folder.glob(f"*.{suffix}"))]
    # Repositories often hold the same weights for transformers too.
    model.load_state_dict(read_weights(max(files, key=lambda file: file.name.startswith("open_clip"))))
    mean, std = preprocessing.get("mean", open_clip.OPENAI_DATASET_MEAN), preprocessing.get("std", open_clip.OPENAI_DATASET_STD)
    size = model.visual.image_size
    parts = tower_parts(model.visual, size if isinstance(size, int) else min(size), mean, std)
    return Network("an open_clip model", parts | {"text": lambda: _text_encoder(model, folder, shape["text_cfg"])})
