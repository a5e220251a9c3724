"""Networks in the format of the transformers library: folders, and the bare towers that ComfyUI's CLIP vision files hold."""

import copy
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .clip import too_long
from .network import IMAGENET, Network, Part
from .towers import tower_parts

CONFIG = "config.json"
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
SIGNED = (0.5,) * 3, (0.5,) * 3
NORMALISATION = {"clip": CLIP, "siglip": SIGNED, "vit": SIGNED}
TOWERS = ("clip", "siglip", "vit", "dinov2", "dinov2_with_registers")
# DINOv2 and the dense predictors take any size. This one is a multiple of their patches, and quick.
FLEXIBLE_SIDE = 224
PARSER_SIDE = 256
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


def _text_encoder(model: Any, folder: Path) -> Callable[[str], Tensor]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, **SAFE)
    limit = model.config.text_config.max_position_embeddings

    def encode(text: str) -> Tensor:
        tokens = tokenizer([text], padding="max_length", max_length=limit, return_tensors="pt").input_ids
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
    if family not in TOWERS:
        raise ValueError(f"it is a '{family}' model, not one of {', '.join(TOWERS)}, a parser or a depth network")
    model_class = (
        transformers.CLIPVisionModelWithProjection if architecture.endswith("WithProjection") else transformers.AutoModel
    )
    model = _load(model_class, folder, **({"add_pooling_layer": False} if family == "vit" else {}))
    if not hasattr(model, "text_model"):
        return Network(f"an image encoder ({family}) with no text encoder", _tower(model, normalisation))
    return Network(f"a {family} model", _tower(model, normalisation) | {"text": lambda: _text_encoder(model, folder)})


def is_tower(weights: Mapping[str, Tensor]) -> bool:
    return "vision_model.embeddings.patch_embedding.weight" in weights or "encoder.layer.0.layer_scale1.lambda1" in weights


def from_weights(weights: Mapping[str, Tensor]) -> Network:
    """A CLIP, SigLIP or DINOv2 image tower with no configuration file. Its shapes give the configuration."""
    import transformers

    dino = "embeddings.cls_token" in weights
    patches = weights[
        "embeddings.patch_embeddings.projection.weight" if dino else "vision_model.embeddings.patch_embedding.weight"
    ]
    positions = weights["embeddings.position_embeddings" if dino else "vision_model.embeddings.position_embedding.weight"]
    width, patch = patches.shape[0], patches.shape[2]
    layers = [re.match(r"(?:vision_model\.)?encoder\.layers?\.(\d+)\.", key) for key in weights]
    shape: dict[str, Any] = {
        "hidden_size": width,
        "patch_size": patch,
        "image_size": math.isqrt(positions.shape[-2]) * patch,
        "num_hidden_layers": 1 + max(int(match[1]) for match in layers if match),
        # The widest CLIP and SigLIP towers have 16 wide heads; all others have heads of 64.
        "num_attention_heads": 16 if width > 1024 and not dino else max(1, width // 64),
    }
    model_class: Any
    if dino:
        swiglu = "encoder.layer.0.mlp.weights_in.weight" in weights
        model_class, shape = transformers.Dinov2Model, shape | {"use_swiglu_ffn": swiglu}
    else:
        shape["intermediate_size"] = len(weights["vision_model.encoder.layers.0.mlp.fc1.weight"])
        if "vision_model.embeddings.class_embedding" not in weights:
            model_class, shape = transformers.SiglipVisionModel, shape | {"vision_use_head": "vision_model.head.probe" in weights}
        elif (projection := weights.get("visual_projection.weight")) is None:
            model_class = transformers.CLIPVisionModel
        else:
            activation = "gelu" if width > 1024 else "quick_gelu"
            shape |= {"projection_dim": len(projection), "hidden_act": activation}
            model_class = transformers.CLIPVisionModelWithProjection
    config = model_class.config_class(**shape)
    own = {key: tensor.detach().to("cpu", copy=True) for key, tensor in weights.items() if not key.startswith("text_")}
    parts = _tower(_load(model_class, None, config=config, state_dict=own), NORMALISATION.get(_family(config), IMAGENET))
    return Network(f"an image encoder ({_family(config)}) with no text encoder", parts)
