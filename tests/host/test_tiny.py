"""Tiny autoencoders: each against the host's or its author's module, and the check against the connected VAE."""

import copy
import re
import shutil
from functools import cache, partial

import comfy.latent_formats
import comfy.sd
import folder_paths
import pytest
import torch
import torch.nn.functional as F
from comfy.taesd import taehv, taesd
from safetensors.torch import save_file

import kit
from comfyui_figd.host.vae import decoders, pairing
from comfyui_figd.imaging.tiles import tiled
from comfyui_figd.networks.tiny.families import family_of, load_half
from tools import pictures
from tools.inprocess import call
from tools.layout import DATA
from tools.models import seeded

pytestmark = pytest.mark.usefixtures("short_descents")

needs_taef2 = pytest.mark.skipif(not (DATA / "taef2").exists(), reason="needs the taef2 weights under FIGD_DATA")
POCKET = kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty models/vae_approx."""
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "vae_approx", ([str(tmp_path)], set()))
    return tmp_path


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_same(ours, theirs, x):
    """In output, and in the gradient of a random projection of it."""
    x = x.clone().requires_grad_()
    outputs = ours(x), theirs(x)
    gradients = [torch.autograd.grad((y * noise(*y.shape)).sum(), x)[0] for y in outputs]
    assert (outputs[0] - outputs[1]).norm() < 1e-4 * (outputs[1] - outputs[1].mean()).norm()
    # Rounding can tip a unit that is all but zero to the other side of its rectifier.
    assert (gradients[0] - gradients[1]).norm() < 5e-3 * gradients[1].norm()


def with_biases(module):
    for name, weight in module.state_dict().items():
        if name.endswith("bias"):
            weight += 0.1 * noise(*weight.shape)
    return module


@pytest.mark.parametrize(("name", "channels"), [("taesd", 4), ("taesd3", 16), ("taeqi2_1", 64)])
def test_a_file_with_both_halves_gives_what_the_hosts_layers_give(name, channels, tmp_path):
    encoder, decoder = map(with_biases, seeded.tiny_autoencoder(name))
    save_file(seeded.as_diffusers(encoder.state_dict(), decoder.state_dict()), path := tmp_path / "both.safetensors")

    def opaque(image):
        return torch.cat([image, torch.ones_like(image[:, :1])], 1) if name == "taeqi2_1" else image

    assert_same(load_half(path, "decoder", channels), lambda latent: decoder(latent)[:, :3], noise(1, channels, 2, 3))
    assert_same(load_half(path, "encoder", channels), lambda image: encoder(opaque(image)), noise(1, 3, 32, 48))


def test_taew2_1_gives_the_still_of_the_hosts_video_module(tmp_path):
    video = with_biases(seeded.fill(taehv.TAEHV(16), 0.8))
    save_file(video.state_dict(), path := tmp_path / "taew2_1.safetensors")

    def run(half, frames):
        # All frames at once: the host's frame-by-frame path cuts the gradient between frames.
        return taehv.apply_model_with_memblocks(half, frames, True, False)[:, -1]

    assert_same(load_half(path, "decoder", 16), lambda z: run(video.decoder, z[:, None]), noise(2, 16, 2, 3))
    assert_same(load_half(path, "encoder", 16), lambda x: run(video.encoder, torch.stack([x] * 4, 1)), noise(2, 3, 16, 24))


def test_taeh3_decodes_the_still_of_the_hosts_video_module(tmp_path):
    if not hasattr(comfy.latent_formats, "MiniMaxH3Video"):
        pytest.skip("this ComfyUI is older than H3")
    video = with_biases(seeded.fill(taehv.TAEHV(24), 0.8))
    save_file(video.state_dict(), path := tmp_path / "taeh3.safetensors")

    def theirs(latent):
        return taehv.apply_model_with_memblocks(video.decoder, latent[:, None], True, False, patch_size=2, decode=True)[:, -1]

    assert_same(load_half(path, "decoder", 24), theirs, noise(2, 24, 2, 3))


@pytest.mark.parametrize(
    ("tiny", "mend"), [("taeh3", "put taeh3_decoder or taeh3"), (None, "Keep Colours need none. Use only those")]
)
def test_without_a_backward_pass_the_advice_is_one_that_can_be_followed(tiny, mend, folder, monkeypatch):
    model, vae = rescaled_pocket(1.0, 1.0)
    model.get_model_object("latent_format").taesd_decoder_name = tiny
    monkeypatch.setattr(decoders.Autoencoder, "has_backward_pass", lambda _: False)
    with pytest.raises(ValueError, match=mend):
        decoders.choose(model, vae, "auto").check_gradient()


@cache
def photo(differentiable=True):
    """The inputs of a 4-step run of the photo model."""
    image = pictures.as_tensor(pictures.sample("astronaut"), 64)
    model, vae, latent, text = call("PhotoModel", image=image, differentiable=differentiable)
    return {"model": model, "vae": vae, "latent_image": latent, "positive": text, "negative": text, "cfg": 1.0, "steps": 4}


def install_taef2(folder):
    for file in (DATA / "taef2").glob("*.pth"):
        shutil.copyfile(file, folder / file.name)


def taef2(half):
    return load_half(DATA / "taef2" / f"taef2_{half}.pth", half, 128)


@needs_taef2
@pytest.mark.parametrize("source", ["the photo model", "the host"])
def test_taef2_with_its_real_weights_gives_what_plain_torch_gives(source):
    if source == "the photo model":
        with torch.inference_mode(False):
            theirs = type(photo()["vae"].first_stage_model)(True)
    elif hasattr(taesd, "DecoderFlux2"):
        theirs = taesd.TAESD(*(str(DATA / "taef2" / f"taef2_{half}.pth") for half in ("encoder", "decoder")), 128)
    else:
        pytest.skip("this ComfyUI is older than TAEF2")
    assert_same(taef2("decoder"), lambda latent: theirs.decode(latent) / 2 + 0.5, noise(1, 128, 2, 3))
    assert_same(taef2("encoder"), lambda image: theirs.encode(2 * image - 1), kit.picture(size=(32, 48)).movedim(-1, 1))


@needs_taef2
def test_taef2_in_tiles_is_normalised_as_a_whole():
    image = F.interpolate(pictures.as_tensor(pictures.sample("astronaut"), 128).movedim(-1, 1), (32, 384))
    encoder, decoder = taef2("encoder"), taef2("decoder")
    for network, x in (encoder, image), (decoder, encoder(image)):
        assert 0 < (network(x, partial(tiled, most_cells=32)) - network(x)).norm() < 0.01 * network(x).norm()


@pytest.mark.parametrize(
    ("latent_format", "name"),
    {
        "SD15": "taesd",
        "SDXL_Playground_2_5": "taesdxl",
        "Flux": "taef1",
        "Flux2": "taef2",
        "Wan21": "taew2_1",
        "Wan22": None,
    }.items(),
)
def test_each_of_the_hosts_latents_has_its_family(latent_format, name):
    family = family_of(latent_format, getattr(comfy.latent_formats, latent_format)().taesd_decoder_name)
    assert (family and family.name) == name


def rescaled_pocket(sampler_scale, vae_scale):
    """The pocket model with a VAE whose latent is `vae_scale` times as large, which the sampler takes `sampler_scale` times."""
    model, _, vae = kit.pocket()
    model, latent_format = model.clone(), copy.copy(model.get_model_object("latent_format"))
    latent_format.scale_factor = sampler_scale
    model.add_object_patch("latent_format", latent_format)
    with torch.inference_mode():
        return model, comfy.sd.VAE(vae.get_sd() | {"vae_scale": torch.tensor(1 / vae_scale)})


@pytest.mark.parametrize("scale", [0.5, 2.0, -1.0])
def test_a_decoder_that_takes_the_latent_at_another_scale_is_caught(scale):
    with pytest.raises(ValueError, match="taepocket_decoder.safetensors does not decode as the connected VAE does"):
        decoders.choose(*rescaled_pocket(1.0, scale), "tiny")


@pytest.mark.parametrize(
    ("sampler_scale", "vae_scale"), [(1.0, 1.0), (0.25, 4.0), (0.25, 1.0)], ids=["plain", "sampler's", "VAE's"]
)
def test_a_decoder_is_given_whichever_scale_it_agrees_on(sampler_scale, vae_scale):
    decoding = decoders.choose(*rescaled_pocket(sampler_scale, vae_scale), "auto")
    image = pairing.card()
    assert decoding.tiny and not decoding.advice
    assert pairing.mismatch(decoding.differentiable_decode(decoding.full.encode(image).clone()), image) < pairing.TOLERANCE / 2


def test_playgrounds_latent_is_brought_to_sdxls_scale(folder):
    shutil.copyfile(POCKET, folder / "taesdxl_decoder.safetensors")
    model, vae = rescaled_pocket(1.0, 1 / comfy.latent_formats.SDXL().scale_factor)
    model.add_object_patch("latent_format", comfy.latent_formats.SDXL_Playground_2_5())
    decoding, image = decoders.choose(model, vae, "auto"), pairing.card()
    latent = decoding.full.encode(image).clone()
    assert pairing.mismatch(decoding.differentiable_decode(latent), image) < pairing.TOLERANCE / 2
    assert pairing.mismatch(decoding.tiny[0](latent), image) > pairing.TOLERANCE


def test_a_pairing_is_checked_once(monkeypatch):
    model, vae = rescaled_pocket(1.0, 1.0)
    decoders.choose(model, vae, "auto")
    monkeypatch.setattr(vae, "encode", None)
    assert decoders.choose(model, vae, "auto").tiny


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cut off", "is damaged"), ("taef1", "is not this model's tiny decoder"), ("taesd", "belongs to another model")],
)
def test_a_cut_off_file_or_another_familys_decoder_is_named_and_auto_takes_the_vae(fault, message, folder):
    if fault == "cut off":
        (folder / POCKET.name).write_bytes(POCKET.read_bytes()[:100_000])
    else:
        save_file(seeded.tiny_autoencoder(fault)[1].state_dict(), folder / POCKET.name)
    with pytest.raises(ValueError, match=f"Apply FIGD Guidance: .*{POCKET.name} .*{message}"):
        kit.patched(kit.palette(), options=kit.options(decoder="tiny"))
    latent, report = kit.guided(kit.palette())
    assert re.search(f"Decoder: the connected VAE. The tiny decoder cannot be used: .*{POCKET.name} .*{message}", report)
    assert torch.equal(latent, kit.guided(kit.palette(), options=kit.options(decoder="full"))[0])


def test_corrections_encode_with_the_tiny_encoder_only_if_it_agrees(folder, monkeypatch):
    shutil.copyfile(POCKET, folder / POCKET.name)
    save_file(seeded.tiny_autoencoder("taesd")[0].state_dict(), folder / "taepocket_encoder (wrong).safetensors")
    by_vae, report = kit.guided(kit.palette())
    assert "The VAE encodes" in report
    (folder / "taepocket_encoder (wrong).safetensors").unlink()
    vae = kit.pocket()[2]
    save_file(vae.first_stage_model.taesd_encoder.state_dict(), folder / "taepocket_encoder.safetensors")
    decoders.choose(kit.pocket()[0], vae, "auto")
    monkeypatch.setattr(vae, "encode", None)
    assert kit.cosine(kit.guided(kit.palette())[0] - kit.stock(), by_vae - kit.stock()) > 0.99


def energy(kind):
    inputs = {
        "Text": {"network": kit.network("clip")},
        "Palette": {},
        "Sketch": {"image": pictures.as_tensor(pictures.glass(), 96)},
        "Restore": {"image": kit.picture(), "degradation": "downscale"},
    }.get(kind, {"network": kit.network("vit"), "image": pictures.as_tensor(pictures.glass(), 96)})
    return call(f"FIGD_{kind}Energy", **inputs)[0]


@needs_taef2
@pytest.mark.parametrize("kind", ["Text", "Image", "Sketch"])
def test_a_vae_with_no_backward_pass_names_the_file_to_install_with_which_nudges_act(kind, folder):
    run = photo(differentiable=False)
    with pytest.raises(ValueError, match="FIGD KSampler: This VAE has no backward pass.*taef2_decoder.pth"):
        kit.guided(energy(kind), **run)
    install_taef2(folder)
    assert kit.gain(energy(kind), **run) < 0.99


@needs_taef2
@pytest.mark.parametrize("kind", ["Style", "Palette", "Restore"])
def test_corrections_need_neither_a_backward_pass_nor_a_download(kind, folder):
    assert kit.gain(energy(kind), **photo(differentiable=False)) < 0.8


@needs_taef2
def test_a_vae_that_misreports_its_ratio_is_measured(folder):
    run = photo.__wrapped__()
    run["vae"].upscale_ratio = 8
    assert decoders.choose(run["model"], run["vae"], "full").scale == 16
