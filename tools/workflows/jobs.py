"""The graphs of example_workflows/. Each docstring is its template's note: a heading, then what to change. Boot the host first."""

from collections.abc import Callable

from ..inprocess import pack
from ..server import Link, node
from .columns import titled
from .examples import AURAFACE, CLIP, DINO, PICTURE, VGG, YUNET, Scene, saved, scene
from .model_files import KLEIN, QWEN_IMAGE, SD15, SDXL, Z_IMAGE

Job = Callable[[], list[Link]]
# For the note of every graph that has such a node.
ADVICE = {
    "FIGD_StyleEnergy": "On Style Energy, *weight* 0.3 is a light touch and 3 a full repainting. *color* 0 keeps the picture's own colours."
}


def picture(title: str) -> Link:
    return titled(title, "LoadImage", image=PICTURE)[0]


def preview(title: str, image: Link) -> Link:
    return titled(title, "PreviewImage", images=image)[0]


def _network(label: str) -> Link:
    titles = {
        VGG: "Style network",
        CLIP: "CLIP network",
        DINO: "DINOv2 network",
        AURAFACE: "Face network",
        YUNET: "Face detector",
    }
    return titled(titles[label], "FIGD_LoadNetwork", name=label)[0]


def _style() -> Link:
    return node("FIGD_StyleEnergy", network=_network(VGG), image=picture("Painting"), detector=_network(YUNET))[0]


def _fast() -> Link:
    return titled("Fast decoder", "FIGD_Options", decoder=pack("host.vae.decoders").DOWNLOAD)[0]


def _guided(stage: Scene, energy: Link) -> Link:
    return stage.saved(stage.guided(energy, options=_fast()))


def _patched(stage: Scene, energy: Link) -> Link:
    return node("FIGD_ApplyGuidance", model=stage.inputs["model"], vae=stage.vae, energy=energy, options=_fast())[0]


def a_photo_in_brand_colours() -> list[Link]:
    """Start here: a photo in your brand's colours
    Load a *Photo*, paste your colours into Palette Energy, and run. Skin stays as it is.
    Lower *strength* for a tint, or set *look* to flat for a poster."""
    return [saved(node("FIGD_PaintImage", image=picture("Photo"), energy=node("FIGD_PaletteEnergy")[0])[0])]


def a_photo_painted_in_a_style() -> list[Link]:
    """A photo, in a painting's style
    Load a *Photo* and a *Painting*, and run."""
    return [saved(node("FIGD_PaintImage", image=picture("Photo"), energy=_style())[0])]


def style_sdxl() -> list[Link]:
    """A painting's style on SDXL
    Load a *Painting*, type a *Prompt*, and run."""
    return [_guided(scene(SDXL, "a lighthouse on a cliff"), _style())]


def style_z_image() -> list[Link]:
    """A painting's style on Z-Image Turbo
    Load a *Painting*, type a *Prompt*, and run."""
    return [_guided(scene(Z_IMAGE, "a fox in a birch forest"), _style())]


def style_qwen_image() -> list[Link]:
    """A painting's style on Qwen-Image
    Load a *Painting*, type a *Prompt*, and run."""
    return [_guided(scene(QWEN_IMAGE, "a harbour with fishing boats"), _style())]


def style_flux2_klein() -> list[Link]:
    """A painting's style on Flux.2 klein
    Load a *Painting*, type a *Prompt*, and run. Apply FIGD Guidance works like this with any sampler.
    Give Flux2Scheduler the same width and height as *Picture size*."""
    stage = scene(KLEIN, "a cup of coffee on a wooden table")
    given = stage.inputs
    samples = node(
        "SamplerCustom",
        model=_patched(stage, _style()),
        noise_seed=given["seed"],
        sampler=node("KSamplerSelect", sampler_name=given["sampler_name"])[0],
        sigmas=node("Flux2Scheduler", steps=given["steps"])[0],
        **{name: given[name] for name in ("cfg", "positive", "negative", "latent_image")},
    )
    return [stage.saved(samples[0])]


