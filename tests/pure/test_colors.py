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
        "#87cefa\t#ff0000\n60%\t40%",
        "Hex,#87cefa,#ff0000\nShare,60%,40%",
        "Colour,Share\nlightskyblue,60%\nred,40%",
        "Sky 60% #87cefa\nRed 40% #ff0000",
        "135,206,250,60%\n255,0,0,40%",
    ],
)
def test_every_way_of_typing_one_palette_reads_the_same(text):
    assert read(text) == [("87cefa", 60), ("ff0000", 40)]


@pytest.mark.parametrize(
    "text",
    [
        "Navy #0A1F44\nCoral #FF6B57",
        "Navy Blue #0A1F44 Coral Red #FF6B57",
        "--navy: #0a1f44;\n--coral: #ff6b57;",
        ":root {\n  /* brand */\n  --blue-900: #0a1f44;\n  --red-400: rgb(255 107 87);\n}",
        '{"navy": "#0a1f44", "coral": "#ff6b57"}',
        '{"blue": {"50": "#0a1f44", "100": "#ff6b57"}}',
        '[{"name": "Navy", "hex": "0a1f44", "rgb": [10, 31, 68]}, {"name": "Coral", "hex": "ff6b57", "rgb": [255, 107, 87]}]',
        '<color name="navy">#0A1F44</color>\n<color name="coral">#FF6B57</color>',
        "#0A1F44 (Navy), #FF6B57 (Coral)",
        "1. Navy – #0A1F44\n2. Coral – #FF6B57",
        "0xFF0A1F44, 0xffff6b57",
        "const navy = Color(0xFF0A1F44);\nconst coral = Color(0xFFFF6B57);",
        "https://example.com/palette/0a1f44-ff6b57",
        "https://example.com/?colors=%230a1f44-%23ff6b57&fonts=Inter",
        "Name\tHex\nNavy\t#0A1F44\nCoral\t#FF6B57",
        "Name,Hex,Use\nNavy,#0A1F44,headings\nCoral,#FF6B57,buttons and links",
        "Hex;Name\n0A1F44;Deep sea\nFF6B57;Coral",
        "| Name | Hex |\n|---|---|\n| Navy | `#0A1F44` |\n| Coral | `#FF6B57` |",
        "Navy\tCoral\n#0A1F44\t#FF6B57",
        "10,31,68\n255,107,87",
        '"10","31","68"\n"255","107","87"',
        "R10 G31 B68\nR: 255, G: 107, B: 87",
        "Navy,dark,#0A1F44\nCoral,warm,#FF6B57",
        "(10, 31, 68), (255, 107, 87)",
        "Name,Red,Green,Blue\nNavy,10,31,68\nCoral,255,107,87",
        "GIMP Palette\nName: Gold\nColumns: 2\n#\n 10  31  68\tNavy\n255 107  87\tUntitled",
        "GIMP Palette\n#Palette Name: dusk\n#Description: blue, and red\n#Colors: 2\n10\t31\t68\t0a1f44\n255\t107\t87\tff6b57\n",
        "Deep sea\nHEX #0A1F44\nRGB 10 31 68\nC85 M54 Y0 K73\n\nCoral\nHEX #FF6B57\nRGB 255 107 87\nC0 M58 Y66 K0",
        "Navy\n#0A1F44\nCoral\n#FF6B57",
        "Our brand colours\n#0A1F44\nNavy\n#FF6B57\nCoral",
        "Navy\nPantone 282 C\nHEX #0A1F44\nRGB 10, 31, 68\nCMYK 100, 90, 13, 68\n\nCoral\nPMS 170 C\nHEX #FF6B57\nRGB 255, 107, 87\nCMYK 0, 58, 66, 0",
        "PRIMARY\nNavy\nCMYK: 100/90/13/68\nRGB: 10/31/68\nHEX: 0A1F44\nUse it for headings.\nCoral\nCMYK: 0/58/66/0\nRGB: 255/107/87\nHEX: FF6B57",
        '```json\n["#0a1f44", "#ff6b57"]\n```',
        "Plum #0A1F44\nSky 500 #FF6B57",
        "No,Name,Hex\n1,Navy,#0A1F44\n2,Coral,#FF6B57",
        "Pantone 282 C #0A1F44 rgb(10, 31, 68)\nPantone 170 C #FF6B57 rgb(255, 107, 87)",
    ],
)
def test_labels_headings_and_markup_are_not_colours(text):
    assert read(text) == [("0a1f44", 50), ("ff6b57", 50)]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("hsl(197, 0.37, 0.24)", "274754"),
        ("oklch(62.8% 0.2577 29.23), lab(100 0 0), hwb(240 0% 0%), color(display-p3 0 0 0)", "ff0000 ffffff 0000ff 000000"),
        ("https://example.com/palette/222831393e4600adb5eeeeee", "222831 393e46 00adb5 eeeeee"),
        ("20283c-7a4a5e-ffffff", "20283c 7a4a5e ffffff"),
        ("#0A2342, #D72638 and white", "0a2342 d72638 ffffff"),
        ("#0A2342 and white", "0a2342 ffffff"),
        ("Navy\n#0A2342", "0a2342"),
        ("Navy,#0A1F44\nCoral,#FF6B57\nwhite", "0a1f44 ff6b57 ffffff"),
        ("black, #333, white", "000000 333333 ffffff"),
        ("navy, #ff0000, white, #008000", "000080 ff0000 ffffff 008000"),
        ("--text: white; --ground: #264653", "ffffff 264653"),
        ("red 50% #00ff00 50%", "ff0000 00ff00"),
        ("red white blue", "ff0000 ffffff 0000ff"),
        ("yellow green, white", "9acd32 ffffff"),
        ("#264653, f00, abc", "264653 ff0000 aabbcc"),
    ],
)
def test_names_and_every_notation_count_where_they_stand_alone(text, codes):
    assert [code for code, _ in read(text)] == codes.split()


