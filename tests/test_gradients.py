"""Gradients through ComfyUI's own models, under inference mode."""

import comfy.model_management as management
import pytest
import torch
from comfy.taesd.taesd import TAESD

import kit
from comfyui_figd.energies.view import draw_jitter, keeping_gradient_scale
from comfyui_figd.host import decoders, gradients, memory
from comfyui_figd.host.probe import BatchProbe, modules_of
from comfyui_figd.imaging.tiles import tiled
from comfyui_figd.nodes.terms import to_terms
from comfyui_figd.samplers import published
from tools import seeded
from tools.inprocess import call

on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="finite differences need full precision; test_gpu.py covers CUDA")


def loaded(decoding, terms=()):
    management.load_models_gpu([decoding.patcher, *map(memory.managed, modules_of(terms, decoding))])
    memory.thaw(modules_of(terms, decoding))
    return decoding


def latent_of(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).to(management.get_torch_device())


@on_cpu
@pytest.mark.parametrize("decoder", ["tiny", "pocket", "sd15", "wan"])
@torch.inference_mode()
def test_the_latent_gradient_matches_finite_differences(decoder):
    model, _, vae = kit.pocket()
    if decoder in seeded.FAMILIES:
        model, vae = seeded.diffusion_model(decoder).model, seeded.vae(decoder)
    terms = to_terms(kit.style())
    decoding = loaded(decoders.choose(model, vae, "tiny" if decoder == "tiny" else "full"), terms)
    latent, jitter = latent_of(1, vae.latent_channels, 4, 6), draw_jitter(1)[0]
    probe = BatchProbe(terms, decoding, latent, shortcut=False)
    for k, gradient in enumerate(probe(latent, jitter, (0, 1)).gradients.unbind(1)):
        step = 0.02 * gradient / gradient.norm()
        change = (probe.measure(latent + step, jitter) - probe.measure(latent - step, jitter))[0, k] / 2
        assert change.item() == pytest.approx((gradient * step).sum().item(), rel=0.05)


@on_cpu
def test_freedoms_gradient_through_unet_cfg_and_controlnet_matches_finite_differences(monkeypatch):
    controlnet = call("ControlNetLoader", control_net_name="pocket_canny.safetensors")[0]
    texts = call(
        "ControlNetApplyAdvanced", positive=kit.text("daisy"), negative=kit.text(""), control_net=controlnet, image=kit.picture()
    )
    energies, directions, kick = [], [], published.freedom_kick
    monkeypatch.setattr(
        published, "freedom_kick", lambda direction, *rest: directions.append(direction) or kick(direction, *rest)
    )

    def loss(view):
        energies.append((view.image - 0.9).square().mean((1, 2, 3)))
        return energies[-1]

    def first_energy(latent):
        energies.clear()
        run = {"positive": texts[0], "negative": texts[1], "latent_image": {"samples": latent}, "steps": 1, "denoise": 0.5}
        kit.guided(kit.custom(loss, start=0.0), options=kit.options(method="freedom"), **run)
        return energies[0].item()

    latent, other = latent_of(2, 4, 8, 8).split(1)
    first_energy(latent)
    along = directions[0].clone()
    across = other - along * (other * along).mean()
    slopes = [first_energy(latent + 0.003 * way) - first_energy(latent - 0.003 * way) for way in (along, across)]
    assert slopes[0] > 0 and abs(slopes[1]) < 0.01 * slopes[0]


@on_cpu
def test_our_tiny_decoder_is_comfyuis_in_value_and_gradient():
    ours = loaded(decoders.choose(kit.pocket()[0], kit.pocket()[2], "tiny")).decode
    theirs = TAESD(None, str(kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors")).taesd_decoder
    latent = latent_of(1, 4, 5, 7).requires_grad_()
    torch.testing.assert_close(ours(latent), theirs(latent), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(decode(latent).square().sum(), latent)[0] for decode in (ours, theirs)), atol=0.02, rtol=0.01
    )


@pytest.mark.parametrize("decoder", ["tiny", "full"])
def test_tiles_give_the_whole_pictures_gradient(decoder):
    decode = loaded(decoders.choose(kit.pocket()[0], kit.pocket()[2], decoder)).decode
    latent = latent_of(1, 4, 22, 30).requires_grad_()
    whole, in_tiles = (
        torch.autograd.grad((way(latent) - 0.3).square().mean(), latent)[0] for way in (decode, tiled(decode, 300))
    )
    assert kit.cosine(whole, in_tiles) > 0.995 and not torch.equal(whole, in_tiles)


def test_tiles_keep_no_activations_even_when_the_vae_is_streamed(monkeypatch):
    vae, copied = kit.pocket()[2], []
    decode = loaded(decoders.choose(kit.pocket()[0], vae, "full")).decode
    monkeypatch.setattr(vae.patcher.model, "model_lowvram", True)
    monkeypatch.setattr(gradients._Aliasing, "snapshot", lambda _, tensor: copied.append(1) or tensor.detach())
    latent = latent_of(1, 4, 22, 30).requires_grad_()
    image = tiled(decode, 300)(latent)
    assert not copied and torch.autograd.grad(image.sum(), latent)[0].any() and copied


def test_a_faint_gradient_survives_half_precision():
    image = torch.rand(2, 3, 4, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(1e-12 * keeping_gradient_scale(lambda x: 3 * x.half(), image).sum(), image)
    torch.testing.assert_close(gradient, torch.full_like(image, 3e-12), atol=0, rtol=1e-3)


def test_a_saturated_reference_on_a_half_precision_network_stays_finite():
    network = kit.fresh_network("vit")
    with torch.no_grad():
        next(layer for layer in network.part("texture").half().modules() if isinstance(layer, torch.nn.Conv2d)).weight *= 100
    latent, report = kit.guided(kit.style(network=network, image=torch.tensor([1.0, 0, 1]).expand(1, 64, 64, 3)), steps=4)
    assert latent.isfinite().all() and "Warning" not in report
