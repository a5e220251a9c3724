"""Networks in the format of the transformers library: folders, and the bare towers that ComfyUI's CLIP vision files hold."""

import copy
import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..network import IMAGENET, Network, Part
from .bare_clip import activation
from .clip import too_long
from .towers import tower_parts

CONFIG = "config.json"
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
SIGNED = (0.5,) * 3, (0.5,) * 3
NORMALISATION = {"clip": CLIP, "siglip": SIGNED, "vit": SIGNED}
TOWERS = ("clip", "siglip", "vit", "dinov2", "dinov2_with_registers")
# DINOv2 and the dense predictors take any size. This one is a multiple of their patches, and quick.
FLEXIBLE_SIDE = 224
PARSER_SIDE = 256
CLIP_VOCABULARY = 49408
# Word processors curl quotes, and CLIP learnt from text in which they had been straightened.
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
NAFLEX = "it is a NaFlex SigLIP 2, which is not supported; use a SigLIP of one fixed size"
SAFE: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def _family(config: Any) -> str:
    return config.model_type.removesuffix("_vision_model")


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    output = model(pixels)
    if (pooled := getattr(output, "pooler_output", None)) is not None:
        return pooled
    return output.last_hidden_state.mean(1) if _family(model.config) == "siglip" else output.last_hidden_state[:, 0]


class _Projected(nn.Module):
    def __init__(self, tower: nn.Module, projection: nn.Module) -> None:
        super().__init__()
        self.tower, self.projection = tower, projection

    def forward(self, pixels: Tensor) -> Tensor:
        return self.projection(_pooled(self.tower, pixels))


def _tower(model: Any, normalisation: tuple[Any, Any]) -> dict[str, Callable[[], Any]]:
    vision = _Projected(getattr(model, "vision_model", model), getattr(model, "visual_projection", nn.Identity()))
    config = getattr(model.config, "vision_config", model.config)
    side = FLEXIBLE_SIDE if _family(config).startswith("dinov2") else config.image_size
    return tower_parts(vision, side, *normalisation)


def _tokenizer(folder: Path, family: str) -> Any:
    import transformers

    # SigLIP's own class needs protobuf, which ComfyUI does not install. Its tokenizer.json does the same without.
    if family == "siglip" and (file := folder / "tokenizer.json").exists():
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        if settings.get("tokenizer_class") == "SiglipTokenizer":
            return transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), pad_token="</s>")
    return transformers.AutoTokenizer.from_pretrained(folder, **SAFE)


def _text_encoder(model: Any, tokenizer: Any) -> Callable[[str], Tensor]:
    limit = model.config.text_config.max_position_embeddings

    def encode(text: str) -> Tensor:
        tokens = tokenizer(
            [unicodedata.normalize("NFKC", text).translate(STRAIGHT_QUOTES)],
            padding="max_length",
            max_length=limit,
            return_tensors="pt",
        ).input_ids
        if tokens.shape[1] > limit:
            raise too_long(limit)
        return getattr(model, "text_projection", nn.Identity())(model.text_model(tokens).pooler_output)[0].detach().float()

    return encode


def _load(model_class: Any, source: Path | None, **options: Any) -> Any:
    model, found = model_class.from_pretrained(source, output_loading_info=True, **SAFE, **options)
    if missing := [key for key in found["missing_keys"] if not key.endswith(("mask_token", "position_ids"))]:
        raise ValueError(f"{len(missing)} of its weights are missing, such as {min(missing)}")
    return model.float().eval()


def from_folder(folder: Path) -> Network:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, **SAFE)
    family, architecture = _family(config), (config.architectures or [""])[0]
    normalisation = NORMALISATION.get(family, IMAGENET)
    if (path := folder / "preprocessor_config.json").exists():
        settings = json.loads(path.read_bytes())
        normalisation = settings.get("image_mean", normalisation[0]), settings.get("image_std", normalisation[1])

    def dense(model: Any, side: int, read: Callable[[Any, Tensor], Tensor]) -> dict[str, Callable[[], Any]]:
        return {"map": lambda: Part(copy.deepcopy(model), side, *normalisation, read)}

    if architecture.endswith("ForSemanticSegmentation"):
        model = _load(transformers.AutoModelForSemanticSegmentation, folder)
        return Network("a parser", dense(model, PARSER_SIDE, lambda m, pixels: m(pixels).logits))
    if architecture.endswith("ForDepthEstimation"):
        model = _load(transformers.AutoModelForDepthEstimation, folder)
        return Network("a depth network", dense(model, FLEXIBLE_SIDE, lambda m, pixels: m(pixels).predicted_depth[:, None]))
    if family == "siglip2":
        raise ValueError(NAFLEX)
    if family not in TOWERS:
        raise ValueError(f"it is a '{family}' model, not one of {', '.join(TOWERS)}, a parser or a depth network")
    model_class = (
        transformers.CLIPVisionModelWithProjection if architecture.endswith("WithProjection") else transformers.AutoModel
    )
    model = _load(model_class, folder, **({"add_pooling_layer": False} if family == "vit" else {}))
    if not hasattr(model, "text_model"):
        return Network(f"an image encoder ({family}) with no text encoder", _tower(model, normalisation))
    return Network(
        f"a {family} model", _tower(model, normalisation) | {"text": lambda: _text_encoder(model, _tokenizer(folder, family))}
    )


