"""The five methods, dtypes and rounding, against numpy in float64."""

import models
import numpy as np
import pytest
from models import FIRST_CONV, FORMULAS, OUT, A, B, C, Raw, as_text, assert_rounded, assert_same, save


@pytest.mark.parametrize("method", FORMULAS)
@pytest.mark.parametrize("dtype", ["keep", "f32", "bf16"])
def test_method_with_block_weights(sdbench, abc, method, dtype):
    count, alpha, beta = models.inputs_of(method), models.random_weights("sd1", 1), models.random_weights("sd1", 2)
    options = ["-m", method, "--alpha", as_text(alpha), "--beta", as_text(beta), "--dtype", dtype]
    got = sdbench.merge(*[A, B, C][:count], *options)
    assert_rounded(got, models.merged(method, abc[:count], alpha, beta), scale=20)
    assert Raw.of(got[FIRST_CONV]).dtype == {"keep": "F16"}.get(dtype, dtype.upper())


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_dtypes_shapes_alignments_and_weights(sdbench, seed):
    rng = np.random.default_rng(seed)
    method, clip = list(FORMULAS)[seed % 5], seed % 3 == 0
    alpha, beta = (float(rng.choice([0, 1, -0.5, 1.5, 0.3, 0.77])) for _ in range(2))
    beta = 0.25 if alpha * beta == 1 else beta
    shapes = {f"t{i}": rng.integers(0, 40, rng.integers(0, 4)) for i in range(12)} | {"big": [200_003]}
    makers = [np.float16, np.float32, np.float64, models.bfloat]
    trio = [
        {name: makers[rng.integers(4)](np.asarray(rng.normal(size=shape))) for name, shape in shapes.items()}
        for _ in range(models.inputs_of(method))
    ]
    paths = [save(path, model, padding=rng.integers(8)) for path, model in zip((A, B, C), trio, strict=False)]
    got = sdbench.merge(*paths, "-m", method, "--alpha", alpha, "--beta", beta, *["--clip"] * clip)

    exact = models.merged(method, trio, alpha, beta)
    for name in shapes:
        a, b = (models.wide(model[name]) for model in trio[:2])
        exact[name] = np.clip(exact[name], np.minimum(a, b), np.maximum(a, b)) if clip else exact[name]
        assert Raw.of(got[name]).dtype == Raw.of(trio[0][name]).dtype
    assert_rounded(got, exact, scale=20)


def test_halves_round_to_even_once(sdbench, large_pair):
    ((name, a),), (b,) = large_pair[0].items(), large_pair[1].values()
    assert_same(sdbench.merge(A, B), {name: ((a.astype(float) + b) / 2).astype(np.float16)})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, models.bfloat])
def test_no_difference_adds_exactly_nothing(sdbench, dtype):
    rng = np.random.default_rng(0)
    a, b = {"w": dtype(rng.normal(size=5000) * 1e-3)}, {"w": dtype(rng.normal(size=5000) * 100)}
    assert_same(sdbench.merge(save(A, a), save(B, b), B, "-m", "add_difference", "--alpha", 0.37), a)


@pytest.mark.parametrize(
    "options, poisoned, result",
    [
        (["--alpha", 0], B, 1),
        (["--alpha", 1, "--clip"], A, 2),
        ([C, "-m", "add_difference", "--alpha", 0], C, 1),
        ([C, "-m", "triple_sum", "--alpha", 0.7, "--beta", 0.3], A, 2.6),
        ([C, "-m", "sum_twice", "--alpha", 0, "--beta", 0.5, "--clip"], B, 2.5),
    ],
)
def test_an_input_of_weight_zero_cannot_leak_nan(sdbench, options, poisoned, result):
    for path, value in ((A, 1), (B, 2), (C, 4)):
        save(path, {"w": np.full(300, np.nan if path == poisoned else value, np.float16)})
    assert_same(sdbench.merge(A, B, *options), {"w": np.full(300, result, np.float16)})
    assert sdbench.said == ""


def test_a_lone_weight_of_one_copies_bits(sdbench):
    every_half = {"w": np.arange(1 << 16, dtype=np.uint16).view(np.float16)}
    assert_same(
        sdbench.merge(save(A, {"w": np.ones(1 << 16, np.float16)}), save(B, every_half), "--alpha", 1), every_half
    )
    assert "2046 NaN, 2 Inf in w" in sdbench.said


def test_non_finite_results_are_counted_and_named(sdbench):
    save(A, {"huge": np.float32([1e5, 1, 2e5]), "odd": np.float32([np.nan, np.inf]), "fine": np.float32([1])})
    report = sdbench.json("merge", A, A, "-o", OUT, "--dtype", "fp16", "--allow", "non-finite")
    assert (report["nan"], report["inf"], report["overflow"]) == (1, 1, 2)
    assert "2 overflowed to Inf in huge" in sdbench.said and "1 NaN, 1 Inf in odd" in sdbench.said
    assert "fine" not in sdbench.said


def test_other_dtypes_are_carried_from_a(sdbench):
    def tensors(byte):
        sizes = {"F8_E8M0": 4, "F8_E5M2FNUZ": 4, "F4": 2, "I32": 16, "U8": 4, "C64": 32, "U16": 8, "I64": 32}
        return {dtype: Raw(dtype, [4], [byte] * size) for dtype, size in sizes.items()}

    sdbench.refuses(save(A, tensors(1)), save(B, tensors(2)), saying="4 tensors would stay A's")
    assert_same(sdbench.merge(A, B, "--alpha", 1, "--dtype", "f32", "--allow", "partial"), tensors(1))


@pytest.mark.parametrize("alpha, beta", [(1, 1), ("0.5,M00=0.8", 1.25)])
def test_subtraction_refuses_to_divide_by_zero(sdbench, abc, alpha, beta):
    sdbench.refuses(A, B, "-m", "weighted_subtraction", "--alpha", alpha, "--beta", beta, saying="(BASE|M00).*= 1")


def test_weights_beyond_float32_are_refused(sdbench, abc):
    sdbench.refuses(A, B, "--alpha", "1e39", "--allow", "large-weight", saying="too large")
