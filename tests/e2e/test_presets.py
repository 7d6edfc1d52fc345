"""The presets commands, the store, and other tools' files."""

import json
import os
import subprocess
from pathlib import Path

import models
import pytest
from models import PROGRAM, A, B, as_text, block_names

RAMP = [round(i / 24, 3) for i in range(25)]
LIST = as_text(RAMP)
SD1 = block_names("sd1")
MBW = f"preset_name\tpreset_weights\nmy ramp\t{LIST}\n"


def store():
    return Path(os.environ["XDG_CONFIG_HOME"]) / "sdbench" / "presets.json"


def write_store(text):
    store().parent.mkdir(parents=True)
    store().write_text(text)


def weights(sdbench, name):
    return sdbench.json("presets", "show", name)["weights"]


def own(sdbench):
    return [preset["name"] for preset in sdbench.json("presets", "list")["presets"] if not preset["built_in"]]


def test_save_use_and_delete(sdbench, abc):
    sdbench.ok("presets", "save", "Mine (v2)", "GRAD_A,BASE=0.2")
    wanted = models.preset("GRAD_A") | {"BASE": 0.2}
    assert weights(sdbench, "mine (V2)") == wanted
    assert sdbench.plan(A, B, "--alpha", "mine (v2),M00=0")["alpha"] == wanted | {"M00": 0}
    sdbench.ok("presets", "save", "Mine (v2)", "0.5")
    assert "which was 0.2,0,0.0833333333" in sdbench.said
    sdbench.ok("presets", "delete", "MINE (v2)")
    sdbench.fails("presets", "show", "Mine (v2)", saying="no preset")
    sdbench.fails("presets", "delete", "GRAD_A", saying="built in")


def test_own_presets_come_first(sdbench, abc):
    sdbench.ok("presets", "save", "grad_v", "0.1")
    assert "hides" in sdbench.said
    assert set(sdbench.plan(A, B, "--alpha", "GRAD_V")["alpha"].values()) == {0.1}


@pytest.mark.parametrize(
    "family, text", [("sdxl", as_text([0.5] * 20)), ("flux", as_text([0.5] * 61)), ("flux", "1,D05=0")]
)
def test_presets_for_other_families(sdbench, abc, family, text):
    sdbench.ok("presets", "save", "x", text)
    assert list(weights(sdbench, "x")) == block_names(family)
    sdbench.refuses(A, B, "--alpha", "x", saying="preset x")


@pytest.mark.parametrize("name, text", [("0.5", "1"), ("a,b", "1"), ("a\x1b[2J", "1"), ("", "1"), ("x", "1,2,3")])
def test_bad_saves_are_refused(sdbench, name, text):
    sdbench.fails("presets", "save", name, text, saying="preset")
    assert own(sdbench) == []


@pytest.mark.parametrize(
    "data",
    [
        MBW.encode(),
        MBW.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        MBW.replace("\n", "\r").encode(),
        f"my ramp\uff1a0,{LIST}\n".encode(),
        f"my ramp\uff1a0\uff0c{LIST}\n".replace(",", "\uff0c", 9).encode(),
        f"my ramp:{LIST},\n@EACH:17\n@ONE:17,12,1\nAB:A,{','.join('B' * 16)}\n".encode(),
        f'name,weights,note\nmy ramp,"{LIST}","two\nlines; 5"" wide"\n'.encode(),
        f"name,{as_text(range(25))},\nmy ramp,{LIST},\nTotal,1,\n".encode(),
        f'"preset_name"\t"preset_weights"\t\n"my ramp"\t"{LIST}"\t\n\t\t\n'.encode(),
        f'preset_name,preset_weights\nmy ramp,"{LIST}"\n,\n'.encode(),
        f"name,{','.join(SD1[1:])}\nmy ramp,{LIST},,\n".encode(),
        f"sep=;\nmy ramp;{LIST.replace(',', ';').replace('.', ',')}".encode(),
        ("my ramp\t" + LIST.replace(",", "\t").replace(".", ",")).encode(),
        f"# mine\n my ramp : 0,{LIST} # the ramp\n".encode(),
        f'"my ramp:0,{LIST}"\n'.encode(),
        f"My presets\nPreset Name\tWeights\tNote\nmy ramp\t{LIST}\tfor faces\n".encode(),
        f"my ramp:{LIST}\nXYZ:X,{as_text([1] * 16)}\n".encode(),
        f"preset_weights\tpreset_name\n{LIST}\tmy\u00a0ramp\n".encode(),
        f"id,{','.join(SD1[1:])},Name\n7,{LIST},my ramp\n".encode(),
    ],
    ids=range(19),
)
def test_import_however_it_was_saved(sdbench, data):
    Path("presets.txt").write_bytes(data)
    sdbench.ok("presets", "import", "presets.txt")
    assert own(sdbench) == ["my ramp"]
    assert weights(sdbench, "my ramp") == dict(zip(SD1, [0, *RAMP], strict=True))


