"""Input files as people really have them."""

import os
from pathlib import Path

import models
import numpy as np
import pytest
from models import OUT, A, B, assert_same, save, save_raw

W = {"w": np.float32([1, 2, 3, 4])}
DATA = W["w"].tobytes()


def entry(begin=0, end=16, shape=(4,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    "header, data, warning",
    [
        ({"w": entry()}, DATA + b"junk", "4 trailing bytes"),
        ({"w": entry(8, 24)}, bytes(8) + DATA, "8 unused bytes"),
        ({"__metadata__": {"n": 5, "list": [1, None]}, "w": entry()}, DATA, "2 metadata values"),
        ({"__metadata__": None, "w": entry() | {"extra": 1}}, DATA, ""),
        (b' {"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}\0\0', DATA, ""),
    ],
)
def test_blemishes_are_read(sdbench, header, data, warning):
    assert_same(sdbench.merge(save_raw(A, header, data), save(B, W)), W)
    assert warning in sdbench.said if warning else sdbench.said == ""


def test_metadata_that_is_not_text_becomes_json(sdbench):
    sdbench.merge(save(A, W, {"n": 5, "map": {"a": True}}), A)
    assert (models.metadata(OUT)["n"], models.metadata(OUT)["map"]) == ("5", '{"a":true}')


@pytest.mark.parametrize(
    "content, saying",
    [
        (b"", "empty"),
        (b"\n <!DOCTYPE html><title>Sign in</title>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"PK\3\4" + bytes(99), "cut off: its zip directory"),
        (b'{"error":"Unauthorized"}', "JSON text"),
        (bytes(9000), "zeros"),
        (b"just some words in a file", "not a safetensors or PyTorch file"),
        ((40 << 20).to_bytes(8, "little") + b'{"', "32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impostors_are_named(sdbench, content, saying):
    Path(B).write_bytes(content)
    sdbench.refuses(save(A, W), B, saying="b.safetensors: .*" + saying)


@pytest.mark.parametrize(
    "header, saying",
    [
        ({"w": entry(), "v": entry(8, 16, [2])}, "overlap"),
        ({"w": entry(1 << 40, (1 << 40) + 16)}, "out of range"),
        ({"w": entry(0, 12)}, "out of range"),
        ({"w": entry(16, 0)}, "out of range"),
        ({"w": entry(shape=[1] * 8 + [4])}, "9 dimensions"),
        ({"w": entry(shape=[1 << 40] * 2)}, "impossible shape"),
        ({"w": entry(shape=[-4])}, "shape"),
        ({"w": entry(dtype="Q4")}, "Q4"),
        ({"w": 5}, "no dtype"),
        (b'{"w":', "JSON"),
        (b'{"\xff":1}', "UTF-8"),
        (
            b'{"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},"w":{"dtype":"U8","shape":[8],"data_offsets":[8,16]}}',
            "duplicate",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_headers_are_refused(sdbench, header, saying):
    sdbench.refuses(save_raw(A, header, DATA), A, saying="a.safetensors: .*" + saying)


def test_too_many_tensors(sdbench):
    sdbench.refuses(save_raw(A, {f"t{i}": entry(0, 0, [0]) for i in range(200_001)}), A, saying="200001.*200,000")


def test_a_download_cut_anywhere_is_called_cut_off(sdbench):
    whole = Path(save(A, W)).read_bytes()
    for size in range(len(whole)):
        Path(B).write_bytes(whole[:size])
        sdbench.refuses(A, B, saying="cut off")
    assert f"{len(whole)} bytes expected, {len(whole) - 1} present" in sdbench.said


def test_random_damage_is_refused_or_gives_a_valid_file(sdbench):
    rng, outcomes = np.random.default_rng(0), set()
    whole = Path(save(A, W | {"v": np.float16([[1], [2]])}, {"k": "v"})).read_bytes()
    for _ in range(200):
        damaged = bytearray(whole)
        for position in rng.integers(len(whole), size=rng.integers(1, 3)):
            damaged[position] = rng.choice(list(b'0129-"[]{},:\\\0\xff '))
        Path(B).write_bytes(damaged)
        status = sdbench.run("merge", B, B, "-o", OUT, "--force", "--no-sync")
        assert models.load(OUT) if status == 0 else status == 1 and B in sdbench.said
        outcomes.add(status)
    assert outcomes == {0, 1}


def test_things_that_are_not_files(sdbench):
    os.mkfifo("pipe")
    for path, saying in (("pipe", "pipe or device"), (".", "folder"), ("missing", "No such file")):
        sdbench.refuses(path, path, saying=f"{path}: .*{saying}")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "no_SUCH.locale"])
def test_any_bytes_in_paths_and_names(sdbench, locale):
    path, name = b"-\xff\x1b[2J\n$(x) \xe5\x86\x99.safetensors", "w\x1b]0;x\x07\x9b\u202e\0z"
    tensors = {name: np.float32([np.inf])}
    save(os.fsdecode(path), tensors)
    assert_same(sdbench.merge("--allow", "non-finite", "--", path, path, env={"LC_ALL": locale}), tensors)
    assert "\\x1b[2J\\x0a" in sdbench.out and "\\x1b]0" in sdbench.said
    assert models.recipe(OUT)["inputs"][0]["name"].startswith("-\ufffd\x1b")
    assert (
        sdbench.json("merge", OUT, OUT, "--allow", "non-finite", "-o", b"\xfe.safetensors")["outputs"][0]["path"]
        == "\ufffd.safetensors"
    )
