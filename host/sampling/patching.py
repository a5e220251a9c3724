"""Adding to the plan of a cloned MODEL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import nodes
from comfy.patcher_extension import WrappersMP

from ...energies.term import Term
from ...samplers.options import Options
from ..page import results
from ..vae import decoders
from .plan import Fusion, Guidance, Plan
from .run import sample_with_plan

KEY = "figd"
MOST_TERMS = 32


def _plan(model: Any) -> Plan:
    return model.get_attachment(KEY) or Plan()


def _patched(model: Any, **changes: Any) -> Any:
    plan = _plan(model)._replace(**changes)
    clone = model.clone()
    clone.set_attachments(KEY, plan)
    clone.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    clone.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, partial(sample_with_plan, plan))
    return clone


def at_strength(terms: Sequence[Term], strength: float) -> tuple[list[Term], list[str]]:
    """The terms that have something to do, with `strength` in their weights, and notes on all of them for the user."""
    terms = [term._replace(weight=term.weight * strength) for term in terms]
    notes = [] if terms else ["No energy is connected, or it is bypassed or muted." if strength else "'strength' is 0."]
    for term in terms:
        notes += [f"{term.name}: {note}" for note in term.notes]
        if term.why_idle and not term.helper:
            notes.append(f"{term.name} was skipped: {term.why_idle}.")
    return [term for term in terms if term.why_idle is None], notes


def with_guidance(
    model: Any,
    vae: Any,
    terms: Sequence[Term],
    strength: float,
    options: Options | None,
    on_report: Callable[[str], None] | None = None,
) -> Any:
    earlier = _plan(model).guidance or Guidance((), None, None, ())
    if options and earlier.options and options != earlier.options:
        raise ValueError("This model already has other FIGD Options. Connect options to one node only: they hold for all.")
    options = options or earlier.options
    added, new_notes = at_strength(terms, strength)
    active, notes = [*earlier.terms, *added], [*earlier.notes, *new_notes]
    if len(active) > MOST_TERMS:
        raise ValueError(f"This model has {len(active)} energy terms; the limit is {MOST_TERMS}. Remove some energy nodes.")
    decoding = decoders.choose(model, vae, (options or Options()).decoder) if active else None
    guidance = Guidance(tuple(active), options, decoding, tuple(notes), earlier.panels + results.own_panel())
    return _patched(model, guidance=guidance, on_report=on_report)


def with_fusion(model: Any, fusion: Fusion) -> Any:
    if _plan(model).fusion is not None:
        raise ValueError("This model is already fused. Chain the Fuse Sources nodes, and use one Joint Source Fusion.")
    return _patched(model, fusion=fusion)


def stock_sampler_inputs() -> dict[str, Any]:
    return nodes.KSampler.INPUT_TYPES()["required"]


def sample(model: Any, **settings: Any) -> dict[str, Any]:
    """The stock KSampler."""
    return nodes.KSampler().sample(model, **settings)[0]
