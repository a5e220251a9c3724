"""The pocket model re-expressed as a flow model, so that the flow path can be judged on pictures. Boot the host first."""

from typing import Any

import torch


def as_flow(model: Any, shift: float = 3.0) -> Any:
    """A flow state (1 - t) x0 + t noise is the pocket model's x0 + s noise, scaled by 1 - t, with s = t / (1 - t)."""
    from comfy import model_sampling

    class Flow(model_sampling.ModelSamplingDiscreteFlow, model_sampling.CONST):
        pass

    flow, own = Flow(), model.get_model_object("model_sampling")
    flow.set_parameters(shift=shift)

    def predict(_: Any, arguments: dict[str, Any]) -> torch.Tensor:
        x, t, conditions = arguments["input"], arguments["timestep"], arguments["c"]
        s = (t / (1 - t).clamp(min=1e-4)).view(-1, 1, 1, 1)
        signal = (1 + s**2).rsqrt()
        noisy = x * (1 + s) * signal
        network, dtype = model.model.diffusion_model, model.model.get_dtype()
        timestep = own.timestep(s.flatten().to(own.log_sigmas.device)).float().to(x.device)
        velocity = network(noisy.to(dtype), timestep, context=conditions["c_crossattn"].to(x.device, dtype))
        return signal * (noisy - s * velocity.float())

    clone = model.clone()
    clone.add_object_patch("model_sampling", flow)
    clone.set_model_unet_function_wrapper(predict)
    return clone
