"""One colour, from its hex code, its CSS function or its CSS name."""

import re
from functools import cache
from itertools import pairwise

from PIL import ImageColor

Color = tuple[float, float, float]

EXAMPLE = "Write colours like '#1A2B3C 60%, tomato, rgb(240, 230, 200)'."
NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
HUES = {"red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "gray", "grey", "white"}
LONGEST_NAME = 4  # words, in 'light golden rod yellow'
ALIKE = 30  # CIEDE2000. Navy to blue is 17, olive to green 19, red to orange 34


def not_a_color(text: str) -> ValueError:
    return ValueError(f"'{text[:40]}' is not a colour. {EXAMPLE}")


def from_css(text: str) -> Color:
    red, green, blue = ImageColor.getrgb(text)[:3]
    return red / 255, green / 255, blue / 255


def to_hex(color: Color) -> str:
    return "#" + "".join(f"{round(255 * value):02x}" for value in color)


def alike(first: Color, second: Color) -> bool:
    """Whether people might give both colours one name."""
    import coloraide

    return coloraide.Color(to_hex(first)).delta_e(to_hex(second), method="2000") < ALIKE


def from_hex(code: str) -> Color:
    """Eight digits hold an opacity: last in CSS, first in Flutter and Android. The end that reads ff tells which."""
    digits = code.removeprefix("#").removeprefix("0x")
    if not re.fullmatch(r"[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8}", digits):
        raise not_a_color(code)
    if len(digits) == 8 and digits[:6] != digits[2:]:
        opaque_first, opaque_last = digits.startswith("ff"), digits.endswith("ff")
        is_css = code.startswith("#")
        if (opaque_first and not opaque_last) if is_css else (opaque_first == opaque_last):
            raise ValueError(
                f"'{code}' could be #{digits[2:]} with its opacity first, or #{digits[:6]} with it last. Write the six digits."
            )
        digits = digits[2:] if opaque_first and not is_css else digits[:6]
    return from_css(f"#{digits}")


def from_function(text: str) -> Color:
    """Any colour function of CSS, such as rgb(), hsl() or oklch(). A colour outside sRGB is mapped into it."""
    import coloraide

    name, _, inside = text[:-1].replace("°", "deg").partition("(")
    name, parts = name.strip(), re.findall(r"[^\s,;/]+", inside)
    parts = parts[: 4 if name == "color" else 3]
    if len(parts) < 3:
        raise ValueError(f"'{text}' needs three numbers. {EXAMPLE}")
    plain = [float(part) for part in parts if re.fullmatch(NUMBER, part)]
    if name[:3] in ("rgb", "hsl") and len(plain) == 3 and max(plain) <= 1 and any("." in part for part in parts):
        full = "255" if name.startswith("rgb") else "360 and 100"
        raise ValueError(f"'{text}' could be on a scale of 1 or of {full}. Use whole numbers, or percentages.")
    if name.startswith("hsl") and all(re.fullmatch(NUMBER, part) and float(part) <= 1 for part in parts[1:]):
        parts[1:] = [f"{100 * float(part):f}%" for part in parts[1:]]
    try:
        color = coloraide.Color(f"{name}({' '.join(parts)})")
        red, green, blue = (min(max(value, 0.0), 1.0) for value in color.convert("srgb").fit().coords())
    except (ValueError, OverflowError):
        raise not_a_color(text) from None
    if name[:3] in ("rgb", "hsl") and not color.in_gamut():
        raise ValueError(f"'{text}' is out of range: numbers run from 0 to 255 in rgb(), and percentages from 0 to 100.")
    return red, green, blue


def spellings(words: list[str]) -> list[tuple[str, ...]]:
    """Up to two ways to read all of `words` as CSS names: with the fewest spaces closed up, and with the most."""

    @cache
    def from_word(start: int) -> list[tuple[str, ...]]:
        if start == len(words):
            return [()]
        names = {end: "".join(words[start:end]) for end in range(start + 1, min(start + LONGEST_NAME, len(words)) + 1)}
        found = [(name, *rest) for end, name in names.items() if name in ImageColor.colormap for rest in from_word(end)]
        return found[:1] + found[1:][-1:]

    # From the end, so that a long text cannot recurse deeply.
    return [from_word(start) for start in range(len(words), -1, -1)][-1]


def from_names(words: list[str], in_list: bool) -> list[Color]:
    """The colours that `words` name. `in_list` says that commas separate this text's colours, so spaces hardly do."""
    text, readings = " ".join(words), spellings(words)
    if not readings:
        raise not_a_color(next((word for word in words if word not in ImageColor.colormap), text))
    names = readings[-1]
    if len(names) > 1 and len(readings) > 1:
        first, second = (", ".join(reading) for reading in readings)
        raise ValueError(f"'{text}' could be '{first}' or '{second}'. Put commas between the colours.")
    for shade, hue in pairwise(names):
        if in_list or (shade not in HUES and hue in HUES and alike(from_css(shade), from_css(hue))):
            raise ValueError(f"'{shade} {hue}' could be one colour or two. Write '{shade}' or a hex code, or '{shade}, {hue}'.")
    return [from_css(name) for name in names]
