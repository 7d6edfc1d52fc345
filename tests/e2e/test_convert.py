"""convert, FP8, scaled FP8 and shards."""

import json
import os
from pathlib import Path

import models
import numpy as np
import pytest
from models import OUT, POSITION_IDS, UNET, A, B, Raw, assert_rounded, assert_same, save, wide

LAYER = UNET + "double_blocks.0.img_attn.proj."
INDEX = "model.safetensors.index.json"


def test_one_pass_prunes_swaps_the_vae_repairs_and_edits(sdbench, abc):
    vae = {name: tensor for name, tensor in abc[1].items() if name.startswith("first_stage_model.")}
    broken = {POSITION_IDS: np.arange(77, dtype=np.float16)[None] - 0.01, "model_ema.decay": np.float32(0.9)}
    save(A, abc[0] | broken, {"keep": "1", "drop": "2", "sshs_model_hash": "stale"})
    Path("a.yaml").write_text("config")
    got = sdbench.convert(A, "--prune", "--vae", B, "--dtype", "f32", "--set-meta", "new=3", "--drop-meta", "dr*")
    assert_same(got, {name: t if name == POSITION_IDS else t.astype(np.float32) for name, t in (abc[0] | vae).items()})
    assert "repaired position_ids" in sdbench.said and Path("out.yaml").read_text() == "config"
    assert models.metadata(OUT).keys() == {"keep", "new", "format", "sdbench_recipe"}
    sdbench.ok("run", OUT, "-o", "again.safetensors")
    assert Path("again.safetensors").read_bytes() == Path(OUT).read_bytes()


def test_a_merges_recipe_survives_conversions_in_place(sdbench, abc):
    merged, recipe = sdbench.merge(A, B), models.metadata(OUT)["sdbench_recipe"]
    for _ in range(2):
        assert_same(sdbench.convert(OUT), merged)
        assert models.metadata(OUT)["sdbench_earlier_recipe"] == recipe


@pytest.mark.parametrize("device", ["portable", "cpu"])
@pytest.mark.parametrize("dtype", models.FP8)
def test_fp8_is_read_exactly_and_rounded_to_even(sdbench, dtype, device):
    codes, values = np.tile(np.arange(256, dtype=np.uint8), 2), models.FP8[dtype]
    got = sdbench.convert(save(A, {"w": Raw(dtype, [512], codes)}), "--dtype", "f32", "--device", device)
    np.testing.assert_array_equal(got["w"], values[codes])

    finite = values[:128][np.isfinite(values[:128])]
    lower, middles = np.arange(len(finite) - 1), ((finite[:-1] + finite[1:]) / 2).astype(np.float32)
    cases = np.concatenate([finite[:-1], np.nextafter(middles, 0), middles, np.nextafter(middles, np.inf)]).astype(
        np.float32
    )
    wanted = np.concatenate([lower, lower, lower + lower % 2, lower + 1])
    got = sdbench.convert(save(A, {"w": np.stack([cases, -cases])}), "--dtype", dtype, "--device", device)
    assert list(got["w"].data) == [*wanted, *(wanted + 128)] and sdbench.said == ""


def test_fp8_overflows_are_told_and_settings_are_spared(sdbench):
    settings = {"alphas_cumprod": np.float32([0.99915, 0.0047]), "edm_vpred.sigma_max": np.float32(500)}
    save(A, {"w": np.float32([464, 465, -1e9, np.nan])} | settings)
    assert_same(
        sdbench.convert(A, "--dtype", "f8e4m3", "--allow", "non-finite"),
        {"w": Raw("F8_E4M3", [4], b"\x7e\x7e\xfe\x7f")} | settings,
    )
    assert "1 NaN, 2 overflows cut down to 448 in w" in sdbench.said
    assert (
        wide(sdbench.convert(A, "--dtype", "f8e5m2", "--allow", "non-finite")["w"])[2] == -np.inf
        and "1 overflowed to Inf" in sdbench.said
    )


def test_fp8_models_are_merged(sdbench):
    a, b = ({"w": models.e4m3(np.random.default_rng(seed).normal(size=70_001))} for seed in range(2))
    exact = 0.75 * wide(a["w"]) + 0.25 * wide(b["w"])
    assert_same(sdbench.merge(save(A, a), save(B, b), "--alpha", 0.25, "--dtype", "f32"), {"w": np.float32(exact)})
    assert (abs(wide(sdbench.merge(A, B, "--alpha", 0.25)["w"]) - exact) <= abs(exact) / 16 + 2**-10).all()


