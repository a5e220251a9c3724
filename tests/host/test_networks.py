"""Loading: each format against its own library, where files may lie, and what may not be loaded."""

import json
import pickle
import sys

import comfy.clip_vision
import folder_paths
import open_clip
import pytest
import torch
import transformers
from safetensors.torch import save_file

import kit
from comfyui_figd.host.models import library
from comfyui_figd.networks.encoders import bare_clip
from kit import MODELS, TOWER
from kit import fresh_network as load
from tools.inprocess import call
from tools.models import seeded

pytestmark = pytest.mark.usefixtures("short_descents")

IMAGE = kit.picture(count=2).movedim(-1, 1)


def pixels(part, image=IMAGE):
    return (image - part.mean) / part.std


@pytest.fixture(autouse=True)
def seeded_networks():
    kit.install_networks()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_open_clip_embeddings_and_features_are_open_clips_own():
    theirs, ours = open_clip.CLIP(**kit.OPEN_CLIP).eval(), load("clip")
    open_clip.load_checkpoint(theirs, str(MODELS / "clip" / "open_clip_model.safetensors"))
    seen = pixels(ours.part("embedding"))
    torch.testing.assert_close(ours.part("text")("a red rose"), theirs.encode_text(open_clip.tokenize(["a red rose"], 16))[0])
    torch.testing.assert_close(ours.part("embedding")(IMAGE), theirs.encode_image(seen))
    first, third = theirs.visual.forward_intermediates(seen, indices=[0, 2])["image_intermediates"]
    torch.testing.assert_close((ours.part("texture")(IMAGE), ours.part("map")(IMAGE)), (first, third))
    assert len(ours.part("texture").model.transformer.resblocks) == 1


@pytest.mark.parametrize(("quick", "name"), [(True, "open_clip_model.safetensors"), (False, "from openai, quickgelu (1).bin")])
def test_a_bare_clip_file_gets_its_activation_from_its_content_whatever_it_is_called(quick, name):
    shape = {"vision_cfg": kit.OPEN_CLIP["vision_cfg"] | {"width": 128}, "text_cfg": {"width": 64, "heads": 1, "layers": 1}}
    theirs = open_clip.CLIP(**kit.OPEN_CLIP | shape, quick_gelu=quick).eval()
    if quick:
        # A fine-tune of OpenAI's ViT-B/16, in which a tenth of the signs have changed.
        signs = torch.tensor([2 * int(bit) - 1 for bit in f"{bare_clip.OPENAI_SIGNS[1]:0128b}"])
        theirs.visual.class_embedding.abs_().mul_(signs)[::10].neg_()
    (MODELS / "deep" / "er").mkdir(parents=True, exist_ok=True)
    save_file(theirs.state_dict(), MODELS / "deep" / "er" / name)
    ours, text = load(f"deep/er/{name}"), "a “cat”, at Zoë’s"
    torch.testing.assert_close(ours.part("text")(text), theirs.encode_text(open_clip.tokenize([text]))[0])
    torch.testing.assert_close(ours.part("embedding")(IMAGE), theirs.encode_image(pixels(ours.part("embedding"))))
    assert library.problem_with(f"deep\\er\\{name}") is None


def test_a_naflex_siglip_is_refused_by_name():
    config = transformers.Siglip2VisionConfig(**TOWER)
    (model := transformers.Siglip2VisionModel(config)).save_pretrained(MODELS / "naflex")
    bare = {f"vision_model.{key.removeprefix('vision_model.')}": weight for key, weight in model.state_dict().items()}
    save_file(bare, MODELS / "naflex.safetensors")
    for name in ("naflex", "naflex.safetensors"):
        with pytest.raises(ValueError, match="it is a NaFlex SigLIP 2, which is not supported"):
            load(name)