def test_a_share_with_a_decimal_comma_may_have_any_number_of_digits():
    assert read("red 33,333%; blue 66,667%") == [("ff0000", 33), ("0000ff", 67)]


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
        ("#264653 60, #2a9d8f 30", "'60' could be a share"),
        ("hex,share\n#264653,3\n#2a9d8f,1", "'3' could be a share"),
        ("60 #264653\n40 #2a9d8f", "'60' could be a share"),
        ("#111, #222, #333\n60, 30, 10", "could be a colour or three shares"),
        ("H,S,L\n197,37,24", "could be RGB or H S L"),
        ("navy blue 60%, white", "'navy blue' could be one colour or two"),
        ("olive green white", "'olive green' could be one colour or two"),
        ("red orange yellow green blue violet", "could be one colour or two"),
        ("black\n#333\nwhite\n#264653", "'white' could be a colour of its own, or the label of #264653"),
        ("navy, #ff0000\nwhite, #008000", "'navy' could be a colour of its own, or the label of #ff0000"),
        ("Navy,#0A1F44\nwhite\nCoral,#FF6B57", "'white' could be a colour of its own"),
        ("Navy\nPantone 282 C\n#0A1F44\nGold\nPantone 871 C", "'pantone 282 c' have no exact value"),
        ("CMYK 85 54 0 73", "no exact value"),
        ("cream\n#264653\n#2a9d8f", "'cream' is not a colour"),
        ("#264653 #2a9d8f tomato", "'tomato' could be a colour of its own"),
        ("#264653 red white", "'red white' could be a colour of its own"),
        ("#FF264653", "could be #264653 with its opacity first, or #ff2646 with it last"),
        ("0x80264653", "opacity first"),
        ("hsl(0.55, 0.37, 0.24)", "scale of 1 or of 360"),
        ("https://example.com/color-palette/103245", "a hex code or a page's number"),
        ("#264653, blurple", "'blurple' is not a colour"),
        ("#264653\ntomatoe\n#2a9d8f", "'tomatoe' is not a colour"),
        ("#264653, sand, #2a9d8f", "'sand' is not a colour"),
        ("#264653 60%\nsand 40%", "'sand' is not a colour"),
        ("Navy #0A1F4\nCoral #FF6B57", "'#0a1f4' is not a colour"),
        ("#264653\n#2a9d8f\ncream", "'cream' is not a colour"),
        ("sand\nred\nblue", "'sand' is not a colour"),
        ("lab(0 1e300 0)", "is not a colour"),
        ("264653 2a9d8", "'2a9d8' is not a colour"),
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
