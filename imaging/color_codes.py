"""One colour, from its hex code, its CSS function or its CSS name."""

import re
from itertools import pairwise
from typing import Any

from PIL.ImageColor import colormap as NAMES

Color = tuple[float, float, float]

EXAMPLE = "Write colours like '#1A2B3C 60%, tomato, rgb(240, 230, 200)'."
NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
ALIKE = 30  # CIEDE2000. Navy to blue is 17, olive to green 19, red to orange 34


def _css(text: str) -> Any:
    import coloraide

    return coloraide.Color(text)


def to_hex(color: Color) -> str:
    return "#" + "".join(f"{round(255 * value):02x}" for value in color)


def alike(first: Color, second: Color) -> bool:
    """Whether people might give both colours one name."""
    return _css(to_hex(first)).delta_e(to_hex(second), method="2000") < ALIKE


def _hex_as_css(code: str) -> str:
    """Eight digits hold an opacity: last in CSS, first in Flutter and Android. The end that reads ff tells which."""
    digits = code.removeprefix("#").removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{8}", digits) or digits[:6] == digits[2:]:
        return f"#{digits}"
    opaque_first, opaque_last, is_css = digits.startswith("ff"), digits.endswith("ff"), code.startswith("#")
    if (opaque_first and not opaque_last) if is_css else (opaque_first == opaque_last):
        raise ValueError(
            f"'{code}' could be #{digits[2:]} with its opacity first, or #{digits[:6]} with it last. Write six digits."
        )
    return f"#{digits[2:] if opaque_first and not is_css else digits[:6]}"


def _function_as_css(code: str) -> str:
    name, parts = code.partition("(")[0].strip(), re.findall(r"[^\s,;/)]+", code.partition("(")[2].replace("°", "deg"))
    parts = parts[: 4 if name == "color" else 3]
    if len(parts) < 3:
        raise ValueError(f"'{code}' needs three numbers. {EXAMPLE}")
    fractions = [bool(re.fullmatch(NUMBER, part)) and float(part) <= 1 for part in parts]
    if name[:3] in ("rgb", "hsl") and all(fractions) and "." in "".join(parts):
        full = "255" if name.startswith("rgb") else "360 and 100"
        raise ValueError(f"'{code}' could be on a scale of 1 or of {full}. Use whole numbers, or percentages.")
    if name.startswith("hsl") and all(fractions[1:]):
        parts[1:] = [f"{100 * float(part):f}%" for part in parts[1:]]
    return f"{name}({' '.join(parts)})"


def from_code(code: str) -> Color:
    """A hex code, a CSS name or any colour function of CSS. A colour outside sRGB is mapped into it."""
    css = code if code in NAMES else _function_as_css(code) if "(" in code else _hex_as_css(code)
    try:
        color = _css(css)
        red, green, blue = (min(max(value, 0.0), 1.0) for value in color.convert("srgb").fit().coords())
    except (ValueError, OverflowError):
        raise ValueError(f"'{code[:40]}' is not a colour. {EXAMPLE}") from None
    if css[:3] in ("rgb", "hsl") and not color.in_gamut():
        raise ValueError(f"'{code}' is out of range: numbers run from 0 to 255 in rgb(), and percentages from 0 to 100.")
    return red, green, blue


def from_names(phrase: str, in_list: bool) -> list[Color]:
    """'sky blue' is one colour, and 'red white blue' three. `in_list` says that more than spaces separate this text's colours."""
    if (name := phrase.replace(" ", "")) in NAMES:
        return [from_code(name)]
    colors = [(word, from_code(word)) for word in phrase.split()]
    for (shade, first), (hue, second) in pairwise(colors):
        if hue in NAMES and shade != hue and (in_list or shade + hue in NAMES or alike(first, second)):
            raise ValueError(f"'{shade} {hue}' could be one colour or two. Write a hex code, or '{shade}, {hue}'.")
    return [color for _, color in colors]