def test_a_siglip_folder_loads_through_open_clip_with_its_own_tokenizer_and_fetches_nothing():
    vision = {"image_size": 256, "timm_model_name": "vit_base_patch32_siglip_256", "timm_pool": "map", "timm_proj": "none"}
    text = kit.OPEN_CLIP["text_cfg"] | {"hf_tokenizer_name": "someone/tokenizer", "tokenizer_kwargs": {"clean": "canonicalize"}}
    shape = {"embed_dim": 768, "vision_cfg": vision, "text_cfg": text}
    theirs, folder = open_clip.CustomTextCLIP(**shape).eval(), MODELS / "siglip"
    (tokenizer := transformers.CLIPTokenizer.from_pretrained(library.CLIP_TOKENIZER)).save_pretrained(folder)
    config = shape | {"custom_text": True, "vision_cfg": vision | {"timm_model_pretrained": True}}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": {"mean": [0.5] * 3}}))
    save_file(theirs.state_dict(), folder / "open_clip_model.safetensors")
    save_file({"for transformers": torch.zeros(1)}, folder / "model.safetensors")
    ours, image = load("siglip"), torch.rand(1, 3, 256, 256)
    torch.testing.assert_close(ours.part("embedding")(image), theirs.encode_image((image - 0.5) / ours.part("embedding").std))
    assert ours.part("texture")(image).shape == (1, 768, 8, 8)
    tokens = tokenizer(["a cat"], padding="max_length", max_length=16, return_tensors="pt").input_ids
    torch.testing.assert_close(ours.part("text")("A cat!"), theirs.encode_text(tokens)[0])
    with pytest.raises(ValueError, match="longer than the 16 tokens"):
        ours.part("text")("cat " * 15)


def test_an_open_clip_that_is_too_old_is_named_with_a_command_that_keeps_timm(monkeypatch):
    monkeypatch.setattr(open_clip, "__version__", "2.24.0")
    with pytest.raises(ValueError, match='missing or too old.* -U "open_clip_torch<3"'):
        load("clip")


def _depth():
    backbone = transformers.Dinov2Config(**TOWER | {"patch_size": 14}, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    sizes = {"reassemble_hidden_size": 64, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "initializer_range": 0.3}
    return transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig(backbone_config=backbone, **sizes))


FOLDERS = {
    "vit": (
        lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TOWER)),
        "embedding",
        lambda m, x: m.vit(x)[0][:, 0],
    ),
    "dinov2": (
        lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TOWER)),
        "embedding",
        lambda m, x: m(x).pooler_output,
    ),
    "clip": (
        lambda: transformers.CLIPModel(transformers.CLIPConfig(vision_config=TOWER, text_config={"num_hidden_layers": 1})),
        "embedding",
        lambda m, x: m.visual_projection(m.vision_model(x).pooler_output),
    ),
    "segformer": (
        lambda: transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19)),
        "map",
        lambda m, x: m(x).logits,
    ),
    "depth": (_depth, "map", lambda m, x: m(x).predicted_depth[:, None]),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_transformers_folder_gives_what_transformers_gives_and_can_guide(name):
    build, role, read = FOLDERS[name]
    theirs = build().eval()
    theirs.save_pretrained(MODELS / "folders" / name)
    ours = load(f"folders/{name}")
    image = torch.rand(1, 3, ours.part(role).side, ours.part(role).side)
    torch.testing.assert_close(ours.part(role)(image), read(theirs, pixels(ours.part(role), image)))
    assert "Warning" not in kit.guided(call("FIGD_MapEnergy", network=ours, image=kit.picture())[0], steps=3)[1]


def test_a_transformers_clip_folder_reads_text():
    from tools.layout import HOST

    theirs = FOLDERS["clip"][0]().eval()
    theirs.save_pretrained(MODELS / "with text")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(HOST / "comfy" / "sd1_tokenizer")
    tokenizer.save_pretrained(MODELS / "with text")
    expected = theirs.text_projection(theirs.text_model(**tokenizer(["a cat"], return_tensors="pt")).pooler_output)[0]
    torch.testing.assert_close(load("with text").part("text")("a cat"), expected, atol=1e-5, rtol=0)
    with pytest.raises(ValueError, match="longer than the 77 tokens"):
        load("with text").part("text")("cat " * 80)