def brand_palette() -> list[Link]:
    """A poster in exactly your brand's colours
    Paste your colours into Palette Energy, type a *Prompt*, and run. Include a dark and a light colour.
    For a shaded picture, set *look* to natural and bypass Snap to Palette."""
    stage = scene(SDXL, "a flat poster of a sunflower")
    energy = node("FIGD_PaletteEnergy", colors="#10243e 35%, #1f6f8b 25%, #ff6b57 20%, #fff1e6", look="flat")[0]
    return [saved(node("FIGD_SnapPalette", image=stage.decode(stage.guided(energy, options=_fast())), energy=energy)[0])]


def second_pass_keeps_colours() -> list[Link]:
    """A second pass that keeps its colours
    Load the *First pass*, describe it in the *Prompt*, set the *width* on *Enlarge*, and run.
    Raise the KSampler's *denoise* for more new detail, and Keep Colours' *scale* to give the colours more freedom."""
    stage = scene(SDXL, "a detailed photo")
    larger = titled("Enlarge", "ImageScale", image=picture("First pass"), upscale_method="lanczos", width=1280, height=0)[0]
    latent = node("VAEEncode", pixels=larger, vae=stage.vae)[0]
    return [stage.saved(stage.stock(model=_patched(stage, node("FIGD_KeepEnergy")[0]), latent_image=latent, denoise=0.6))]


def text() -> list[Link]:
    """Steer by a text, apart from the prompt
    Type what CLIP should see into Text Energy, and run.
    A *weight* below 0 steers away from it, and a *mask* confines it to a region."""
    return [_guided(scene(SD15, "a garden"), node("FIGD_TextEnergy", network=_network(CLIP), text="sunflowers at sunset")[0])]


def image_similarity() -> list[Link]:
    """A picture's content, in a new layout
    Load a *Reference*, and run. The *Prompt* may stay empty.
    Lower the energy's *weight* if the picture turns busy."""
    return [_guided(scene(SD15, ""), node("FIGD_ImageEnergy", network=_network(DINO), image=picture("Reference"))[0])]


def sketch() -> list[Link]:
    """A drawing's layout, with no ControlNet
    Load a *Drawing* or a photo, describe it in the *Prompt*, and run.
    Raise Sketch Energy's *weight* for a closer, plainer result."""
    energy, lines = node("FIGD_SketchEnergy", image=picture("Drawing"))[:2]
    return [_guided(scene(SD15, "a photo of a flower"), energy), preview("The lines that it follows", lines)]


def layout_map() -> list[Link]:
    """A photo's layout
    Load a *Reference* photo, type a *Prompt*, and run.
    DINOv2 keeps shapes and much of the look. For shapes alone, pick Depth Anything as the network."""
    energy, seen = titled("Map Energy", "FIGD_MapEnergy", network=_network(DINO), image=picture("Reference"))[:2]
    return [_guided(scene(SD15, "portrait photo of an old sailor"), energy), preview("The map that it follows", seen)]


def face_id() -> list[Link]:
    """A person, in a new picture
    Load a photo of the *Person*, type a *Prompt*, and run. Use only faces whose owners agree.
    Ask for a portrait that faces the camera. A face under 64 px cannot carry a likeness."""
    energy = node("FIGD_FaceEnergy", network=_network(AURAFACE), detector=_network(YUNET), image=picture("Person"))[0]
    return [_guided(scene(SDXL, "portrait photo, facing the camera"), energy)]


def colourise() -> list[Link]:
    """Colour for a black and white photo
    Load a *Grey photo*, and give *Picture size* its aspect.
    Describe the photo in the *Prompt*, and run. Name its colours, or it may stay grey."""
    energy = node("FIGD_RestoreEnergy", image=picture("Grey photo"), degradation="grayscale")[0]
    return [_guided(scene(SD15, "a colour photo, warm light, blue sky"), energy)]


JOBS = (
    a_photo_in_brand_colours,
    a_photo_painted_in_a_style,
    style_sdxl,
    style_z_image,
    style_qwen_image,
    style_flux2_klein,
    brand_palette,
    second_pass_keeps_colours,
    text,
    image_similarity,
    sketch,
    layout_map,
    face_id,
    colourise,
)
