"""Reading and writing PyTorch's files."""

import argparse
import collections
import json
import os
import pickle
import re
import resource
import zipfile
from pathlib import Path

import loras
import models
import numpy as np
import pickles
import pytest
from models import OUT, A, B, Raw, assert_same, save
from pickles import Call, Storage, view, whole

IN = "in.ckpt"
ONES = np.ones(6, np.float32)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("protocol", [2, 4])
def test_views_of_shared_storages(sdbench, protocol, legacy):
    rng = np.random.default_rng(protocol)
    pool = rng.normal(size=700_000).astype(np.float32)
    arrays = {
        "all": pool,
        "again": pool,
        "turned": pool.reshape(700, 1000).T,
        "spread": np.broadcast_to(pool[:5], (3, 5)),
    }
    arrays["channels_last"] = pool[: 64 * 9 * 320].reshape(64, 3, 3, 320).transpose(0, 3, 1, 2)
    for i in range(40):
        shape = rng.integers(1, 14, rng.integers(5))
        start = rng.integers(1000)
        block = pool[start : start + shape.prod()].reshape(shape).transpose(rng.permutation(len(shape)))
        arrays[f"v{i}"] = block[(*(slice(rng.integers(2), None, rng.integers(1, 4)) for _ in shape), ...)]
    storage = Storage(pool)
    root = {
        name: view(storage, (array.ctypes.data - pool.ctypes.data) // 4, array.shape, [s // 4 for s in array.strides])
        for name, array in arrays.items()
    }
    others = {"half": ONES.astype(np.float16), "count": np.int64(3), "flags": np.array([True, False])}
    others |= {"brain": models.bfloat(ONES), "eight": models.e4m3(ONES)}
    pickles.save(IN, root | {name: whole(tensor) for name, tensor in others.items()}, protocol, legacy)
    assert_same(sdbench.convert(IN), arrays | others)
    assert sdbench.said == ""


def test_lightnings_extras_are_left_out_and_its_numbers_kept(sdbench):
    weights = collections.OrderedDict(w=Call("torch._utils._rebuild_parameter", whole(ONES), True, {}))
    weights._metadata = {"": {"version": 1}}
    checkpoint = pickles.named("pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint")
    root = {"epoch": 6, "global_step": 2**40, "state_dict": weights, "hparams": argparse.Namespace(lr=np.float64(1))}
    root |= {"callbacks": {checkpoint: {"best": whole(ONES)}}, "optimizer_states": [{"state": {0: whole(ONES)}}]}
    assert_same(sdbench.convert(pickles.save(IN, root)), {"w": ONES})
    assert sdbench.said.count("\n") == 1 and "2 tensors are outside its state_dict" in sdbench.said
    assert {"epoch": "6", "global_step": str(2**40)}.items() <= models.metadata(OUT).items()


def test_nested_tensors_and_whole_modules_get_dotted_names(sdbench):
    layer = Call("mine.Linear", state={"_parameters": {"weight": whole(ONES), "bias": None}, "training": True})
    root = {
        "state": {0: {"h": whole(ONES)}},
        "list": [whole(ONES)],
        "net": Call("mine.Net", state={"_modules": {"fc": layer}}),
    }
    root["itself"] = root
    assert sdbench.convert(pickles.save(IN, root)).keys() == {"state.0.h", "list.0", "net.fc.weight"}
    assert "joined by dots" in sdbench.said
    sdbench.fails("convert", IN, "-o", IN, "--force", saying="is nested")
    assert sdbench.convert(pickles.save(IN, {"state_dict": {}, "w": whole(ONES)})).keys() == {"w"}


def test_a_transposed_matrix_of_several_tiles(sdbench):
    pool = np.arange(2100 * 2300, dtype=np.float32)
    pickles.save(IN, {"w": view(Storage(pool), 0, (2100, 2300), (1, 2100))})
    assert_same(sdbench.convert(IN), {"w": pool.reshape(2300, 2100).T})


def test_nothing_is_run_and_unknown_globals_are_named(sdbench):
    root = {
        "w": whole(ONES),
        "a": Call("os.mkdir", "was_run"),
        "b": Call("torch.hub.load", "x"),
        "c": Call("x.\x1b[2J"),
    }
    (warning,) = sdbench.json("inspect", pickles.save(IN, root))["warnings"]
    assert "mkdir" in warning and "torch.hub.load" in warning and not os.path.exists("was_run")


@pytest.mark.parametrize("name", ["out.ckpt", "out.PT"])
def test_what_is_written_reads_back_with_its_recipe(sdbench, abc, name):
    odd = {"empty": np.zeros((0, 3), np.float32), "long": np.arange(300_001, dtype=np.float32), "nul\0é": np.int64(1)}
    save(A, abc[0] | odd | {"eight": models.e4m3(ONES)}, {"note": "a\0b"})
    sdbench.ok("merge", A, B, "-o", name, "--threads", 3)
    assert "older versions of PyTorch refuse F8_E4M3" in sdbench.said
    wanted, root = sdbench.merge(A, B), pickles.load(name)
    assert_same(root["state_dict"] if name.endswith("ckpt") else root, wanted)
    assert root.sdbench_metadata == models.metadata(OUT) == sdbench.json("inspect", name)["metadata"]
    assert all(
        re.fullmatch(r"archive/(data\.pkl|data/\d+|version)", entry) for entry in zipfile.ZipFile(name).namelist()
    )
    assert_same(sdbench.convert(name), wanted)
    sdbench.ok("run", name, "-o", "again" + name[3:])
    assert Path("again" + name[3:]).read_bytes() == Path(name).read_bytes()


def test_a_merge_reads_them_like_safetensors(sdbench, abc):
    pickles.save(IN, {"state_dict": {name: whole(tensor) for name, tensor in abc[1].items()}}, legacy=True)
    assert_same(sdbench.merge(A, IN, "--alpha", 0.3), sdbench.merge(A, B, "--alpha", 0.3))
    assert sdbench.json("compare", A, IN)["total"] == sdbench.json("compare", A, B)["total"]
    hashes = sdbench.json("inspect", IN, "--hash")["hashes"]
    assert hashes["autov3"] == hashes["sha256"][:12]


def test_a_lora_in_a_pt_file_works_everywhere(sdbench):
    stem, rng = "lora_unet_mid_block_attentions_0_proj_in.", np.random.default_rng(0)
    up, down = rng.normal(size=(2, 8)).astype(np.float32), rng.normal(size=(2, 8)).astype(np.float32)
    root = {stem + "lora_up.weight": view(Storage(up), 0, (8, 2), (1, 8)), stem + "lora_down.weight": whole(down)}
    pickles.save("in.pt", root | {stem + "alpha": whole(np.float32(1))})
    norm = np.linalg.norm(up.T @ down) / 2
    sdbench.ok("lora", "rescale", "in.pt", "-o", "half.ckpt", "--current", 0.5)
    assert stem + "alpha" in pickles.load("half.ckpt") and "?" not in str(pickles.load("half.ckpt").sdbench_metadata)
    sdbench.convert("half.ckpt")
    for path, factor in (("in.pt", 1), ("half.ckpt", 0.5), (OUT, 0.5)):
        assert sdbench.json("inspect", path, "--stats")["norm"] == pytest.approx(factor * norm)
    assert sdbench.json("inspect", OUT, "--hash")["hashes"]["data_sha256"] == models.metadata(OUT)["sshs_model_hash"]


@pytest.mark.parametrize("lightning", [False, True])
def test_a_training_checkpoint_is_both_a_lora_and_its_optimizers_state(sdbench, lightning):
    tensors = loras.module(loras.MIDDLE)
    hessian = whole(np.ones(loras.RANK * (loras.ROWS + loras.INPUTS), np.float32))
    model = {name: whole(tensor) for name, tensor in tensors.items()}
    state = {"param_groups": [{"params": [0, 1], "ess": 100, "hess": hessian}]}
    root = {"model_state_dict": model, "optimizer_state_dict": state}
    root = {"state_dict": model, "optimizer_states": [state]} if lightning else root
    report = sdbench.json("inspect", pickles.save(IN, root))
    (module,) = report["modules"]
    assert (module["name"], module["block"], report["optimizer"]["kind"]) == (loras.MIDDLE, "M00", "IVON")
    assert sdbench.convert(IN, "--prune").keys() == tensors.keys()
    sampled, up = sdbench.lora("sample", IN, "--optimizer", IN), loras.MIDDLE + ".lora_up.weight"
    assert 0.05 < np.std(sampled[up] - tensors[up]) < 0.2  # 1 / sqrt(ess * hess)


def test_past_four_gigabytes(sdbench):
    size = 2**32 + 64
    header = {"big": {"dtype": "U8", "shape": [size], "data_offsets": [24, 24 + size]}}
    models.save_raw(A, header | {"last": {"dtype": "F32", "shape": [6], "data_offsets": [0, 24]}}, ONES.tobytes())
    os.truncate(A, os.path.getsize(A) + size)
    try:
        sdbench.ok("convert", A, "-o", "big.ckpt", "--no-sync")
        with zipfile.ZipFile("big.ckpt") as archive:
            assert archive.read("archive/data/1") == ONES.tobytes() and archive.infolist()[1].file_size == size
            assert archive.infolist()[1].CRC == 0x1DCDF777  # zlib's, of that many zeros
        assert sdbench.json("inspect", "big.ckpt")["parameter_count"] == size + 6
    finally:
        Path("big.ckpt").unlink(missing_ok=True)


def doubling(depth):
    return b"\x80\x02]" + b"q\x00h\x00\x86" * depth + b"."


def within_512_megabytes():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))


