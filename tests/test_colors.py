"""Palettes as people type them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from comfyui_figd.imaging.color_text import parse_colors


def read(text):
    colors, shares = parse_colors(text)
    return [
        ("".join(f"{round(255 * c):02x}" for c in color), round(100 * share))
        for color, share in zip(colors.tolist(), shares.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "#87CEFA 60%, #ff0000",
        "87cefa 60%; f00",
        "60% lightskyblue, 40% red",
        "60% lightskyblue 40% red",
        "Light Sky Blue: 60 % and RED",
        "light-sky-blue (60%) | #F00F",
        "rgb(135, 206, 250) 60%\r\nrgb(100% 0% 0%)\r\n\r\n",
        "rgba(135,206,250,0.5)=60%,hsl(0deg, 100%, 50%),",
        '\ufeff["#87cefa" 60%, “#ff0000”]',
        "#87cefa\t60,0%\n#ff0000\t40,0%",
        "#87cefa,60%\n#ff0000,40%",
        "- 0x87CEFA\u00a060％\n- ＃ff0000ff",
        "#87cefa 6% #ff0000 4%",
    ],
)
def test_every_way_of_typing_one_palette_reads_the_same(text):
    assert read(text) == [("87cefa", 60), ("ff0000", 40)]


def test_a_share_after_a_numeric_hex_code_is_not_a_decimal():
    assert read("#112233,25%,445566,75%") == [("112233", 25), ("445566", 75)]
    assert read("#123#456") == [("112233", 50), ("445566", 50)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ,\n", "empty"),
        ("red, blurple", "'blurple' is not a colour"),
        ("#12345", "'#12345' is not a colour"),
        ("red 60, blue 40", "'60' could be a share"),
        ("255, 128, 100", "'255' could be a share, a hex code or part of rgb"),
        ("rgb(0.5, 0.2, 1)", "scale of 1 or of 255"),
        ("rgb(300, 0, 0)", "out of range"),
        ("rgb(1, 2)", "three numbers"),
        ("red 100%, blue", "leaves nothing"),
        ("red 0%", "nothing usable"),
        ("red 10% 20%", "no colour of its own"),
        ("red -10%", "is not a colour"),
        ("red " * 65, "limit is 64"),
        ("x" * 9000, "limit is 8192"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        parse_colors(text)


@given(
    st.lists(st.tuples(st.tuples(*[st.integers(0, 255)] * 3), st.integers(1, 100)), min_size=1, max_size=64),
    st.sampled_from(["#{:02x}{:02x}{:02x}", "{:02X}{:02X}{:02X}", "rgb({}, {}, {})", "RGB({} {} {})"]),
    st.sampled_from([",", ", ", ";", " ", "\n", "\r\n", "\t"]),
)
def test_any_palette_survives_being_typed(entries, form, separator):
    colors, shares = parse_colors(separator.join(f"{form.format(*color)} {share}%" for color, share in entries))
    typed = torch.tensor([float(share) for _, share in entries])
    torch.testing.assert_close(colors, torch.tensor([color for color, _ in entries]) / 255)
    torch.testing.assert_close(shares, typed / typed.sum())


@given(st.text() | st.text("#0123456789abcdefrgbhsl()%,.; \n-"))
def test_any_text_gives_a_palette_or_a_plain_error(text):
    try:
        colors, shares = parse_colors(text)
    except ValueError as error:
        assert str(error).endswith(".")
    else:
        assert ((colors >= 0) & (colors <= 1)).all() and shares.sum().item() == pytest.approx(1)
