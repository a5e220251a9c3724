"""Gradients under ComfyUI's model management. Its memory flags need a process of their own: streamed.py BASE RESULT FLAGS..."""

import sys
from pathlib import Path

import torch


def workspace_for(terms, latent, model, vae, decoder):
    """With its networks loaded, as a run would have them."""
    import comfy.model_management as management

    from comfyui_figd.host.sampling import workspace
    from comfyui_figd.host.vae import decoders

    space = workspace.Workspace(terms, decoders.choose(model, vae, decoder), model, latent.shape, True, 0)
    management.load_models_gpu(space.reservation.get_models())
    return space


def objective_for(terms, latent, *pairing):
    from comfyui_figd.samplers.objective import Batch, Objective

    return Objective(terms, workspace_for(terms, latent, *pairing).codec(), Batch(torch.zeros_like(latent)))


def kicks():
    """What one guided step adds, through the full VAE alone and through the UNet too."""
    import kit

    run = {"steps": 1, "denoise": 0.5, "side": 128}
    energy = kit.custom(lambda view: (view.image - 0.9).square().mean((1, 2, 3)), start=0.0, lands=True)
    return [
        kit.guided(energy, options=kit.options(method=m, decoder="full"), **run)[0] - kit.stock(**run)
        for m in ("figd", "freedom")
    ]


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from tools.inprocess import boot

    boot(Path(sys.argv[1]), *sys.argv[3:])
    torch.save(kicks(), sys.argv[2])
