"""Palettes as people type or paste them."""

import re
from itertools import groupby, pairwise

import torch
from torch import Tensor

from .color_codes import EXAMPLE, NUMBER, Color, from_function, from_hex, from_names, not_a_color, spellings, to_hex
from .color_labels import share_or_label, without_labels
from .color_tokens import Token, tokens_of

MOST_COLORS = 64
MOST_CHARACTERS = 8192
OTHER_SPACES = re.compile(r"\b(?:h ?s ?[lvb]|l ?a ?b|c ?m ?y ?k|b ?g ?r|hue saturation)\b")


def _color_of(code: Token) -> Color:
    if code.kind == "hex":
        return from_hex(code.text)
    return from_function(code.text if code.kind == "function" else f"rgb({', '.join(re.findall(NUMBER, code.text))})")


def _each_color_once(tokens: list[Token]) -> list[Token]:
    """Exports give a colour in several notations, such as '38 70 83 264653'. The hex code is the one that counts."""
    codes = [token for token in tokens if token.is_code]
    written = [code for code in codes if code.kind != "triple"]
    other_space = OTHER_SPACES.search(" ".join(token.text for token in tokens if token.kind == "phrase"))
    repeats = set()
    for triple in (code for code in codes if code.kind == "triple"):
        if written and (other_space or any(code.line == triple.line for code in written)):
            repeats.add(triple)
        elif other_space:
            raise ValueError(f"'{triple.text}' could be RGB or {other_space[0].upper()}. Write 'rgb(r, g, b)' or a hex code.")
    for first, second in pairwise(code for code in codes if code not in repeats):
        if first.kind != second.kind and to_hex(_color_of(first)) == to_hex(_color_of(second)):
            repeats.add(second if first.kind == "hex" or second.kind == "triple" else first)
    for triple in (code for code in codes if code.kind == "triple" and written and code not in repeats):
        raise ValueError(f"'{triple.text}' could be a colour or three shares. Write 'rgb(r, g, b)', or add '%' to each.")
    # A repeat takes the name of its notation along: 'RGB 38 70 83'.
    repeats |= {a for a, b in pairwise(tokens) if b in repeats and a.kind == "phrase" and a.field == b.field}
    return [token for token in tokens if token not in repeats]


def _values(token: Token, in_list: bool) -> list[Color] | list[float]:
    """What a token that is no code and no label stands for: a share, or the colours that it names."""
    if token.kind == "share":
        if token.text.startswith("-"):
            raise not_a_color(token.text)
        return [float(token.text.rstrip("% \t").replace(",", "."))]
    words = token.text.split()
    if re.fullmatch(NUMBER, words[-1]) and spellings(words[:-1]):
        raise share_or_label(words[-1])
    if all(re.fullmatch("[0-9a-f]{3}|[0-9a-f]{6}", word) for word in words):
        return [from_hex(word) for word in words]
    return from_names(words, in_list)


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
    pasted = tokens_of(text)
    tokens = _each_color_once(pasted)
    colors = {token: _color_of(token) for token in tokens if token.is_code}
    if len(colors) == 1 and re.fullmatch(r"\s*https?://\S+/\d+/?\s*", text):
        raise ValueError("The number in this address could be a hex code or a page's number. Paste the page's colours instead.")
    tokens = without_labels(tokens, colors)
    if pasted and not any(token.is_code or token.kind == "phrase" for token in tokens):
        raise not_a_color(pasted[0].text.split()[0])
    in_list = any(a.line == b.line and a.field != b.field for a, b in pairwise(tokens))
    groups: list[list[Color | float]] = [
        [value for token in field for value in ([colors[token]] if token.is_code else _values(token, in_list))]
        for _, field in groupby(tokens, lambda token: token.field)
    ]
    values = [value for group in groups for value in group]
    runs = [list(run) for _, run in groupby(values, type)]
    if len(runs) == 2 and len(runs[0]) == len(runs[1]):
        # A row of colours and a row of shares.
        groups = [list(pair) for pair in zip(*runs, strict=True)]
    elif any(len(group) == 1 and isinstance(group[0], float) for group in groups):
        # A share in a cell of its own belongs to its neighbour.
        groups = [values]
    return [pair for group in groups for pair in _pair(group)]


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
