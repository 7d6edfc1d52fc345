"""A small change to weights of 16 or 8 bits survives, and a large one is rounded to nearest."""

import json
from pathlib import Path

import loras
import models
import numpy as np
import pytest
import stacks
from conftest import simulated_gpu
from models import OUT, A, B, C, Raw, assert_same, save, wide

NARROW = {"f16": np.float16, "bf16": models.bfloat, "f8e4m3": models.e4m3}
STEP = {"f16": 2.0**-10, "bf16": 2.0**-7, "f8e4m3": 2.0**-3}
NAME = "lora_te_text_model_encoder_layers_0_mlp_fc1"
KEY = "cond_stage_model.transformer.text_model.encoder.layers.0.mlp.fc1.weight"
X = "x.safetensors"


def weights(seed, dtype, shape=(300, 400)):
    return NARROW[dtype](np.random.default_rng(seed).normal(size=shape))


def share(written, before, exact):
    return np.vdot(wide(written) - wide(before), exact - wide(before)) / ((exact - wide(before)) ** 2).sum()


def lora(rows=300, columns=400, name=NAME):
    rng = np.random.default_rng(7)
    down, up = rng.normal(size=(4, columns)).astype(np.float32), rng.normal(size=(rows, 4)).astype(np.float32) / 2
    return {name + ".lora_down.weight": down, name + ".lora_up.weight": up}, wide(up) @ down


def with_layer(weight):
    return stacks.model_for(loras.module(NAME)) | {KEY: weight}


@pytest.mark.parametrize("near", ["a", "b"])
@pytest.mark.parametrize("dtype", NARROW)
def test_a_small_merge_survives(sdbench, dtype, near):
    a, b = weights(0, dtype), weights(1, dtype)
    alpha = STEP[dtype] / 20 if near == "a" else 1 - STEP[dtype] / 20
    exact, before = wide(a) + alpha * (wide(b) - wide(a)), a if near == "a" else b
    got = sdbench.merge(save(A, {"w": a}), save(B, {"w": b}), "--alpha", alpha)["w"]
    assert "stochastic in 1 tensor" in sdbench.out and sdbench.said == ""
    assert share(got, before, exact) == pytest.approx(1, abs=0.03)
    assert (abs(wide(got) - exact) <= STEP[dtype] * np.maximum(abs(exact), 2.0**-6)).all()

    lost = 1 - share(sdbench.merge(A, B, "--alpha", alpha, "--rounding", "nearest")["w"], before, exact)
    assert lost > 0.3 and "--rounding auto keeps it" in sdbench.said
    assert int(sdbench.said.split("miss ")[1].split("%")[0]) == pytest.approx(100 * lost, abs=6)


@pytest.mark.parametrize(
    "method",
    ["add_difference", "dare", "slerp", "train_difference", "add_perpendicular", "ties_add_difference"],
)
def test_under_every_kind_of_method(sdbench, method):
    trio = [weights(seed, "bf16") for seed in range(3)]
    paths = [save(path, {"w": tensor}) for path, tensor in zip((A, B, C), trio, strict=True)]
    job = [*paths[: 2 if method == "slerp" else 3], "-m", method, "--alpha", 0.0003]
    exact = wide(sdbench.merge(*job, "--dtype", "f32")["w"])
    before = trio[2 if method.startswith("ties") else 0]
    assert share(sdbench.merge(*job)["w"], before, exact) == pytest.approx(1, abs=0.04)


def test_each_tensor_gets_the_rounding_that_it_needs(sdbench):
    a, b = ({f"layer.{n}.weight": weights(seed + n, "bf16") for n in range(2)} for seed in (0, 10))
    job = save(A, a), save(B, b), "--alpha", "0.3,L01=0.0003"
    nearest, got = sdbench.merge(*job, "--rounding", "nearest"), sdbench.merge(*job)
    assert got["layer.0.weight"] == nearest["layer.0.weight"] and got["layer.1.weight"] != nearest["layer.1.weight"]
    (output,) = sdbench.json("merge", *job, "-o", OUT, "--force")["outputs"]
    assert (output["rounding"], output["stochastic_tensors"]) == ("stochastic", 1)


@pytest.mark.parametrize("rounding", ["auto", "stochastic"])
@pytest.mark.parametrize("dtype", NARROW)
def test_equal_values_stay_as_they_are(sdbench, dtype, rounding):
    a = {"w": weights(0, dtype, 1_000_000)}
    assert_same(sdbench.merge(save(A, a), A, "--alpha", 0.37, "--rounding", rounding), a)


def test_the_largest_values_do_not_overflow(sdbench):
    a, b = (np.full(100_000, value, np.float16) for value in (65504, 65472))
    job = save(A, {"w": np.stack([a, -a])}), save(B, {"w": np.stack([b, -b])}), "--rounding", "stochastic"
    assert abs(wide(sdbench.merge(*job, "--alpha", 0.25)["w"])).mean() == pytest.approx(65496, abs=0.2)
    assert (abs(sdbench.merge(*job, "--alpha", -0.25)["w"]) == 65504).all()