STOCK = {
    "clip_vision_model": {"hidden_act": "gelu", "projection_dim": 32},
    "siglip_vision_model": {"hidden_act": "gelu_pytorch_tanh", "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "dinov2": {"layer_norm_eps": 1e-6, "use_swiglu_ffn": True, "image_size": 518},
}


@pytest.mark.parametrize("kind", STOCK)
def test_the_stock_clip_vision_gives_its_own_features_and_can_guide(kind, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TOWER | {"model_type": kind, "num_channels": 3} | STOCK[kind]))
    with torch.inference_mode():
        vision = comfy.clip_vision.ClipVisionModel(str(tmp_path / "config.json"))
        seeded.fill(vision.model)
        part = library.as_network(vision).part("texture")
        image = torch.rand(1, 3, vision.image_size, vision.image_size)
        ours = part(image).flatten(2).mT
        theirs = vision.model(pixel_values=pixels(part, image).to(next(vision.model.parameters()).device), intermediate_output=0)[
            1
        ]
    torch.testing.assert_close(ours, theirs[:, -ours.shape[1] :].cpu(), atol=2e-3, rtol=1e-3)
    assert "Warning" not in kit.guided(kit.style(network=vision), steps=4)[1]
    folder = kit.BASE / "models" / "clip_vision"
    folder.mkdir(exist_ok=True)
    save_file(vision.get_sd(), folder / f"{kind}.safetensors")
    torch.testing.assert_close(load(f"{kind}.safetensors").part("texture")(image).flatten(2).mT, ours)


@kit.needs_faces
def test_yunet_gives_what_kornias_gives():
    yunet = pytest.importorskip("kornia.models.yunet")
    theirs, ours = yunet.YuNet("test", pretrained=False).eval(), load("yunet_final.pth").part("faces")
    theirs.load_state_dict(torch.load(MODELS / "yunet_final.pth", map_location="cpu", weights_only=True))
    image = kit.portrait("female_90", ours.side).movedim(-1, 1)
    output = {name: each[0] for name, each in theirs(255 * image.flip(1)).items()}
    points = yunet.processors.decode(output["loc"], ours.priors, [0.1, 0.2])
    found = ours(image)[0]
    torch.testing.assert_close(found[:, :14], points, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(found[:, 14:].square(), output["conf"][:, 1:] * output["iou"].clamp(0, 1), atol=1e-4, rtol=0)


def test_networks_in_another_programs_folder_are_found(tmp_path, monkeypatch):
    from utils.extra_config import load_extra_path_config

    monkeypatch.setitem(folder_paths.folder_names_and_paths, "figd", ([str(MODELS)], set()))
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "renamed.pt").write_bytes((MODELS / "lines.pth").read_bytes())
    (tmp_path / "extra.yaml").write_text(json.dumps({"other": {"base_path": str(tmp_path), "figd": "theirs"}}))
    load_extra_path_config(tmp_path / "extra.yaml")
    assert load("renamed.pt").kind == "a line drawing network"


@pytest.mark.parametrize("source", ["lines.pth", "identity.onnx", "clip/open_clip_model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_half_downloaded_file_is_named_with_its_folder(source, share):
    whole, name = (MODELS / source).read_bytes(), f"cut.{source.rpartition('.')[2]}"
    (MODELS / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match=f"Load Energy Network: '{name}' in .*figd cannot be loaded: .* download it again"):
        load(name)


@pytest.mark.parametrize(
    "name",
    [
        "../checkpoints/pocket.safetensors",
        pytest.param(str(MODELS / "lines.pth"), id="absolute"),
        "download: evil/repo",
        "hf-hub:timm/x",
        "",
    ],
)
def test_a_name_reaches_only_the_model_folders_and_our_list(name):
    with pytest.raises(ValueError, match="is not in models/figd or models/clip_vision"):
        load(name)


def test_no_weights_file_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (MODELS / "payload.pth").write_bytes(pickle.dumps({"weight": Payload()}, 2))
    configs = {
        "config.json": {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}},
        "open_clip_config.json": {"model_cfg": {"text_cfg": {"hf_model_name": "someone/model"}}},
    }
    for number, (file, config) in enumerate(configs.items()):
        (folder := MODELS / f"remote{number}").mkdir()
        (folder / file).write_text(json.dumps(config))
        (folder / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        (folder / "model.safetensors").touch()
    for name, reason in {"payload.pth": "Weights only", "remote0": "custom code", "remote1": "would fetch"}.items():
        with pytest.raises(ValueError, match=reason):
            load(name)
    assert not (tmp_path / "ran").exists()


def test_a_missing_library_stops_only_what_needs_it(monkeypatch):
    for package in ("open_clip", "onnx"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ValueError, match="needs the Python package 'open_clip_torch'"):
        load("clip")
    (MODELS / "bare.sft").write_bytes((MODELS / "clip" / "open_clip_model.safetensors").read_bytes())
    assert load("identity.onnx").part("identity") and load("bare.sft").part("text")("a cat").any()
