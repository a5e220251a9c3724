"""Palettes as people type or paste them.

The text is split into entries. An entry's colour is its best code, and its words are a label. Only an entry with no code is
read as a name. Where a word or a number could mean two things, the error quotes it.
"""

import re
import unicodedata
from difflib import get_close_matches
from itertools import groupby, pairwise
from typing import NamedTuple
from urllib.parse import unquote

import torch
from torch import Tensor

from .color_codes import EXAMPLE, NAMES, NUMBER, Color, alike, from_code, from_names
from .color_codes import to_hex as to_hex

MOST_COLORS = 64
MOST_CHARACTERS = 8192
CODES = ("hex", "function", "triple")  # the best first
ROUNDING = 3.5 / 255  # by which two notations of one colour may differ

_WHOLE = r"\d{1,3}(?!\w|\.\d| *%)"
_PATTERNS = {
    "function": r"(?:(?:rgb|hsl)a?|hwb|(?:ok)?l(?:ab|ch)|color(?=\([a-z])) *\([^()]*\)",
    # Pantone, CMYK and other labelled values, which count only as a repeat of a code.
    "ink": r"(?:pantone|pms)\W{0,3}(?:[a-z]+ ){0,2}\d[\d-]*(?: ?(?:[cu]p?|tcx)\b)?|c\W{0,3}\d+(?:\W{1,4}[myk]\W{0,3}\d+){3}%?"
    r"|cmyk(?:\W{1,5}\d+){4}%?|(?:hs[lvb]|lab)(?:\W{1,5}\d+){3}%?",
    # Three numbers or more, with the same gap between them.
    "triple": rf"{_WHOLE}(?P<gap>\"?(?:[ \t]*[,;/|][ \t]*|[ \t])\"?)[ \t]*{_WHOLE}(?:(?P=gap)[ \t]*{_WHOLE})+",
    "share": rf"(?:(?<!\w)-)?(?:(?:100|\d\d?),\d+|{NUMBER})[ \t]*%",
    # A mistyped code is still a code, so that it is refused and not taken for a label.
    "hex": r"(?:#|0x)(?:[0-9a-f]+\b|\w*\d\w*)|(?!facade|decade)(?:[0-9a-f]{6}|(?=[a-f]*\d)[0-9a-f]{5,8}|[a-f]\d\d)\b",
    "number": rf"{NUMBER}\b",
    "key": r"[:=]",
    "comma": r"[,;|、+]|&(?!\w+=)|and\b",
    "filler": r"(?:hex|rgb|share)\b",
    # Words in a row, with any number among them, up to the next code or share.
    "words": r"<?[^\W_]+(?:[ ._-]+(?:(?!(?:and|hex|rgb|cmyk|pantone|pms|[0-9a-f]{6})\b)[^\W\d_]+\b(?!\()|\d{1,4}\b(?! ?%|[., ]+\d)))*",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_REWRITES = {
    r"\br\W{0,3}(\d+)\W{1,4}g\W{0,3}(\d+)\W{1,4}b\W{0,3}(\d+)": r"(\1 \2 \3)",  # R38 G70 B83
    r"([0-9a-f]{6})(?=(?:[0-9a-f]{6})+\b)": r"\1 ",  # as some palette sites join their codes
    r"(?s)^gimp palette.*?\n(?=[ \t]*\d)": "",  # the head of a .gpl file
    r"\bred\W+green\W+blue\b(?=.*\n.*\d+\W+\d+\W+\d)": "",  # the head of a table
    r"\b(?:name|title|label|description|type)\"?[ \t]*[:=][ \t]*(?:\"[^\"\n]*\"|[a-z ]*\b)": "",
    r"(?m)^[ \t]*\d+(?:[.)] |[,;\t](?=[a-z ]+[,;\t]))|/\*.*?\*/|```[a-z]*$": "",  # row numbers, comments and fences
}


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    cell: int  # counts commas and line ends


Entry = list[Token]


def _of(tokens: list[Token], *kinds: str) -> list[Token]:
    return [token for token in tokens if token.kind in kinds]


def _color(code: Token) -> Color:
    return from_code(f"rgb({code.text})".replace('"', "").replace("|", " ") if code.kind == "triple" else code.text)


def _tokens(text: str) -> list[Token]:
    """A key, such as 'accent:', is left out. But 'navy: 60%' is a colour."""
    text = "".join(c for c in unicodedata.normalize("NFKC", text).lower() if unicodedata.category(c) != "Cf")
    text = re.sub(r"https?://\S+", lambda address: unquote(address[0]), "\n".join(text.strip().splitlines()))
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    tokens: list[Token] = []
    for line, row in enumerate(text.splitlines()):
        cell, last = MOST_CHARACTERS * line, None
        for match in _TOKEN.finditer(row):
            kind = str(match.lastgroup)
            cell += kind == "comma"
            if kind == "key" and last in ("words", "number") and not re.match(rf"\s*{NUMBER}\s*%", row[match.end() :]):
                tokens.pop()
            elif kind not in ("key", "comma", "filler"):
                tokens.append(Token(kind, re.sub("[_-]", " ", match[0]) if kind == "words" else match[0], line, cell))
            last = kind
    return tokens


def _best_codes(tokens: list[Token]) -> list[Token]:
    """Brand guides give a colour in several notations. Only the best stays."""
    heads = " ".join(token.text for token in _of(tokens, "words"))
    other_space = re.search(r"\b(?:h ?s ?[lvb]|l ?a ?b|c ?m ?y ?k|b ?g ?r|hue saturation)\b", heads)
    triples, written = _of(tokens, "triple"), _of(tokens, "hex", "function")
    unread = [token for token in triples if other_space or len(re.findall(r"\d+", token.text)) > 3]
    if unread and not written:
        space = other_space[0].upper() if other_space else "something else"
        raise ValueError(f"'{unread[0].text}' could be RGB or {space}. Write 'rgb(r, g, b)' or a hex code.")
    spare = {*unread, *_of(tokens, "ink")}
    for pair in pairwise(token for token in _of(tokens, *CODES) if token not in spare):
        if pair[0].kind != pair[1].kind and all(abs(a - b) < ROUNDING for a, b in zip(*map(_color, pair), strict=True)):
            spare.add(max(pair, key=lambda code: CODES.index(code.kind)))
    tokens, inks = [token for token in tokens if token not in spare], _of(tokens, "ink")
    if written and (loose := _of(tokens, "triple")):
        raise ValueError(f"'{loose[0].text}' could be a colour or three shares. Write 'rgb(r, g, b)', or add '%' to each.")
    for ink in inks:
        if len({other.text.rstrip("cu ") for other in inks if other.text[0] == ink.text[0]}) > len(_of(tokens, *CODES)):
            raise ValueError(f"Colours such as '{ink.text}' have no exact value on a screen. Give each its hex code.")
    return tokens


def _is_remark(line: Entry) -> bool:
    """A title, a table's head or a sentence. A mistyped name, or one that CSS lacks, as 'dusty pink', is none."""
    if any(
        token.kind != "words" or get_close_matches(token.text.rstrip("0123456789 ").split()[-1], NAMES, 1, 0.8) for token in line
    ):
        return False
    text = " ".join(token.text for token in line)
    return len(text.split()) > (2 if line[0].line else 1) or bool(re.search("colou?r|palette|name|root|resources", text))


def _entries(tokens: list[Token]) -> list[Entry]:
    """In a table or a brand guide, where every code has a label, an entry is a line or a few. In a list, it ends at a comma."""
    lines = [list(line) for _, line in groupby(tokens, lambda token: token.line)]
    plain = [line for line in lines if not _is_remark(line)] or lines
    for kept in (plain, lines):
        entries: list[Entry] = []
        for line in kept:
            if not entries or _of(entries[-1], *CODES) and (_of(line, *CODES) or line[0].kind == entries[-1][0].kind):
                entries.append([])
            entries[-1] += line
        coded = [entry for entry in entries if _of(entry, *CODES)]
        has_heading = len(entries) == 1 and len(plain) > 1 and not _of(plain[0], *CODES)
        if (len(coded) > 1 or coded and has_heading) and all(len(_of(e, "words")) >= len(_of(e, *CODES)) for e in coded):
            return [entry for entry in entries if not _is_remark(entry)]
    return [list(cell) for line in plain for _, cell in groupby(line, lambda token: token.cell)]


def _check_labels(entry: Entry, trust_own_line: bool) -> None:
    """A label that names another colour than its code's may be a colour of its own. But a brand's 'Plum' need not be CSS's."""
    codes = _of(entry, *CODES)
    for word in _of(entry, "words"):
        joined, parts = word.text.replace(" ", ""), word.text.split()
        names = [joined] if joined in NAMES else parts if set(parts) <= set(NAMES) else []
        if trust_own_line and word.line == codes[0].line:
            continue
        if not all(any(alike(from_code(name), _color(code)) for code in codes) for name in names):
            raise ValueError(
                f"'{word.text}' could be a colour of its own, or the label of {codes[-1].text}. "
                f"Write a label as '{word.text}: {codes[-1].text}', and a colour as a hex code."
            )


def _values(token: Token, in_list: bool) -> list[Color] | list[float]:
    if token.kind == "share" and not token.text.startswith("-"):
        return [float(token.text.rstrip("% \t").replace(",", "."))]
    if token.kind not in CODES and re.fullmatch(NUMBER, number := token.text.split()[-1]):
        raise ValueError(f"'{number}' could be a share, or a label. Write '{number}%', or leave it out.")
    return from_names(token.text, in_list) if token.kind == "words" else [_color(token)]


def _with_shares(entries: list[list[Color | float]]) -> list[tuple[Color, float | None]]:
    """As many shares as colours pair off in order. Otherwise a share goes to the colour before it, or after it if it leads."""
    colors = [value for entry in entries for value in entry if isinstance(value, tuple)]
    shares = [value for entry in entries for value in entry if isinstance(value, float)]
    if len(shares) == len(colors):
        return list(zip(colors, shares, strict=True))
    pairs: list[tuple[Color, float | None]] = []
    for entry in entries:
        if isinstance(entry[0], float) and len(entry) > 1:
            entry = [entry[1], entry[0], *entry[2:]]
        for value in entry:
            if isinstance(value, tuple):
                pairs.append((value, None))
            elif pairs and pairs[-1][1] is None:
                pairs[-1] = pairs[-1][0], value
            else:
                raise ValueError(f"The share {value:g}% has no colour of its own. {EXAMPLE}")
    return pairs


def typed_colors(text: str) -> list[tuple[Color, float | None]]:
    """Each colour with the share, in percent, that was typed for it."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"The palette has {len(text)} characters; the limit is {MOST_CHARACTERS}.")
    if re.fullmatch(r"\s*https?://\S+/\d{1,11}/?\s*", text):
        raise ValueError("The number in this address could be a hex code or a page's number. Paste the page's colours instead.")
    entries = _entries(_best_codes(_tokens(text)))
    # In 'red 50% #00ff00 50%' the word has a share of its own, so it is no label.
    labelled = [entry for entry in entries if _of(entry, *CODES) and len(_of(entry, "share")) < len(_of(entry, "words", *CODES))]
    for entry in labelled:
        _check_labels(entry, len(labelled) > 1 and all(_of(each, "words") and each[0].cell == each[-1].cell for each in labelled))
    entries = [_of(entry, "share", "number", *CODES) if entry in labelled else entry for entry in entries]
    pairs = _with_shares([[value for token in entry for value in _values(token, len(entries) > 1)] for entry in entries])
    if not pairs:
        raise ValueError(f"The palette is empty. Connect an image, or type colours. {EXAMPLE}")
    if len(pairs) > MOST_COLORS:
        raise ValueError(f"The palette has {len(pairs)} colours; the limit is {MOST_COLORS}. Connect an image instead.")
    return pairs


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
