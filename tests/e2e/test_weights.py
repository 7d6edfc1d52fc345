"""The weights grammar."""

import models
import pytest
from models import A, B, as_text, block_names, preset, save

VALUES = [round(i / 25, 2) for i in range(26)]
LIST = as_text(VALUES)
SD1 = block_names("sd1")


@pytest.mark.parametrize(
    "text",
    [
        LIST + ",",
        f" [{LIST.replace(',', ', ')}]\n",
        f"({LIST},)",
        f'"{LIST}"',
        LIST.replace(",", ",\r\n"),
        LIST.replace(",", " "),
        LIST.replace(",", "\t"),
        LIST.replace(",", "\n"),
        LIST.replace(",", ";"),
        LIST.replace(",", ";").replace(".", ","),
        LIST.replace(",", "\uff0c\u00a0"),
        LIST.replace("0.", "."),
        "".join(chr(ord(character) + 0xFEE0) for character in LIST),  # all in full width
    ],
)
def test_a_list_as_people_paste_it(sdbench, abc, text):
    assert sdbench.plan(A, B, "--alpha", text)["alpha"] == dict(zip(SD1, VALUES, strict=True))


@pytest.mark.parametrize(
    "text, changes",
    [
        ("0.3", {}),
        ("0.3, base = 1 ,MID=-0.5", {"BASE": 1, "M00": -0.5}),
        ("0.3,IN11-OUT00=1,M00=2", {"IN11": 1, "M00": 2, "OUT00": 1}),
        ("0.3,out2-OUT01=\u22121e-1", {"OUT01": -0.1, "OUT02": -0.1}),
        ("0,3;IN04=0,75", {"IN04": 0.75}),
        ("BASE=1,IN00-OUT11=0.3", {"BASE": 1}),
    ],
)
def test_blocks_and_ranges(sdbench, abc, text, changes):
    assert sdbench.plan(A, B, "--alpha", text)["alpha"] == dict.fromkeys(SD1, 0.3) | changes


def test_decimal_commas_that_happen_to_fit_are_refused(sdbench, abc):
    sdbench.refuses(A, B, "--alpha", "0,5," * 13, saying="IN00 is 5")


def test_25_values_leave_base_at_zero(sdbench, abc):
    assert list(sdbench.plan(A, B, "--alpha", as_text([1] * 25))["alpha"].values()) == [0] + [1] * 25


def test_17_values_name_the_attention_blocks(sdbench, abc):
    alpha = sdbench.plan(A, B, "--alpha", as_text([1] * 17))["alpha"]
    zeros = ["IN00", "IN03", "IN06", "IN09", "IN10", "IN11", "OUT00", "OUT01", "OUT02"]
    assert [block for block in alpha if not alpha[block]] == zeros and "get 0" in sdbench.said


def test_sd1_weights_on_sdxl_lose_six_blocks(sdbench):
    save(A, models.model("sdxl", 0))
    assert sdbench.plan(A, A, "--alpha", "cosine")["alpha"] == {
        name: preset("COSINE")[name] for name in block_names("sdxl")
    }
    assert "IN09-IN11" in sdbench.said
    assert list(sdbench.plan(A, A, "--alpha", as_text(VALUES[1:20]))["alpha"].values()) == VALUES[:20]
    assert sdbench.said == ""


@pytest.mark.parametrize("first", [[], [0.125]])
def test_flux_lists_of_the_double_and_single_blocks(sdbench, first):
    layers = [n / 64 for n in range(57)]
    save(A, models.model("flux", 0))
    sdbench.ok("presets", "save", "mine", as_text(first + layers))
    for text in (as_text(first + layers), "mine"):
        rest = first or [0]
        assert list(sdbench.plan(A, A, "--alpha", text)["alpha"].values()) == rest * 3 + layers + rest
    for_a_lora = first or [1]
    assert list(sdbench.json("presets", "show", "mine")["weights"].values()) == for_a_lora * 3 + layers + for_a_lora


def test_every_preset_under_both_spellings(sdbench, abc):
    for name, (alias, values) in models.presets().items():
        for spelling in filter(None, (name.lower(), alias)) if len(values) == 26 else ():
            assert list(sdbench.plan(A, B, "--alpha", spelling)["alpha"].values()) == values, spelling


@pytest.mark.parametrize(
    "text, saying",
    [
        (as_text([0.5] * 24), "24 values.*26.*25"),
        (as_text([0.5] * 20), "20 values.*26"),
        (as_text([0.5] * 3000), "3000 values"),
        ("0,5", "with a point"),
        ("GRAD_Q", "GRAD_Q"),
        ("MINE:" + LIST, "leave out the name"),
        (LIST.replace(",", ",,", 1), "field 2 is empty"),
        (LIST.replace("0.08", "nan"), 'value 3, "nan"'),
        ("nan", "nan"),
        ("1e999", "1e999"),
        ("0x1", "0x1"),
        ("0.5,IN12=1", "IN12.*IN00-IN11"),
        ("0.5,IN04=", "IN04 needs"),
        ("GRAD_V,0.5", "only BLOCK=VALUE"),
        ("IN04=1", "start with"),
        ("[]", "no weights"),
        ("1," * 40000, "limit"),
    ],
    ids=lambda value: value[:16],
)
def test_bad_weights_are_refused(sdbench, abc, text, saying):
    sdbench.refuses(A, B, "--alpha", text, saying="--alpha.*" + saying)