def test_import_of_lora_lists_and_known_presets(sdbench):
    Path("p.txt").write_text(f"XL:{as_text([1] * 12)}\nSMOOTHSTEP*2\t{as_text(models.preset('2SMOOTHSTEP'))}\n")
    assert sdbench.json("presets", "import", "p.txt")["imported"] == 1
    named = "BASE IN04 IN05 IN07 IN08 M00 OUT00 OUT01 OUT02 OUT03 OUT04 OUT05".split()
    assert [block for block, value in weights(sdbench, "XL").items() if value] == named


@pytest.mark.parametrize(
    "line, saying",
    [
        (b"bad\t1,2,3", "line 3.*3 values"),
        (b"stray words", "line 3"),
        (b'"two\nlines"\t1', "line 3.*printable"),
        (b'"open\t1\nnext\t1', "line 3.*quote"),
        (b"Rows: 38", "line 3.*count"),
        (b"0.5\tname", "name must come first"),
        (b"caf\xe9\t1", "line 3.*UTF-8"),
    ],
)
def test_a_bad_line_imports_nothing(sdbench, line, saying):
    Path("p.tsv").write_bytes(MBW.encode() + line)
    sdbench.fails("presets", "import", "p.tsv", saying="p.tsv.*" + saying)
    assert own(sdbench) == []


def test_a_damaged_first_line_is_not_taken_for_a_title(sdbench):
    Path("p.csv").write_text(f"soft;ish,{LIST}\nmine,{LIST}\n")
    sdbench.fails("presets", "import", "p.csv", saying="line 1")


def test_skip_bad(sdbench):
    Path("p.tsv").write_text("bad\t1,2,3\n" + MBW)
    sdbench.ok("presets", "import", "p.tsv", "--skip-bad")
    assert "line 1" in sdbench.said and own(sdbench) == ["my ramp"]


def test_import_keeps_what_it_displaces(sdbench):
    sdbench.ok("presets", "save", "my ramp", "0.25")
    Path("p.tsv").write_text(MBW)
    for _ in range(2):
        sdbench.ok("presets", "import", "p.tsv")
    assert own(sdbench) == ["my ramp~1", "my ramp"] and weights(sdbench, "my ramp~1")["M00"] == 0.25


def test_export_round_trip(sdbench):
    sdbench.ok("presets", "save", "写真", "0.30000000000000004,M00=-1e-7")
    sdbench.ok("presets", "export", "all.json")
    sdbench.fails("presets", "export", "all.json", saying="--force")
    before = store().read_text()
    store().unlink()
    sdbench.ok("presets", "import", "all.json")
    assert store().read_text() == before and weights(sdbench, "写真")["BASE"] == 0.1 + 0.2


def test_store_version_1_stays_readable(sdbench):
    """This file is what the first release wrote. Later releases must open it unchanged."""
    write_store((Path(__file__).parent / "presets-v1.json").read_text())
    assert set(weights(sdbench, "flat").values()) == {0.25}
    assert weights(sdbench, "ramp") == dict(zip(SD1, [0, *RAMP], strict=True))
    assert weights(sdbench, "layers") == {"BASE": 0, "L00": 0.5, "L01": 1}


@pytest.mark.parametrize(
    "text, saying", [("{oops", "JSON"), (json.dumps({"format": "sdbench-presets", "version": 99}), "newer")]
)
def test_an_unreadable_store_is_left_alone(sdbench, abc, text, saying):
    write_store(text)
    sdbench.fails("presets", "save", "x", "1", saying="presets.json.*" + saying)
    sdbench.refuses(A, B, "--alpha", "GRAD_V", saying="presets.json")
    assert sdbench.plan(A, B, "--alpha", "0.2")["alpha"]["M00"] == 0.2 and store().read_text() == text


