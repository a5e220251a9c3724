"""A pasted text, cut into colour codes, shares, numbers and phrases."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from .color_codes import NUMBER

Kind = Literal["hex", "function", "triple", "share", "number", "phrase"]

_WHOLE = rf"{NUMBER}(?!\w|\.\d|[ \t]*%)"
_BETWEEN = r'"?(?:[ \t]*[,;/|][ \t]*|[ \t]+)"?'
_PATTERNS = {
    "function": r"(?:(?:rgb|hsl)a?|hwb|(?:ok)?l(?:ab|ch)|color(?=\([a-z]))[ ]*\([^()]*\)",
    "triple": rf"(?!\d{{4}}){_WHOLE}(?:{_BETWEEN}(?!\d{{4}}){_WHOLE}){{2}}",
    "share": rf"(?:(?<!\w)-)?(?:(?:100|\d\d?),\d+|{NUMBER})[ \t]*%",
    "decimal": r"\d*\.\d+(?!\w)",
    "word": r"#?<?[^\W_]+",
    "line": r"\n",
    "field": r"[,;|、]",
    "key": r"[:=]",
    "pause": r"[\t()\[\]{}\"“”/&+]",
}
_TOKEN = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()))


@dataclass(eq=False)
class Token:
    kind: Kind
    text: str
    line: int
    field: int  # counts commas, semicolons, bars and line ends
    is_key: bool = False  # a colon or an equals sign follows

    @property
    def is_code(self) -> bool:
        return self.kind in ("hex", "function", "triple")


def _kind_of(word: str, short_codes: bool) -> Kind:
    digits = word.removeprefix("#").removeprefix("0x")
    is_hex, has_digit = bool(re.fullmatch("[0-9a-f]+", digits)), bool(re.search(r"\d", digits))
    if digits != word:
        # A mistyped code is still a code, and is refused. '#Palette' starts a comment.
        return "hex" if is_hex or has_digit else "phrase"
    if re.fullmatch(r"\d{1,4}", word):
        return "number"
    # 'ffffff' is a code and 'facade' a word. 'c85' is a code only where `short_codes` may stand without their '#'.
    is_word = (not has_digit and len(set(word)) > len(word) / 2) or (len(word) == 3 and has_digit and not short_codes)
    return "hex" if is_hex and len(word) in (3, 5, 6, 7, 8) and not is_word else "phrase"


def _plain(text: str) -> str:
    text = "".join(c for c in unicodedata.normalize("NFKC", text).lower() if unicodedata.category(c) != "Cf")
    text = re.sub(r"https?://\S+", lambda address: unquote(address[0]), "\n".join(text.splitlines()))
    text = re.sub(r"\br\W{0,3}(\d+)\W{1,4}g\W{0,3}(\d+)\W{1,4}b\W{0,3}(\d+)", r"(\1 \2 \3)", text)  # R38 G70 B83
    # Some palette sites run their codes together.
    return re.sub(r"\b(?:[0-9a-f]{6}){3,}\b", lambda run: " ".join(re.findall("......", run[0])), text)


def tokens_of(text: str) -> list[Token]:
    """Words that follow each other make one phrase, with any number among them: 'Pantone 286 C'."""
    text = _plain(text)
    # Beside '#1a2b3c' or 'm54', 'c85' is an amount of cyan.
    short_codes = not re.search(r"#[0-9a-f]{6}|\b[g-z]\d", text)
    tokens: list[Token] = []
    line, field, in_phrase = 0, 0, False
    for match in _TOKEN.finditer(text):
        group = match.lastgroup
        line += group == "line"
        field += group in ("line", "field")
        if group == "key" and tokens:
            tokens[-1].is_key = True
        if group in ("line", "field", "key", "pause") or match[0] == "and":
            in_phrase = False
            continue
        kinds: dict[str | None, Kind] = {"function": "function", "triple": "triple", "share": "share", "decimal": "number"}
        kind = kinds.get(group) or _kind_of(match[0], short_codes)
        if in_phrase and kind in ("phrase", "number"):
            tokens[-1].text += f" {match[0]}"
        else:
            tokens.append(Token(kind, match[0], line, field))
            in_phrase = kind == "phrase"
    return tokens
