"""Colours as people type them."""

import re
import unicodedata

import torch
from PIL import ImageColor
from torch import Tensor

MOST_COLORS = 64
MOST_CHARACTERS = 8192
EXAMPLE = "Write colours like '#1A2B3C 60%, tomato, rgb(240, 230, 200)'."

Color = tuple[float, float, float]

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TOKEN = re.compile(
    rf"(?P<call>(?:rgb|hsl)a?\s*\([^()]*\))|(?P<share>(?:\d{{1,2}},\d{{1,2}}|{_NUMBER})[ \t]*%)"
    r"|(?P<gap>[,;|\n])|(?P<word>#?[^\s,;|:=()\[\]{}\"'“”‘’`#]+|#)"
)


def _from_call(text: str) -> Color:
    kind, _, inside = text[:-1].partition("(")
    parts = re.split(r"[\s,;/]+", inside.replace("deg", "").replace("°", "").strip())
    if len(parts) not in (3, 4) or not all(re.fullmatch(_NUMBER + "%?", part) for part in parts):
        raise ValueError(f"'{text}' needs three numbers. {EXAMPLE}")
    values = [float(part.rstrip("%")) for part in parts[:3]]
    if kind.startswith("hsl"):
        if max(values[1:]) > 100:
            raise ValueError(f"'{text}' is out of range: saturation and lightness run from 0 to 100%.")
        return _from_css(f"hsl({values[0] % 360:f},{values[1]:f}%,{values[2]:f}%)")
    if "%" not in inside and max(values) <= 1 and any("." in part for part in parts[:3]):
        raise ValueError(f"'{text}' could be on a scale of 1 or of 255. Use whole numbers from 0 to 255, or percentages.")
    red, green, blue = (value / (100 if part.endswith("%") else 255) for value, part in zip(values, parts, strict=False))
    if max(red, green, blue) > 1:
        raise ValueError(f"'{text}' is out of range: each number runs from 0 to 255.")
    return red, green, blue


def _from_css(text: str) -> Color:
    red, green, blue = ImageColor.getrgb(text)[:3]
    return red / 255, green / 255, blue / 255


def _from_word(word: str) -> Color:
    if re.fullmatch(r"\d{1,4}(\.\d+)?", word):
        raise ValueError(f"'{word}' could be a share, a hex code or part of rgb(). Write '{word}%', '#{word}' or 'rgb(r, g, b)'.")
    if code := re.fullmatch(r"(?:#|0x)?([0-9a-f]{3}|[0-9a-f]{6}|[0-9a-f]{8})\.?|#([0-9a-f]{4})", word):
        return _from_css(f"#{code[1] or code[2]}")
    name = re.sub(r"[-_]|\.$", "", word)
    if name in ImageColor.colormap:
        return _from_css(name)
    raise ValueError(f"'{word[:40]}' is not a colour. {EXAMPLE}")


def _join_names(text: str) -> str:
    """'light sky blue' is one CSS colour, not three."""
    for words in (4, 3, 2):
        for match in re.finditer(rf"\b(?=([a-z]+(?:[ \t]+[a-z]+){{{words - 1}}})\b)", text):
            if (name := "".join(match[1].split())) in ImageColor.colormap:
                text = text.replace(match[1], name)
    return text


def _pair(tokens: list[Color | float]) -> list[tuple[Color, float | None]]:
    """Match the shares between two separators with their colours: all after them, or all before."""
    before = isinstance(tokens[0], float)
    pairs: list[tuple[Color, float | None]] = []
    for token in reversed(tokens) if before else tokens:
        if isinstance(token, tuple):
            pairs.append((token, None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = pairs[-1][0], token
        else:
            raise ValueError(f"The share {token:g}% has no colour of its own. {EXAMPLE}")
    return pairs[::-1] if before else pairs


def _entries(text: str) -> list[tuple[Color, float | None]]:
    text = "".join(c for c in unicodedata.normalize("NFKC", text).lower() if unicodedata.category(c) != "Cf")
    groups: list[list[Color | float]] = [[]]
    for match in _TOKEN.finditer(_join_names(text.replace("\r", "\n").replace("、", ","))):
        if match["gap"]:
            groups.append([])
        elif match["share"]:
            groups[-1].append(float(match[0].rstrip("% \t").replace(",", ".")))
        elif match[0] not in ("and", "&", "-", "–", "—", "*", "•", "+", "/"):
            groups[-1].append(_from_call(match[0]) if match["call"] else _from_word(match[0]))
    tokens = [token for group in groups for token in group]
    # A share in a cell of its own, as a spreadsheet pastes it, belongs to its neighbour.
    if any(len(group) == 1 and isinstance(group[0], float) for group in groups):
        groups = [tokens]
    return [pair for group in groups if group for pair in _pair(group)]


def typed_colors(text: str) -> list[tuple[Color, float | None]]:
    """Each colour with the share, in percent, that was typed for it."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"The palette has {len(text)} characters; the limit is {MOST_CHARACTERS}.")
    entries = _entries(text)
    if not entries:
        raise ValueError(f"The palette is empty. Connect an image, or type colours. {EXAMPLE}")
    if len(entries) > MOST_COLORS:
        raise ValueError(f"The palette has {len(entries)} colours; the limit is {MOST_COLORS}. Connect an image instead.")
    return entries


def shares_of(entries: list[tuple[Color, float | None]]) -> Tensor:
    """Shares (N,) that sum to 1. Colours without a share split what the others leave."""
    given = [share for _, share in entries if share is not None]
    unshared = len(entries) - len(given)
    if unshared and sum(given) >= 100:
        raise ValueError(f"The shares add up to {sum(given):g}%, which leaves nothing for the colours without one. Lower them.")
    shares = torch.tensor([(100 - sum(given)) / unshared if share is None else share for _, share in entries])
    if not 0 < shares.sum() < float("inf"):
        raise ValueError("The shares add up to nothing usable. Give at least one colour a share between 1% and 100%.")
    return shares / shares.sum()


def parse_colors(text: str) -> tuple[Tensor, Tensor]:
    """Colours (N, 3), and their shares."""
    entries = typed_colors(text)
    return torch.tensor([color for color, _ in entries]), shares_of(entries)
