"""Gradients through ComfyUI's own models, under inference mode."""

import comfy.model_management as management
import comfy.sd
import pytest
import torch
from comfy.taesd.taesd import TAESD

import kit
from comfyui_figd.energies.energy import draw_jitter
from comfyui_figd.host.models import gradients, memory
from comfyui_figd.host.vae import decoders
from comfyui_figd.imaging.precision import keeping_gradient_scale
from comfyui_figd.nodes.terms import to_terms
from comfyui_figd.samplers.methods import freedom
from streamed import objective_for
from tools.inprocess import call
from tools.models import seeded

on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="finite differences need full precision; test_gpu.py covers CUDA")


def pocket_decode(choice):
    decoding = decoders.choose(kit.pocket()[0], kit.pocket()[2], choice)
    management.load_models_gpu([decoding.full.vae.patcher])
    memory.load(*decoding.tiny)
    return decoding.differentiable_decode


def latent_of(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).to(management.get_torch_device())


@on_cpu
@pytest.mark.parametrize("decoder", ["tiny", "pocket", "sd15", "wan"])
@torch.inference_mode()
def test_the_latent_gradient_matches_finite_differences(decoder):
    model, _, vae = kit.pocket()
    if decoder in seeded.FAMILIES:
        model, vae = seeded.diffusion_model(decoder).model, seeded.vae(decoder)
    terms = to_terms(call("FIGD_ImageEnergy", network=kit.network("vit"), image=kit.picture())[0])[:1]
    latent = latent_of(1, vae.latent_channels, 4, 6)
    objective = objective_for(terms, latent, model, vae, "tiny" if decoder == "tiny" else "full")

    def read(latent):
        return objective.read(latent, draw_jitter(1)[0], [0])

    gradient = read(latent).gradients[:, 0]
    step = 0.02 * gradient / gradient.norm()
    change = (read(latent + step).figures.energy - read(latent - step).figures.energy) / 2
    assert change.item() == pytest.approx((gradient * step).sum().item(), rel=0.05)


@on_cpu
def test_freedoms_gradient_through_unet_cfg_and_controlnet_matches_finite_differences(monkeypatch):
    controlnet = call("ControlNetLoader", control_net_name="pocket_canny.safetensors")[0]
    texts = call(
        "ControlNetApplyAdvanced", positive=kit.text("daisy"), negative=kit.text(""), control_net=controlnet, image=kit.picture()
    )
    energies, directions, unit = [], [], freedom.unit
    monkeypatch.setattr(freedom, "unit", lambda gradient: directions.append(unit(gradient)) or directions[-1])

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
    ours = pocket_decode("tiny")
    theirs = TAESD(None, str(kit.BASE / "models" / "vae_approx" / "taepocket_decoder.safetensors")).taesd_decoder
    latent = latent_of(1, 4, 5, 7).requires_grad_()
    torch.testing.assert_close(ours(latent), theirs(latent), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(decode(latent).square().sum(), latent)[0] for decode in (ours, theirs)), atol=0.02, rtol=0.01
    )


@pytest.mark.parametrize("decoder", ["tiny", "full"])
def test_tiles_give_the_whole_pictures_gradient(decoder):
    decode = pocket_decode(decoder)
    latent = latent_of(1, 4, 22, 30).requires_grad_()
    whole, in_tiles = (torch.autograd.grad((decode(latent, cells) - 0.3).square().mean(), latent)[0] for cells in (1000, 300))
    assert kit.cosine(whole, in_tiles) > 0.995 and not torch.equal(whole, in_tiles)


def test_tiles_keep_no_activations_even_when_the_vae_is_streamed(monkeypatch):
    vae, copied = kit.pocket()[2], []
    decode = pocket_decode("full")
    monkeypatch.setattr(vae.patcher.model, "model_lowvram", True)
    monkeypatch.setattr(gradients._Aliasing, "snapshot", lambda _, tensor: copied.append(1) or tensor.detach())
    latent = latent_of(1, 4, 22, 30).requires_grad_()
    image = decode(latent, 300)
    assert not copied and torch.autograd.grad(image.sum(), latent)[0].any() and copied


class Fused(torch.nn.Module):
    """As the layers of newer hosts' Flux.2 VAE: while `fused_norm` is set, it runs a kernel that has no backward pass."""

    fails = False

    def __init__(self):
        super().__init__()
        self.fused_norm = True

    def forward(self, x):
        if self.fails:
            raise KeyError("any other error")
        return x.detach() if self.fused_norm else x


def test_a_vae_with_fused_kernels_guides_through_its_plain_ones_and_is_left_as_it_was():
    with torch.inference_mode():
        vae = comfy.sd.VAE(kit.pocket()[2].get_sd())
    vae.first_stage_model.taesd_decoder.append(layer := Fused())
    energy, choice = kit.custom(lambda view: view.image.square().mean((1, 2, 3))), kit.options(decoder="full")
    run = {"options": choice, "steps": 2}
    assert torch.equal(kit.guided(energy, vae=vae, **run)[0], kit.guided(energy, **run)[0]) and layer.fused_norm
    layer.fails = True
    with pytest.raises(KeyError):
        kit.guided(energy, vae=vae, **run)
    assert layer.fused_norm and not getattr(management, "in_training", False)


def test_a_faint_gradient_survives_half_precision():
    image = torch.rand(2, 3, 4, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(1e-12 * keeping_gradient_scale(lambda x: 3 * x.half(), image).sum(), image)
    torch.testing.assert_close(gradient, torch.full_like(image, 3e-12), atol=0, rtol=1e-3)


def test_a_saturated_reference_on_a_half_precision_network_stays_finite():
    network = kit.fresh_network("vit")
    with torch.no_grad():
        next(layer for layer in network.part("strokes").half().modules() if isinstance(layer, torch.nn.Conv2d)).weight *= 100
    latent, report = kit.guided(kit.style(network=network, image=kit.picture().round()), steps=4)
    assert latent.isfinite().all() and "Warning" not in report