@pytest.mark.parametrize("shape", [(), (1,), (300,), (300, 1), (300, 4, 1), (300, 256)])
@pytest.mark.parametrize("spelling", ["scale_weight", "weight_scale"])
def test_scales_are_multiplied_out(sdbench, spelling, shape):
    rng = np.random.default_rng(0)
    stored, scale = models.e4m3(rng.normal(size=(300, 256)) * 50), np.float32(rng.uniform(1e-4, 1e-3, shape))
    extras = {LAYER + "scale_input": np.float32(1), UNET + "scaled_fp8": Raw("F8_E4M3", [0], b"")}
    if spelling == "weight_scale":
        extras = {LAYER + "input_scale": np.float32(1), LAYER + "comfy_quant": np.frombuffer(b"{}", np.uint8)}
    bias = {LAYER + "bias": np.ones(300, np.float16)}
    save(A, {LAYER + "weight": stored, LAYER + spelling: scale} | extras | bias, {"_quantization_metadata": "{}"})
    real = (wide(stored).reshape(scale.size, -1) * wide(scale).reshape(-1, 1)).reshape(300, 256)

    got = sdbench.convert(A)
    assert_rounded(got, {LAYER + "weight": real} | bias, scale=0.1)
    assert "multiplied out" in sdbench.said and "_quantization_metadata" not in models.metadata(OUT)
    assert got[LAYER + "weight"].dtype == np.float16
    save(B, {LAYER + "weight": np.zeros((300, 256), np.float32)} | bias)
    assert_rounded(sdbench.merge(B, A), {LAYER + "weight": real / 2} | bias, scale=0.01)
    assert sdbench.json("compare", B, A)["total"]["distance"] == pytest.approx(np.linalg.norm(real))


@pytest.mark.parametrize(
    "dtype, companion, shape, saying",
    [
        ("U8", "weight.absmax", [1], "bitsandbytes NF4"),
        ("I8", "SCB", [4], "bitsandbytes INT8"),
        ("I8", "wscales", [4], "SVDQuant"),
        ("U8", "weight_scale_2", [1], "NVFP4"),
        ("F8_E4M3", "weight_scale_inv", [1, 1], "in tiles"),
        ("I8", "weight_scale", [1], "I8 with F32 scales"),
        ("F8_E4M3", "scale_weight", [1, 4], "F8_E4M3 with F32 scales of shape 1x4"),
    ],
)
def test_other_quantisations_are_refused_by_name(sdbench, dtype, companion, shape, saying):
    save(A, {LAYER + "weight": Raw(dtype, [4, 4], bytes(16)), LAYER + companion: np.ones(shape, np.float32)})
    sdbench.fails("convert", A, "-o", OUT, saying=f"quantised as .*{saying}")
    sdbench.refuses(A, A, saying=saying)
    assert sdbench.json("inspect", A)["tensor_count"] == 2


def save_shards(model, folder="."):
    names = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(model)}
    for shard in set(names.values()):
        save(f"{folder}/{shard}", {name: model[name] for name in model if names[name] == shard}, {"by": "me"})
    Path(folder, INDEX).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": names}, indent=2))
    return f"{folder}/{INDEX}"


def test_shards_are_one_model(sdbench, abc):
    os.mkdir("parts")
    index = save_shards(abc[1], "parts")
    assert_same(sdbench.convert(index), abc[1])
    assert sdbench.said == "" and models.metadata(OUT)["by"] == "me"
    assert_same(sdbench.merge(A, index), sdbench.merge(A, B))
    report = sdbench.json("inspect", index)
    assert (report["family"], report["size"]) == ("sd1", sum(path.stat().st_size for path in Path("parts").iterdir()))
    sdbench.fails("convert", index, "-o", "parts/model-00002-of-00003.safetensors", "--force", saying="is a shard")
    sdbench.refuses(A, "parts/model-00002-of-00003.safetensors", "--force", saying=f"one shard of several; {INDEX}")
    assert 0 < len(sdbench.convert("parts/model-00002-of-00003.safetensors", "--allow", "partial")) < len(abc[1])


def test_a_changed_shard_is_noticed(sdbench, abc):
    index = save_shards(abc[1])
    before = sdbench.json("compare", A, index)
    sdbench.merge(A, index)
    text, stamp = Path(index).read_text(), os.stat(index)
    for path in Path().glob("model-*"):
        save(path, {name: abc[2][name] for name in models.load(path)}, {"by": "me"})
    assert (Path(index).read_text(), os.stat(index).st_ctime_ns) == (text, stamp.st_ctime_ns)
    assert sdbench.json("compare", A, index)["total"] != before["total"]
    sdbench.fails("run", OUT, "-o", "again.safetensors", saying=f"{INDEX} has changed")


@pytest.mark.parametrize(
    "names, saying",
    [
        ({"w": "gone.safetensors"}, "gone.safetensors: No such file"),
        ({"v": A}, "a.safetensors lacks v"),
        ({"w": "../w/" + A}, "not in its folder"),
        ({"w": INDEX}, "JSON text"),
        ({"w": A, "x": B}, "duplicate tensor name w"),
        ({"w": 3}, "no file for w"),
        ({}, "no index of shards"),
    ],
)
def test_a_broken_index_is_explained(sdbench, names, saying):
    save(A, {"w": np.ones(1)}), save(B, {"w": np.ones(1), "x": np.ones(1)})
    Path(INDEX).write_text(json.dumps({"weight_map": names}), encoding="utf-8-sig")
    sdbench.fails("convert", INDEX, "-o", OUT, saying=f"{INDEX}.*{saying}")