@pytest.mark.parametrize(
    "make, saying",
    [
        (lambda: {"w": view(Storage(ONES), 1, (6,), (1,))}, "w: damaged: it is out of range"),
        (lambda: {"w": view(Storage(ONES), 0, (3, 3), (2**62, 2**62))}, "out of range"),
        (lambda: {"w": view(Storage(ONES), 5, (2,), (-1,))}, "impossible"),
        (lambda: {"w": view(Storage(ONES), 0, (2**40, 2**40), (0, 0))}, "impossible"),
        (lambda: {"w": view(Storage(ONES), 0, (2**40,), (0,))}, "times the file's size"),
        (lambda: {"w": view(Storage(ONES), 0, (1,) * 9, (1,) * 9)}, "9 dimensions"),
        (lambda: {"a.b": whole(ONES), "a": {"b": whole(ONES)}}, "duplicate tensor name a.b"),
        (lambda: {"w" * 2000: whole(ONES)}, "limit of 1024 bytes"),
        (lambda: {"w": Call("torch._utils._rebuild_qtensor", 1)}, "w is quantised.*_rebuild_qtensor"),
        (lambda: {"w": Call("torch._utils._rebuild_tensor_v2", 1, 2, 3, 4)}, "no storage"),
        (lambda: {"epoch": 1}, "holds no tensors"),
        (lambda: doubling(60), "16 million values"),
        (lambda: doubling(5000), "64 levels"),
        (lambda: b"\x80\x02" + b"]" * 20_000_000, "192 MiB"),
        (lambda: b"\x80\x02Nr\xff\xff\xff\x7f.", "cannot be stored"),
        (lambda: b"\x80\x04\x8d" + b"\xff" * 8, "ends too early"),
        (lambda: b"\x80\x02h\x07.", "never stored"),
        (lambda: b"\x80\x02(R.", "value is missing"),
        (lambda: b"\x80\x02i", "does not write"),
        (lambda: bytes(40_000_000), "over the limit of 32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_pickle_is_refused_within_bounds(sdbench, make, saying):
    made = make()
    pickles.save_zip(IN, made, compression=zipfile.ZIP_DEFLATED) if isinstance(made, bytes) else pickles.save(IN, made)
    limit = None if models.is_sanitised() else within_512_megabytes
    sdbench.fails("convert", IN, "-o", OUT, saying=f"{IN}.*{saying}", preexec_fn=limit)


def test_other_archives_and_pickles_are_named(sdbench):
    pickled, storages = pickles.dumps({"w": whole(ONES)}, 2, False)
    sdbench.fails("inspect", pickles.save_zip(IN, pickled), saying="storage is missing")
    with zipfile.ZipFile(IN, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data/0", storages["0"].raw.data)
    sdbench.fails("inspect", IN, saying="compressed.*zip -0")
    with zipfile.ZipFile(IN, "w") as archive:
        archive.writestr("readme.txt", "hello")
    sdbench.fails("inspect", IN, saying="zip archive, but not PyTorch's")
    Path(IN).write_bytes(pickle.dumps({"some": "data"}))
    sdbench.fails("inspect", IN, saying="not one that torch.save wrote")
    save(A, {"w": Raw("F4", [2], b"x")})
    sdbench.fails("convert", A, "-o", "out.ckpt", saying="cannot hold w, which is F4")


@pytest.mark.parametrize("legacy", [False, True])
def test_cut_off_and_mangled_files_never_crash(sdbench, legacy):
    root = {"state_dict": {"w": view(Storage(ONES), 0, (2, 3), (1, 2)), "v": whole(ONES)}, "epoch": 1.5}
    sound, rng = Path(pickles.save(IN, root, legacy=legacy)).read_bytes(), np.random.default_rng(0)
    os.mkdir("cut"), os.mkdir("mangled")
    for size in range(16, len(sound)):
        Path(f"cut/{size}.ckpt").write_bytes(sound[:size])
    for i in range(1500):
        data = np.frombuffer(sound, np.uint8).copy()
        data[rng.integers(len(data), size=rng.integers(1, 4))] = rng.choice([0, 255, rng.integers(256)])
        Path(f"mangled/{i}.ckpt").write_bytes(data.tobytes())
    assert sdbench.run("inspect", "cut", "--json") == 1
    assert all("cut off" in json.loads(line)["error"] for line in sdbench.out.splitlines())
    assert sdbench.run("inspect", "mangled", "--json", "--tensors") == 1 and sdbench.out.count("\n") == 1500