def is_tower(weights: Mapping[str, Tensor]) -> bool:
    return "vision_model.embeddings.patch_embedding.weight" in weights or "encoder.layer.0.layer_scale1.lambda1" in weights


def _layers(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Any]:
    """The settings that the shapes of a tower's blocks give."""
    numbers = (re.match(rf"{prefix}encoder\.layers?\.(\d+)\.", key) for key in weights)
    shape = {"num_hidden_layers": 1 + max(int(match[1]) for match in numbers if match)}
    if (widening := weights.get(f"{prefix}encoder.layers.0.mlp.fc1.weight")) is not None:
        shape |= {"intermediate_size": widening.shape[0], "hidden_size": widening.shape[1]}
    return shape


def _vision(weights: Mapping[str, Tensor]) -> tuple[str, dict[str, Any]]:
    """The name of the class of a bare image tower, and its settings."""
    dino = "embeddings.cls_token" in weights
    patches = weights[
        "embeddings.patch_embeddings.projection.weight" if dino else "vision_model.embeddings.patch_embedding.weight"
    ]
    if patches.ndim != 4:
        raise ValueError(NAFLEX)
    positions = weights["embeddings.position_embeddings" if dino else "vision_model.embeddings.position_embedding.weight"]
    width, patch = patches.shape[0], patches.shape[2]
    shape = _layers(weights, "" if dino else "vision_model.") | {
        "hidden_size": width,
        "patch_size": patch,
        "image_size": math.isqrt(positions.shape[-2]) * patch,
        # The widest CLIP and SigLIP towers have 16 wide heads; all others have heads of 64.
        "num_attention_heads": 16 if width > 1024 and not dino else max(1, width // 64),
    }
    if dino:
        return "Dinov2Model", shape | {"use_swiglu_ffn": "encoder.layer.0.mlp.weights_in.weight" in weights}
    if (class_embedding := weights.get("vision_model.embeddings.class_embedding")) is None:
        return "SiglipVisionModel", shape | {"vision_use_head": "vision_model.head.probe" in weights}
    shape["hidden_act"] = activation(class_embedding)
    if (projection := weights.get("visual_projection.weight")) is None:
        return "CLIPVisionModel", shape
    return "CLIPVisionModelWithProjection", shape | {"projection_dim": len(projection)}


def _clip_text(weights: Mapping[str, Tensor], vision: dict[str, Any]) -> dict[str, Any]:
    shape = _layers(weights, "text_model.")
    return shape | {
        "num_attention_heads": max(1, shape["hidden_size"] // 64),
        "max_position_embeddings": len(weights["text_model.embeddings.position_embedding.weight"]),
        "hidden_act": vision["hidden_act"],
    }


def from_weights(weights: Mapping[str, Tensor], clip_tokenizer: Path | None = None) -> Network:
    """A CLIP, SigLIP or DINOv2 file with no configuration. A whole CLIP also reads text, given the folder of its tokenizer."""
    import transformers

    name, vision = _vision(weights)
    tokens = weights.get("text_model.embeddings.token_embedding.weight", ())
    if clip_tokenizer and "projection_dim" in vision and len(tokens) == CLIP_VOCABULARY:
        config = transformers.CLIPConfig(
            vision_config=vision, text_config=_clip_text(weights, vision), projection_dim=vision["projection_dim"]
        )
        whole = _load(transformers.CLIPModel, None, config=config, state_dict=dict(weights))
        tokenizer = partial(transformers.CLIPTokenizer.from_pretrained, clip_tokenizer, **SAFE)
        return Network("a clip model", _tower(whole, CLIP) | {"text": lambda: _text_encoder(whole, tokenizer())})
    model_class = getattr(transformers, name)
    config = model_class.config_class(**vision)
    own = {key: tensor.detach().to("cpu", copy=True) for key, tensor in weights.items() if not key.startswith("text_")}
    parts = _tower(_load(model_class, None, config=config, state_dict=own), NORMALISATION.get(_family(config), IMAGENET))
    return Network(f"an image encoder ({_family(config)}) with no text encoder", parts)
