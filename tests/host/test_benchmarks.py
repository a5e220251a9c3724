"""The shortcuts that the benchmarks take must not change their figures."""

from argparse import Namespace

import torch

import kit
from benchmarks import comparison, published
from benchmarks.studio import Studio


def test_the_lean_gram_energy_guides_exactly_as_the_published_one():
    energies = [published.gram_energy(kit.network("vit"), kit.picture(), lean=lean) for lean in (False, True)]
    whole, lean = (kit.guided(energy, options=published.options("mpgd"))[0] for energy in energies)
    assert torch.equal(whole, lean) and not torch.equal(whole, kit.stock())


def test_only_resume_reuses_saved_pictures_and_only_for_the_same_row_and_reference(tmp_path, monkeypatch):
    arguments = Namespace(checkpoint="pocket.safetensors", size=32, cfg=3.0, server=False, network="", out=tmp_path)
    arguments.seeds, arguments.prompts = [1], ["daisy"]
    monkeypatch.setattr(comparison, "judge", lambda *_: (0.0, 0.0, 0.0))
    studio = Studio(arguments)

    def shown(resume, row, seed, strength):
        arguments.resume = resume
        references = [kit.picture(seed)]
        return comparison.score(
            studio, lambda image: kit.palette(image=image), references, row=row, steps=3, strength=strength
        ).shown[0]

    first = shown(False, "a", 0, 1.0)
    assert torch.equal(shown(True, "a", 0, 0.1), first)
    for other in ((True, "b", 0), (True, "a", 1), (False, "a", 0)):
        assert not torch.equal(shown(*other, 0.1), first)
