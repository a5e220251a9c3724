"""Which words and numbers of a pasted palette are only labels.

The rule: codes are colours, and what stands beside a code, or heads the list, is a label. Anything else must be a colour or
a share. Where both readings are plausible, the error names them.
"""

import re
from difflib import get_close_matches
from itertools import groupby, pairwise

from PIL import ImageColor

from .color_codes import NUMBER, Color, alike, from_css, spellings
from .color_tokens import Token

NAMING_KEYS = ("name", "title", "label", "description", "type")


def _is_name(token: Token) -> bool:
    return token.kind == "phrase" and bool(spellings(token.text.split()))


def _label_or_color(name: Token, code: Token) -> ValueError:
    return ValueError(
        f"'{name.text}' could be a colour of its own, or the label of {code.text}. "
        f"Write a label as '{name.text}: {code.text}', and a colour as a hex code."
    )


def share_or_label(number: str) -> ValueError:
    return ValueError(f"'{number}' could be a share, or a label. Write '{number}%', or leave it out.")


def _keys(tokens: list[Token]) -> set[Token]:
    """'accent:' is a label, and so is what follows 'name:'. But 'navy: 60%' is a colour."""
    labels = set()
    for key, value in pairwise(tokens + tokens[-1:]):
        if key.is_key and key.kind in ("phrase", "number") and not (_is_name(key) and value.kind in ("share", "number")):
            labels.add(key)
            if key.text.endswith(NAMING_KEYS) and value.kind == "phrase" and value.line == key.line:
                labels.add(value)
    return labels


def _beside_codes(tokens: list[Token]) -> set[Token]:
    """Phrases with no separator between them and a code, unless each has a share of its own."""
    labels = set()
    for field in {token.field for token in tokens if token.is_code}:
        together = [token for token in tokens if token.field == field]
        codes, phrases = [t for t in together if t.is_code], [t for t in together if t.kind == "phrase"]
        if sum(token.kind == "share" for token in together) < len(codes) + len(phrases):
            if len(phrases) < len(codes) and (name := next(filter(_is_name, phrases), None)):
                raise _label_or_color(name, codes[0])
            labels.update(phrases)
    return labels


def _name_column(tokens: list[Token], colors: dict[Token, Color]) -> set[Token]:
    """One phrase for each code, in a cell or a line of its own: all before their codes, all after, or in a row above."""
    items = [token for token in tokens if token.is_code or token.kind == "phrase"]
    codes = list(colors)
    before = [a for a, b in pairwise(items) if b.is_code and not a.is_code]
    after = [b for a, b in pairwise(items) if a.is_code and not b.is_code]
    above = [token for token in items if token.line == codes[0].line - 1]
    columns = [column for column in (before, after, above) if len(column) == len(codes) > 1]
    if not columns:
        return set()
    column = max(columns, key=lambda names: sum(name.line == code.line for name, code in zip(names, codes, strict=True)))
    pairs = list(zip(column, codes, strict=True))
    rows = {code.line for name, code in pairs if name.line == code.line}
    is_table = column is above or len(rows) == len(codes)
    labels = {*column, *(token for token in items if is_table and token.line in rows and not token.is_code)}
    if not all(map(_is_name, column)):
        return labels if items[0].line != items[-1].line else set()
    describe = any(alike(from_css(spellings(name.text.split())[-1][0]), colors[code]) for name, code in pairs)
    if is_table != describe:
        raise _label_or_color(*pairs[0])
    return labels if is_table else set()


def _resembles_name(token: Token) -> bool:
    """A name, a mistyped one, or a shade that CSS lacks, such as 'dusty pink'. None may be dropped silently."""
    return _is_name(token) or bool(get_close_matches(token.text.split()[-1], ImageColor.colormap, 1, 0.8))


def _is_remark(line: list[Token], rest: list[Token], codes: list[Token]) -> bool:
    """Whether `line` is a title, a table's header or a comment. `rest` is what is not yet known to be a label in it."""
    if any(token.is_code or token.kind == "share" for token in line):
        return False
    text = " ".join(token.text for token in line)
    if text.startswith("#"):
        return not _resembles_name(line[0])
    if codes and codes[0].kind == "triple" and "red green blue" in text:
        return True
    if any(map(_resembles_name, rest)):
        return False
    if not codes:
        return bool(re.search("colou?r|palette", text))
    # Once the list has begun, a word or two on a line are rather a colour that CSS lacks.
    return line[0].line < codes[0].line or (line[0].kind == "phrase" and len(text.split()) > 2)


def _other_cells(row: list[Token], has_label: bool) -> set[Token]:
    """In a table, the words in a colour's row or at the head of a row of values."""
    words = [token for token in row if token.kind == "phrase" and not _is_name(token)]
    if has_label and sum(token.is_code for token in row) == 1:
        return set(words)
    return {token for token in words[:1] if token is row[0] and len(row) > 2 and not _resembles_name(token)}


def _numbering(line: list[Token]) -> set[Token]:
    """Numbers that count the colours, or name a tint: '1. #e3f2fd', '500, #2196f3'."""
    return {
        token
        for before, token, after in zip([None, *line], line, line[1:], strict=False)
        if token.kind == "number" and (before is None or (after.is_code and before.field != token.field == after.field))
    }


def _check_numbers(labels: list[Token]) -> None:
    """Numbers that add up to a whole are likely shares that lack their percent sign."""
    numbers = [last for token in labels if re.fullmatch(NUMBER, last := token.text.split()[-1])]
    if len(numbers) > 1 and any(abs(sum(map(float, numbers)) / whole - 1) <= 0.011 for whole in (1, 100)):
        raise share_or_label(numbers[0])


def without_labels(tokens: list[Token], colors: dict[Token, Color]) -> list[Token]:
    """`colors` holds the colour of every code among `tokens`."""
    labels = _keys(tokens)
    labels |= _beside_codes([token for token in tokens if token not in labels])
    if colors:
        labels |= _name_column([token for token in tokens if token not in labels], colors)
    lines = [list(line) for _, line in groupby(tokens, lambda token: token.line)]
    for line in lines:
        rest = [token for token in line if token not in labels]
        if _is_remark(line, rest, list(colors)):
            labels.update(line)
        elif len(lines) > 1:
            labels |= _other_cells(rest, has_label=rest != line)
        labels |= _numbering(rest)
    _check_numbers([token for token in tokens if token in labels])
    return [token for token in tokens if token not in labels]
