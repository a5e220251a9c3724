"""A small open_clip model that knows the pocket model's subjects, so that Text Energy can be judged without CLIP's weights.

Its image tower is timm's ResNet-50, frozen. The projection and the text tower are fitted to pictures from the pocket model.
"""

import json
from pathlib import Path

import open_clip
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from .judges import DEVICE, SUBJECTS
from .studio import Studio, planes

NAME = "pocket-clip"
CONFIG = {
    "model_cfg": {
        "embed_dim": 32,
        "vision_cfg": {
            "timm_model_name": "resnet50",
            "timm_model_pretrained": False,
            "timm_pool": "avg",
            "timm_proj": "linear",
            "image_size": 160,
        },
        "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 32, "heads": 1, "layers": 1},
    },
    "preprocess_cfg": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
}
PHRASES = ("{}", "a {}", "a photo of a {}")


def fit(studio: Studio, folder: Path, seeds: int = 3) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps(CONFIG))
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False).eval()
    model.visual.trunk.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).state_dict())
    model.to(DEVICE)
    prompts = tuple(SUBJECTS) * 4
    images = torch.cat([planes(studio.pictures(prompts, seed=1000 + seed)) for seed in range(seeds)]).to(DEVICE)
    mean, std = (torch.tensor(values, device=DEVICE).view(3, 1, 1) for values in CONFIG["preprocess_cfg"].values())  # type: ignore[attr-defined]
    with torch.no_grad():
        # Mid-run estimates are soft, so the soft versions are learned too.
        views = [F.interpolate(F.interpolate(images, side, mode="area"), 160, mode="bilinear") for side in (160, 80, 48)]
        features = torch.cat([model.visual.trunk((view - mean) / std) for view in views])
    labels = torch.arange(len(features), device=DEVICE) % len(SUBJECTS)
    tokens = open_clip.tokenize([phrase.format(word) for phrase in PHRASES for word in SUBJECTS], 16).to(DEVICE)
    optimiser = torch.optim.AdamW([p for name, p in model.named_parameters() if ".trunk." not in name], 2e-3, weight_decay=0.1)
    for _ in range(200):
        with torch.enable_grad():
            seen = F.normalize(model.visual.head(F.dropout(features, 0.5)), dim=1)
            said = model.encode_text(tokens, normalize=True).view(len(PHRASES), len(SUBJECTS), -1)
            loss = F.cross_entropy(8 * (seen @ said.mT).flatten(0, 1), labels.repeat(len(PHRASES)))
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()
    save_file(
        {key: value.cpu().contiguous() for key, value in model.state_dict().items()}, folder / "open_clip_model.safetensors"
    )