def test_simultaneous_saves_all_arrive(sdbench):
    savers = [
        subprocess.Popen([PROGRAM, "presets", "save", f"p{i}", "1"], stdout=subprocess.DEVNULL) for i in range(12)
    ]
    assert [saver.wait() for saver in savers] == [0] * 12
    assert len(own(sdbench)) == 12


def test_a_note_is_no_placeholder(sdbench):
    Path("notes.tsv").write_text(f"mine\t{','.join(['0.3'] * 26)}\tR-rated\nrandom:{','.join(['1'] * 16)},X-0.5\n")
    assert sdbench.json("presets", "import", "notes.tsv")["imported"] == 1 and "line 2" in sdbench.said


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("corner", ["name", "preset_name", ""])
@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_a_heading_says_which_column_is_which(sdbench, separator, corner, family):
    wanted = models.random_weights(family, 3)
    names = sorted(wanted, reverse=True)
    rows = [[corner, "Author", *names, "Remarks"], ["mine", "me", *(str(wanted[name]) for name in names), "checked"]]
    Path("sheet.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    sdbench.ok("presets", "import", "sheet.csv")
    assert weights(sdbench, "mine") == wanted and "warning" not in sdbench.said


def test_a_heading_that_fits_no_list_is_refused(sdbench):
    names = [name for name in SD1 if name != "M00"]
    Path("sheet.csv").write_text(f"name,{','.join(names)}\nmine,{LIST}\n")
    sdbench.fails("presets", "import", "sheet.csv", "--skip-bad", saying="line 1: the heading names other blocks")


ROWS = {"first": models.random_weights("sd1", 1), "second": models.random_weights("sd1", 2)}
SUMS = [round(sum(row[block] for row in ROWS.values()), 3) for block in SD1]


def sheet(*more, heading=False, separator=","):
    rows = [["name", *SD1]] * heading + [[name, *row.values()] for name, row in ROWS.items()] + list(more)
    Path("sheet.csv").write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return "sheet.csv"


@pytest.mark.parametrize("heading", [False, True])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_empty_last_cell_does_not_shift_the_list(sdbench, heading, separator):
    path = sheet(["third", *RAMP, ""], heading=heading, separator=separator)
    sdbench.fails("presets", "import", path, saying=f"line {3 + heading}: third: .*column 27.* is empty")
    assert own(sdbench) == []


@pytest.mark.parametrize(
    "line, saying", [(f"soft,{LIST},", "last cell"), (f"soft 0,{LIST}", "0 may be the name's end")], ids=range(2)
)
def test_a_line_that_could_have_25_or_26_values_is_refused(sdbench, line, saying):
    Path("p.csv").write_text(line)
    sdbench.fails("presets", "import", "p.csv", saying="line 1.*" + saying)


@pytest.mark.parametrize("heading", [False, True])
@pytest.mark.parametrize("row", [["Total", *SUMS], ["SUM", *SUMS], ["Average", *(value / 2 for value in SUMS)]])
def test_a_row_of_totals_is_no_preset(sdbench, heading, row):
    sdbench.ok("presets", "import", sheet(row, heading=heading))
    assert "totals" in sdbench.said and own(sdbench) == list(ROWS)
    assert weights(sdbench, "second") == ROWS["second"]


@pytest.mark.parametrize("row", [["Gesamt", *SUMS], ["Total", 0, *RAMP]])
def test_what_may_be_totals_is_refused(sdbench, row):
    sdbench.fails("presets", "import", sheet(row), saying="line 3.*totals")


def test_ordinary_names_and_short_rows_are_kept(sdbench):
    rows = [["Average", 0, *RAMP], ["ramp 2", 0, *RAMP], ["lora", *[1] * 17, *[""] * 9], ["flat", 0.5, *[""] * 25]]
    sdbench.ok("presets", "import", sheet(*rows))
    names = ["mix 1:2", "写真\uff1a夜", "take #2"]
    Path("p.txt").write_text(f"{names[0]}\t{LIST}\n{names[1]}\t{LIST}\n{names[2]}:{LIST}\nTotal:{LIST}\n")
    sdbench.ok("presets", "import", "p.txt")
    assert own(sdbench) == [*ROWS, *(row[0] for row in rows), *names, "Total"]
    assert all(list(weights(sdbench, name).values()) == [0, *RAMP] for name in names)
