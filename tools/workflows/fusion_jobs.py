"""The graphs of example_workflows/ that fuse pictures."""

from ..server import Link, node
from .columns import titled
from .examples import saved, scene
from .jobs import picture, preview
from .model_files import SD15

FOLDER = "frames"


def _three_frames(mode: str, *titles: str) -> list[Link]:
    first, second, third = map(picture, titles)
    two = titled("Fuse Sources: first two", "FIGD_FuseSources", image_a=first, image_b=second, mode=mode)[2]
    return [saved(titled("Fuse Sources: add the third", "FIGD_FuseSources", image_a=third, sources=two)[0])]


def exposure_bracket() -> list[Link]:
    """One picture from a hand-held bracket
    Load a *Dark frame*, a *Middle frame* and a *Bright frame*, and run. Shake is undone, and what moved is taken from one frame.
    For two frames, bypass a loader. For more, open the template for a folder of frames."""
    return _three_frames("exposure", "Dark frame", "Middle frame", "Bright frame")


def focus_stack() -> list[Link]:
    """One sharp picture from a focus stack
    Load a *Near frame*, a *Middle frame* and a *Far frame*, and run. Shake and focus breathing are undone.
    For two frames, bypass a loader. For more, open the template for a folder of frames."""
    return _three_frames("focus", "Near frame", "Middle frame", "Far frame")


def frames_from_a_folder() -> list[Link]:
    """One picture from a folder of frames
    Put a bracket or a focus stack in a new folder in ComfyUI/input. Press R, choose it in *Frames*, and run.
    The frames may be hand-held and in any order. Turn on *crop* to cut off what not all of them show."""
    frames = titled("Frames", "LoadImageDataSetFromFolder", folder=FOLDER)[0]
    return [saved(node("FIGD_FuseSources", image_a=frames)[0])]


def infrared_and_visible() -> list[Link]:
    """Infrared and visible light in one picture
    Load two pictures that line up, and run.
    Move *balance* toward 0 for more of the *Visible* one, or toward 1 for more of the *Infrared*."""
    image, weights = node("FIGD_FuseSources", image_a=picture("Visible"), image_b=picture("Infrared"), mode="infrared")[:2]
    return [saved(image), preview("Which picture went where", weights)]


def merge_edit() -> list[Link]:
    """An edit, back in its full-size original
    Load the *Original*, and what an edit model made of it as *Edited*. Then run. In that model's graph, its VAE Decode goes to *edited*.
    Raise *sensitivity* if a faint change is missed, and lower it if too much is taken."""
    image, mask = node("FIGD_MergeEdit", original=picture("Original"), edited=picture("Edited"))[:2]
    return [saved(image), titled("What was taken", "MaskPreview", mask=mask)[0]]


def composite_by_fusion() -> list[Link]:
    """A composite without seams
    Load a *Background*, and a *Cut-out* of the same aspect with a transparent ground. Describe both in the *Prompt*, and run.
    On Joint Source Fusion, *seam* is the width that is repainted. Lower *fidelity* to repaint the rest too."""
    stage, cut_out = scene(SD15, "a landscape photo"), picture("Cut-out")
    opaque = node("InvertMask", mask=cut_out._replace(slot=1))[0]
    sources = node("FIGD_FuseSources", image_a=picture("Background"), image_b=cut_out, mask_b=opaque, mode="blend")[2]
    model, latent = node("FIGD_JointSourceFusion", model=stage.inputs["model"], vae=stage.vae, sources=sources)[:2]
    samples = stage.stock(model=model, latent_image=latent)
    return [saved(node("FIGD_FusionDecode", samples=samples, vae=stage.vae, sources=sources)[0])]


JOBS = (exposure_bracket, focus_stack, frames_from_a_folder, infrared_and_visible, merge_edit, composite_by_fusion)