def test_wider_inputs_are_rounded_to_nearest(sdbench):
    a, b = (np.random.default_rng(seed).normal(size=100_000).astype(np.float32) for seed in range(2))
    got = sdbench.merge(save(A, {"w": a}), save(B, {"w": b}), "--alpha", 1e-5, "--dtype", "f16")
    models.assert_rounded(got, {"w": a + 1e-5 * (wide(b) - a)})


def test_the_seed_alone_decides(sdbench):
    job = save(A, {"w": weights(0, "bf16", 700_001)}), save(B, {"w": weights(1, "bf16", 700_001)}), "--alpha", 0.0003
    first = sdbench.merge(*job, "--threads", 1)
    assert sdbench.merge(*job, "--threads", 7) == first == sdbench.merge(*job, "--device", "portable")
    assert sdbench.merge(*job, "--device", "cuda", env=simulated_gpu()) == first
    sdbench.ok("run", OUT, "-o", C)
    assert models.load(C) == first != sdbench.merge(*job, "--seed", 1)
    sdbench.ok("merge", *job[:2], "--sweep", "alpha=0.0003,0.5", "-o", "m{}.safetensors")
    assert models.load("m0.0003.safetensors") == first
    assert models.load("m0.5.safetensors") == sdbench.merge(*job[:2], "--rounding", "nearest")


def test_each_of_a_chain_of_jobs_survives(sdbench):
    before, b = weights(0, "f16"), weights(1, "f16")
    save(B, {"w": b})
    for _ in range(3):
        got = sdbench.merge(save(A, {"w": before}), B, "--alpha", 3e-5)["w"]
        assert share(got, before, wide(before) + 3e-5 * (wide(b) - before)) == pytest.approx(1, abs=0.04)
        before = got


def test_a_recipe_without_a_rounding_gives_what_it_gave(sdbench):
    job = save(A, {"w": weights(0, "bf16")}), save(B, {"w": weights(1, "bf16")}), "--alpha", 0.0003
    auto, nearest = sdbench.merge(*job), sdbench.merge(*job, "--rounding", "nearest")
    recipe = models.recipe(OUT)
    del recipe["options"]["rounding"]
    Path("old.json").write_text(json.dumps(recipe))
    sdbench.ok("run", "old.json", "-o", C)
    assert models.load(C) == nearest
    sdbench.ok("run", "old.json", "-o", C, "--force", "--rounding", "auto")
    assert models.load(C) == auto


@pytest.mark.parametrize("dtype", NARROW)
def test_a_weak_lora_survives(sdbench, dtype):
    weight, (tensors, change) = weights(0, dtype), lora()
    strength = STEP[dtype] / 30
    got = sdbench.lora("apply", save(A, with_layer(weight)), save(X, tensors), "--strength", strength)[KEY]
    assert share(got, weight, wide(weight) + strength * change) == pytest.approx(1, abs=0.04)
    assert sdbench.findings["rounding"] == "stochastic" and "noise" in sdbench.said


def test_a_lora_on_some_rows_is_found(sdbench):
    weight, (tensors, change) = weights(0, "bf16"), lora()
    tensors[NAME + ".lora_up.weight"][:200] = change[:200] = 0
    got = sdbench.lora("apply", save(A, with_layer(weight)), save(X, tensors), "--strength", 0.0005)[KEY]
    assert share(got, weight, wide(weight) + 0.0005 * change) == pytest.approx(1, abs=0.05)
    assert (wide(got)[:200] == wide(weight)[:200]).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_weak_dora_survives(sdbench, axis):
    weight, (tensors, _) = weights(0, "bf16"), lora()
    tensors[NAME + ".lora_up.weight"] *= 0.0003
    tensors[NAME + ".dora_scale"] = np.linalg.norm(wide(weight), axis=axis, keepdims=True).astype(np.float32)
    job = "apply", save(A, with_layer(weight)), save(X, tensors)
    exact = wide(sdbench.lora(*job, "--dtype", "f32")[KEY])
    assert share(sdbench.lora(*job)[KEY], weight, exact) == pytest.approx(1, abs=0.04)


def test_an_even_blend_does_not_magnify_a_lora(sdbench):
    """Much of it lies midway between two steps, where the least change decides."""
    (tensors, change), (a, b) = lora(), (weights(seed, "bf16") for seed in range(2))
    job = save(A, with_layer(a)), save(B, with_layer(b)), "--lora", save(X, tensors), "--strength", 0.0003
    blend = (wide(a) + wide(b)) / 2
    assert share(sdbench.merge(*job, "--rounding", "nearest")[KEY], blend, blend + 0.0003 * change) > 1.15
    assert share(sdbench.merge(*job)[KEY], blend, blend + 0.0003 * change) == pytest.approx(1, abs=0.05)


def test_a_lora_survives_in_what_sparsify_keeps(sdbench):
    weight, (tensors, change) = weights(0, "bf16"), lora()
    job = "--lora", save(X, tensors), "--strength", 0.0005, "--sparsity", 0.25
    sdbench.ok("sparsify", save(A, with_layer(weight)), *job, "-o", OUT)
    got = wide(models.load(OUT)[KEY])
    kept = got != 0
    assert kept.mean() == 0.75 and Raw.of(models.load(OUT)[KEY]).dtype == "BF16"
    exact = wide(weight) + 0.0005 * change
    assert share(got[kept], wide(weight)[kept], exact[kept]) == pytest.approx(1, abs=0.05)
