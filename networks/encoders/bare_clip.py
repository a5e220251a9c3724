"""A CLIP file with no configuration: its activation, and open_clip's names for its weights as those of transformers."""

import re
from collections.abc import Mapping

from torch import Tensor

# OpenAI's ViT-B/32, B/16 and L/14, by the signs of the first 128 values of their class embeddings, as bits.
OPENAI_SIGNS = (0xC2888B32584C82C200B46248C5A80621, 0xAC2F6E1EC6BA5C90FE9FF1DEDF7FCF6A, 0xCE66DD9B59558D5A79B566DCC1EFC7F3)
# Unrelated networks differ in 64 signs, give or take 6. Rounding and fine-tuning change far fewer.
MOST_CHANGED_SIGNS = 32

NAMES = {
    r"^visual\.conv1": "vision_model.embeddings.patch_embedding",
    r"^visual\.class_embedding": "vision_model.embeddings.class_embedding",
    r"^visual\.positional_embedding": "vision_model.embeddings.position_embedding.weight",
    r"^visual\.ln_pre": "vision_model.pre_layrnorm",
    r"^visual\.ln_post": "vision_model.post_layernorm",
    r"^visual\.transformer\.resblocks": "vision_model.encoder.layers",
    r"^token_embedding": "text_model.embeddings.token_embedding",
    r"^positional_embedding": "text_model.embeddings.position_embedding.weight",
    r"^ln_final": "text_model.final_layer_norm",
    r"^transformer\.resblocks": "text_model.encoder.layers",
    r"\.ln_(\d)\.": r".layer_norm\1.",
    r"\.attn\.": ".self_attn.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
}
PROJECTIONS = {"visual.proj": "visual_projection.weight", "text_projection": "text_projection.weight"}


def activation(class_embedding: Tensor) -> str:
    """No file records it. OpenAI trained with QuickGELU, and LAION and most others with GELU."""
    signs = int("".join("1" if value > 0 else "0" for value in class_embedding[:128].tolist()), 2)
    return "quick_gelu" if any((signs ^ known).bit_count() <= MOST_CHANGED_SIGNS for known in OPENAI_SIGNS) else "gelu"


def from_open_clip(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if any(re.search(r"\.ls_\d|attn_pool|^text\.", key) for key in weights):
        raise ValueError("it is not a plain CLIP; put it in a folder with its open_clip_config.json")
    renamed = {}
    for key, tensor in weights.items():
        for pattern, name in NAMES.items():
            key = re.sub(pattern, name, key)
        if key in PROJECTIONS:
            renamed[PROJECTIONS[key]] = tensor.T.contiguous()
        elif "in_proj_" in key:
            renamed |= {key.replace("in_proj_", f"{role}_proj."): part for role, part in zip("qkv", tensor.chunk(3), strict=True)}
        else:
            renamed[key] = tensor
    return renamed
