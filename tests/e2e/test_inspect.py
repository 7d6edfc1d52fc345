"""inspect: the summary, trigger words, folders, hashes and statistics."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from conftest import DEVICE, simulated_gpu
from loras import IN, MIDDLE
from models import A, save


def reports(sdbench, *args, status=0):
    assert sdbench.run("inspect", *args, "--json") == status, sdbench.said
    return {report["path"]: report for report in map(json.loads, sdbench.out.splitlines())}


def stats(sdbench, tensors, *options, **more):
    return sdbench.json("inspect", save(IN, tensors), "--stats", "--device", DEVICE, *options, **more)


def test_a_checkpoint(sdbench):
    model = models.model("sdxl", 0)
    report = sdbench.json("inspect", save(A, model, {"k": "v"}), "--tensors")
    assert (report["kind"], report["family"], report["metadata"]) == ("checkpoint", "sdxl", {"k": "v"})
    assert (report["tensor_count"], report["parameter_count"]) == (len(model), sum(t.size for t in model.values()))
    assert all(tuple(t["shape"]) == model[t["name"]].shape for t in report["tensors"])
    assert re.search(r"M00 +F16 +\S+ +model.diffusion_model.middle", sdbench.ok("inspect", A, "--tensors"))


def test_the_summary(sdbench):
    metadata = {
        "ss_learning_rate": "0.0001",
        "ss_noise_offset": "None",
        "ss_training_started_at": "1700000000.5",
        "ss_training_comment": "\x1b[2J",
        "modelspec.title": "Ink",
        "modelspec.thumbnail": "data:image/png;base64,AAAA",
    }
    tensors = loras.module(MIDDLE) | loras.module(
        "lora_unet_down_blocks_0_resnets_1_conv1", "loha of full rank", alpha=10
    )
    text = sdbench.ok("inspect", save(IN, tensors, metadata))
    for part in ("rank 3-5, alpha 1.5-10, scale 0.5-2", "IN02, M00", "rate 0.0001", "2023-11-14 22:13", "title: Ink"):
        assert part in text
    assert "None" not in text and "AAAA" not in text and "AAAA" in sdbench.ok("inspect", IN, "--metadata")
    report = sdbench.json("inspect", IN)
    assert (report["types"], report["rank_range"], report["modelspec"]["title"]) == (
        {"lora": 1, "loha": 1},
        [3, 5],
        "Ink",
    )
    assert report["training"]["learning_rate"] == "0.0001" and "noise_offset" not in report["training"]


TAGS = {"a": {"sky": 5, "ink": 4, "": 9}, "b": {" ink": 4, "水彩": 6, "odd": "x"}}


@pytest.mark.parametrize(
    "metadata, words",
    [
        ({"ss_tag_frequency": json.dumps(TAGS)}, [("ink", 8), ("水彩", 6), ("sky", 5)]),
        (
            {"ss_datasets": json.dumps([{"tag_frequency": {k: v}} for k, v in TAGS.items()])},
            [("ink", 8), ("水彩", 6), ("sky", 5)],
        ),
        (
            {"ss_tag_frequency": json.dumps(TAGS), "modelspec.trigger_phrase": "sky"},
            [("sky", 5), ("ink", 8), ("水彩", 6)],
        ),
        ({"trigger_words": '["soft", "light"]'}, [("soft", None), ("light", None)]),
        ({"ss_dataset_dirs": '{"10_sks dog": {"n_repeats": 10, "img_count": 7}}'}, [("sks dog", 7)]),
        ({"<s1>": "<embed>"}, [("<s1>", None)]),
        ({"ss_tag_frequency": "{cut off"}, []),
        ({"ss_tag_frequency": "[1, 2]"}, []),
    ],
)
def test_trigger_words(sdbench, metadata, words):
    report = sdbench.json("inspect", save(IN, loras.module(MIDDLE), metadata))
    assert [(item["word"], item["count"]) for item in report["trigger_words"]] == words
    assert ("ss_tag_frequency is ignored" in sdbench.said) == ("cut off" in str(metadata))


@pytest.mark.parametrize("dtype", ["F16", "BF16", "F32", "F64", "I64", "I32", "U8", "F8_E4M3", "F8_E5M2"])
def test_alpha_of_any_dtype(sdbench, dtype):
    odd = {"BF16": b"\xc0\x40", "F8_E4M3": b"\x4c", "F8_E5M2": b"\x46"}
    alpha = models.Raw(dtype, [], odd[dtype]) if dtype in odd else np.array([6], models.NUMPY_TYPES[dtype])
    (module,) = sdbench.json("inspect", save(IN, loras.module(MIDDLE) | {f"{MIDDLE}.alpha": alpha}))["modules"]
    assert (module["alpha"], module["scale"]) == (6, 2)


def test_a_folder_is_listed_in_order_past_bad_files(sdbench):
    os.makedirs("d/sub/.hidden")
    for name in ("d/x10", "d/x9", "d/sub/deep", "d/sub/.hidden/no", "d/._no"):
        save(f"{name}.safetensors", loras.module(MIDDLE), {"trigger_words": "inkline"})
    Path("d/bad.safetensors").write_text("<html>")
    Path("d/preview.png").write_text("not a model")
    os.symlink("..", "d/sub/loop")
    os.symlink("gone", "d/link.safetensors")
    found = reports(sdbench, "d", "missing", "--threads", 3, status=1)
    assert [Path(path).stem for path in found] == ["bad", "link", "deep", "x9", "x10", "missing"]
    assert ["error" in report for report in found.values()] == [True, True, False, False, False, True]
    assert sdbench.run("inspect", "d") == 1 and "5 files, 2 unreadable" in sdbench.out
    assert re.search(r"SD1 +LoRA +3 +1.5 .* d/x9.safetensors +\[inkline\]", sdbench.out)


@pytest.mark.parametrize("size", [10, 262_500, 300_000])
def test_hashes(sdbench, size):
    rng = np.random.default_rng(size)
    tensors = (
        {"z": rng.normal(size=9000).astype(np.float16)}
        | loras.module(MIDDLE)
        | {"a": rng.normal(size=size).astype(np.float32)}
    )
    training = {"ss_comment": "\u202e \x7f \x00 \n é" * 3}
    data, legacy = loras.hashes(save(IN, tensors, training))
    raw = Path(save(IN, tensors, training | {"sshs_model_hash": data.upper(), "sshs_legacy_hash": legacy})).read_bytes()
    whole = hashlib.sha256(raw).hexdigest()
    assert sdbench.json("inspect", IN, "--hash")["hashes"] == {
        "autov1": hashlib.sha256(raw[0x100000:0x110000]).hexdigest()[:8],
        "autov2": whole[:10],
        "autov3": data[:12],
        "sha256": whole,
        "data_sha256": data,
        "legacy": legacy,
        "stale": [],
    }


def test_stale_hashes_and_duplicates(sdbench):
    save("a.safetensors", loras.module(MIDDLE), {"sshs_model_hash": hashlib.sha256().hexdigest()})
    save("b.safetensors", loras.module(MIDDLE, seed=1))
    save("c.safetensors", loras.module(MIDDLE), {"only": "the metadata differs"})
    shutil.copy("b.safetensors", "d.safetensors")
    found = list(reports(sdbench, ".", "--hash").values())
    assert [report.get("duplicate_of") for report in found] == [None, None, "./a.safetensors", "./b.safetensors"]
    assert found[0]["hashes"]["stale"] == ["sshs_model_hash"] and "stale" in found[0]["warnings"][0]
    assert "2 duplicates" in sdbench.ok("inspect", ".", "--hash")


@pytest.mark.parametrize("where", ["cpu", "portable", "simulated GPU", "GPU"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_norms_and_singular_values_of_every_type(sdbench, where, dtype):
    if where == "GPU":
        sdbench.need_gpu()
    tensors, device = loras.every_type(dtype=dtype), "cuda:0" if "GPU" in where else where
    report = stats(sdbench, tensors, "--device", device, env=simulated_gpu() if "simulated" in where else None)
    deltas = loras.deltas(tensors)
    types = dict(zip(loras.split(tensors), (name for name, _ in loras.TYPES.values()), strict=True))
    assert {module["name"]: module["type"] for module in report["modules"]} == types
    for module in report["modules"]:
        change, got = deltas[module["name"]], module["singular_values"]
        wanted = np.linalg.svd(change)[1]
        assert module["norm"] == pytest.approx(np.linalg.norm(change), rel=1e-12)
        assert got + [0] * (len(wanted) - len(got)) == pytest.approx(wanted, abs=1e-7 * wanted[0])
        assert module.get("bias_norm", 0) == pytest.approx(np.linalg.norm(deltas.get(module["name"] + "/bias", 0)))
    assert report["device"] == device.replace("portable", "cpu")


def test_blocks_sum_their_modules(sdbench):
    tensors, blocks = loras.by_block()
    tensors |= loras.module(MIDDLE, "locon")
    report, deltas = stats(sdbench, tensors), loras.deltas(tensors)
    assert [block["name"] for block in report["blocks"]] == models.block_names("sd1")
    for block in report["blocks"]:
        own = [change for name, change in deltas.items() if blocks.get(name, "M00") == block["name"]]
        assert block["norm"] == pytest.approx(sum((change**2).sum() for change in own) ** 0.5)
        assert block["largest_singular_value"] == pytest.approx(max(np.linalg.norm(change, 2) for change in own))
    assert re.search(r"M00 +2 .*#", sdbench.ok("inspect", IN, "--stats"))


@pytest.mark.parametrize("seed", range(8))
def test_spectra_of_awkward_factors(sdbench, seed):
    """Components that repeat, vanish, or are split between the factors very unevenly."""
    rng = np.random.default_rng(seed)
    rank, rows, columns = rng.integers(2, 90), rng.integers(1, 700), rng.integers(1, 700)
    up, down = rng.normal(size=(rows, rank)) * 0.7 ** np.arange(rank), rng.normal(size=(rank, columns))
    down[rng.integers(rank)] = down[0]
    down[rng.integers(1, rank)] = 0
    imbalance = 10.0 ** rng.integers(-9, 9, rank)
    tensors = {
        f"{MIDDLE}.lora_up.weight": (up * imbalance).astype(np.float32),
        f"{MIDDLE}.lora_down.weight": (down / imbalance[:, None]).astype(np.float32),
    }
    wanted = np.linalg.svd(loras.deltas(tensors)[MIDDLE])[1][:rank]
    assert stats(sdbench, tensors)["modules"][0]["singular_values"] == pytest.approx(wanted, abs=1e-7 * wanted[0])


@pytest.mark.parametrize(
    "shapes",
    [{"diff": (900, 700)}, {f"hada_w{i}_{s}": (500, 30) if s == "a" else (30, 700) for i in "12" for s in "ab"}],
)
def test_slow_spectra_are_found_on_request(sdbench, shapes):
    rng = np.random.default_rng(0)
    tensors = {f"{MIDDLE}.{part}": rng.normal(size=shape).astype(np.float16) for part, shape in shapes.items()}
    change = loras.deltas(tensors)[MIDDLE]
    (quick,), (thorough,) = stats(sdbench, tensors)["modules"], stats(sdbench, tensors, "--spectra")["modules"]
    assert "singular_values" not in quick and [quick["norm"], thorough["norm"]] == pytest.approx(
        [np.linalg.norm(change)] * 2
    )
    assert thorough["singular_values"] == pytest.approx(np.linalg.svd(change)[1])


@pytest.mark.parametrize(
    "magnitude", ["dora_scale", "magnitude", "lora_magnitude_vector", "lora_magnitude_vector.default.weight"]
)
def test_dora_depends_on_the_base(sdbench, magnitude):
    tensors = loras.module(MIDDLE)
    report = stats(sdbench, tensors | {f"{MIDDLE}.{magnitude}": np.ones((loras.ROWS, 1), np.float32)})
    (module,) = report["modules"]
    assert (module["type"], module["norm"], module["needs_base"], report["norm"]) == ("dora", None, True, None)
    assert module["low_rank_norm"] == pytest.approx(np.linalg.norm(loras.deltas(tensors)[MIDDLE]))
    assert "depends on the base model" in sdbench.said


ONES = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    "parts, type_, saying",
    [
        ({"weight": ONES[0], "on_input": np.array(True)}, "ia3", "depends on the base model"),
        ({"oft_blocks": ONES, "alpha": ONES[0, 0]}, "oft", "not understood.*OFT"),
        ({f"{part}.weight": ONES for part in ("a1", "a2", "b1", "b2")}, "glora", "not understood.*GLoRA"),
        ({"set_weight": ONES}, "set_weight", "not understood"),
        ({"novelty": ONES}, "unknown", f"not understood: {MIDDLE}"),
        ({"lora_up.weight": ONES}, "lora", "down is missing"),
        ({"lora_up.weight": ONES, "lora_down.weight": ONES * np.nan}, "lora", "NaN or Inf"),
        ({"lora_up.weight": ONES, "lora_down.weight": models.Raw("F8_E8M0", (4, 4), bytes(16))}, "lora", "dtype"),
    ],
)
def test_what_cannot_be_measured_is_named(sdbench, parts, type_, saying):
    sound = loras.module("lora_unet_up_blocks_1_attentions_0_proj_out")
    report = stats(sdbench, {f"{MIDDLE}.{part}": tensor for part, tensor in parts.items()} | sound, "--threads", 1)
    odd, usual = report["modules"]
    assert (odd["type"], odd["norm"], report["partial_norm"]) == (type_, None, usual["norm"]) and usual["norm"] > 0
    assert re.search(saying, sdbench.said)


def test_an_untrained_module_measures_zero(sdbench):
    tensors = loras.module(MIDDLE)
    (module,) = stats(sdbench, {name: tensor * ("down" not in name) for name, tensor in tensors.items()})["modules"]
    assert (module["norm"], module["singular_values"]) == (0, [0, 0, 0])


@pytest.mark.parametrize(
    "fault, saying",
    [("no-cublas", "cuBLAS is not installed"), ("bad-products", "other products"), ("mid-job", "during the job")],
)
def test_a_gpu_that_cannot_multiply(sdbench, fault, saying):
    sdbench.fails(
        "inspect", save(IN, loras.every_type()), "--stats", "--device", "cuda", saying=saying, env=simulated_gpu(fault)
    )


def test_a_module_over_the_limit_is_passed_over(sdbench):
    size = 1 << 28
    up = {"dtype": "F16", "shape": [size // 2, 1], "data_offsets": [2, 2 + size]}
    down = {"dtype": "F16", "shape": [1, 1], "data_offsets": [0, 2]}
    models.save_raw(IN, {f"{MIDDLE}.lora_up.weight": up, f"{MIDDLE}.lora_down.weight": down})
    os.truncate(IN, os.path.getsize(IN) + 2 + size)
    assert sdbench.json("inspect", IN, "--stats")["norm"] is None and "limit of 512 MiB" in sdbench.said


@pytest.mark.parametrize("seed", range(6))
def test_a_header_means_the_same_however_it_is_spelt(sdbench, seed):
    """The usual spelling takes a short cut; the others, and every mistake, go the long way."""
    rng = np.random.default_rng(seed)
    raw = Path(save(IN, loras.module(MIDDLE) | {"é": np.zeros((0, 2), np.uint8)}, {"k": '}{"\\'})).read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    usual = json.dumps(json.loads(raw[8:end]), separators=(",", ":"), ensure_ascii=False).encode()
    os.mkdir("short"), os.mkdir("long")
    for i in range(200):
        at = rng.integers(1, len(usual))
        text = (
            usual[:at]
            + bytes(rng.choice(list(b' ,:"[]{}0-.e\\'), size=i and rng.integers(2)).tolist())
            + usual[at + (i and rng.integers(2)) :]
        )
        models.save_raw(f"short/{i}.safetensors", text + b" ", raw[end:])
        models.save_raw(f"long/{i}.safetensors", text + b"\n", raw[end:])
    short, long = (reports(sdbench, folder, "--tensors", status=1).values() for folder in ("short", "long"))
    assert sum("error" not in report for report in short) > 20
    for a, b in zip(short, long, strict=True):
        assert [a.get(key) for key in ("tensors", "metadata", "modules")] == [
            b.get(key) for key in ("tensors", "metadata", "modules")
        ]
