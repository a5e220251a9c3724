"""Jobs for the second device, which needs a process of its own: on_card.py RESULT DTYPE [--novram]"""

import sys
from functools import cache, partial
from pathlib import Path

import torch

RUN = {"side": 32, "steps": 2, "cfg": 1.0, "scheduler": "simple"}


def evicting():
    """The pocket model, but in every step something unloads all else and calls the VAE, as some ControlNets do."""
    import comfy.model_management as management

    import kit

    def evict(arguments):
        loaded = management.loaded_models(only_currently_used=True)
        management.unload_all_models()
        kit.decoded(torch.zeros(1, 4, 2, 2))
        management.load_models_gpu([patcher for patcher in loaded if patcher.model is model.model])
        return arguments["denoised"]

    model = kit.pocket()[0].clone()
    model.set_model_sampler_post_cfg_function(evict)
    return model


def jobs():
    """By name, what gives a change of the picture or the latent, and a report."""
    import kit
    from tools.inprocess import call

    stock = cache(partial(kit.stock, **RUN))

    def guided(make, **inputs):
        with kit.short_descents():
            latent, report = kit.guided(kit.brief(make()), **RUN | inputs)
        return latent - stock(), report

    def painted(make):
        return call("FIGD_PaintImage", image=kit.PHOTO, energy=make())[0] - kit.PHOTO, ""

    def fused():
        halves = {"mask_a": kit.left_half(), "mask_b": 1 - kit.left_half()}
        image, _, sources, _ = call("FIGD_FuseSources", image_a=kit.PHOTO, image_b=kit.picture(), mode="blend", **halves)
        model, latent = call("FIGD_JointSourceFusion", model=kit.pocket()[0], vae=kit.pocket()[2], sources=sources, fidelity=0.5)
        samples = latent | {"samples": kit.stock(**RUN | {"model": model, "latent_image": latent})}
        return call("FIGD_FusionDecode", samples=samples, vae=kit.pocket()[2], sources=sources)[0] - image, ""

    def face():
        networks = {"network": kit.network("MobileFaceNet.onnx"), "detector": kit.network("yunet_final.pth")}
        energy = call("FIGD_FaceEnergy", image=kit.portrait("male_91", 256), **networks)[0]
        run = kit.photo_model(kit.portrait("female_90", 256)[:, 32:160, 64:192], differentiable=True) | {"steps": 2}
        latent, report = kit.guided(kit.brief(energy), **run)
        return latent - kit.guided(None, **run)[0], report

    spot = torch.zeros(1, 32, 32)
    spot[:, 8:20, 8:20] = 1
    return {
        **{kind: partial(guided, partial(kit.make, kind)) for kind in kit.ENERGIES},
        # At full weight it overshoots on so small a picture, and rounding then decides what it draws.
        "Sketch": partial(guided, partial(kit.make, "Sketch", weight=0.2)),
        **({"Face": face} if (kit.DATA / "faces").exists() else {}),
        # So small a picture holds no things, and rounding would decide among colours. "Paint Image" has several.
        "Palette": partial(guided, partial(kit.palette, "teal", "natural", skin="recolour")),
        "flat": partial(guided, partial(kit.palette, "teal")),
        "VGG in a small mask": partial(guided, lambda: kit.style(network=kit.vgg(), mask=spot, weight=0.5)),
        "evicted": lambda: guided(lambda: kit.make("Style", energy=kit.make("Text")), model=evicting()),
        "evicted, through the VAE": lambda: guided(kit.nudged, model=evicting(), options=kit.options(decoder="full")),
        "Paint Image": partial(painted, lambda: kit.make("Palette", energy=kit.make("Keep", image=kit.picture()))),
        "fusion": fused,
    }


def waits(energy):
    """How often the host waits for the device, between each two model calls of eight steps."""
    import kit
    from second_device import counts

    model, seen = kit.pocket()[0].clone(), []
    model.set_model_sampler_post_cfg_function(lambda arguments: seen.append(counts["waits"]) or arguments["denoised"])
    kit.guided(energy, model=model, **RUN | {"steps": 8})
    return torch.tensor(seen).diff()


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    import booted  # noqa: F401, I001
    import kit

    kit.install_networks()  # ONNX cannot be exported once the device is there
    import second_device

    second_device.lend_to_comfyui(half=getattr(torch, sys.argv[2]))
    management = sys.modules["comfy.model_management"]
    if "--novram" in sys.argv:
        management.vram_state = management.VRAMState.NO_VRAM
    from comfyui_figd.host.models import gradients

    def type_on_cuda(value):
        """On CUDA a tensor is no subclass. The pack leaves subclasses alone, as quantised weights are those."""
        if not isinstance(value, second_device.OnCard):
            return type(value)
        return torch.nn.Parameter if isinstance(value, torch.nn.Parameter) else torch.Tensor

    gradients.type = type_on_cuda
    results = {name: job() for name, job in jobs().items()}
    if "--novram" not in sys.argv:
        with kit.short_descents():
            plain = waits(None)
            results["waits"] = {kind: waits(kit.make(kind)) - plain for kind in ("Style", "Palette", "Text")}
    torch.save(results, sys.argv[1])
