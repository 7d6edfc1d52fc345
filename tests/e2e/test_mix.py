"""`mix`, against its formulas in float64."""

import itertools
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
import stacks
from conftest import DEVICE, simulated_gpu
from models import FIRST_CONV, OUT, PROGRAM, UNET, A, B, C, as_text, assert_rounded, assert_same, load, save, wide

BASE = "base.safetensors"
SHAPES = {"rows": (37, 61), "cube": (4, 4, 3, 3), "two": (2,), "scalar": (), "empty": (0, 3)}


def linear(base, tunes, weights, density):
    return np.tensordot(weights, tunes, 1) / sum(weights)


def task_arithmetic(base, tunes, weights, density):
    return base + np.tensordot(weights, tunes - base, 1)


def ties(base, tunes, weights, density):
    terms = []
    for weight, change in zip(weights, tunes - base, strict=True):
        magnitudes = abs(change).astype(np.float32)  # which is how they are compared
        least = np.sort(magnitudes, axis=None)[-max(int(density * change.size), 1)]
        terms.append(weight * change * (magnitudes >= least))
    agrees = np.sign(terms) == np.where(sum(terms) >= 0, 1, -1)
    total = np.tensordot(weights, agrees, 1)
    return base + (terms * agrees).sum(0) / np.where(total == 0, np.inf, total)


def model_stock(base, tunes, weights, density):
    directions = [change / (np.sqrt(np.sum(change**2)) or 1) for change in tunes - base]
    cosine = max(np.mean([np.sum(p * q) for p, q in itertools.combinations(directions, 2)]), 0)
    return base + np.sum(tunes - base, 0) * cosine / (1 + (len(tunes) - 1) * cosine)


METHODS = {method.__name__: method for method in (linear, task_arithmetic, ties, model_stock)}


def mixed(method, base, tunes, weights, density=0.2):
    """Each weight is a number, or has one for each block of SD1."""
    result = {name: wide(tensor) for name, tensor in tunes[0].items()}
    for name in result:
        if (block := models.block_of(name, "sd1")) and result[name].size:
            own = [weight[block] if isinstance(weight, dict) else weight for weight in weights]
            result[name] = METHODS[method](wide(base[name]), np.array([wide(t[name]) for t in tunes]), own, density)
    return result


def write_tunes(seed, makers, shapes=SHAPES):
    """A base and its tunes, whose changes have a part in common and many equal values."""
    rng = np.random.default_rng(seed)
    base, common = ({name: rng.normal(size=shape) for name, shape in shapes.items()} for _ in range(2))

    def tune(name):
        return base[name] + 0.2 * (common[name] + rng.normal(size=shapes[name])) * (rng.random(shapes[name]) > 0.1)

    tunes = [{name: maker(tune(name)) for name in shapes} for maker in makers]
    base = {name: makers[-1](values) for name, values in base.items()}
    save(BASE, base)
    return base, tunes, [save(f"tune{i}.safetensors", tune) for i, tune in enumerate(tunes)]


def options(method, weights=(), density=0.2):
    words = ["-m", method] + ["--base", BASE] * (method != "linear") + ["--density", density] * (method == "ties")
    texts = [as_text(weight) if isinstance(weight, dict) else weight for weight in weights if method != "model_stock"]
    return words + [word for text in texts for word in ("--weight", text)]


def mix(sdbench, *args, device=DEVICE, **more):
    sdbench.ok("mix", *args, "-o", OUT, "--force", "--no-sync", "--device", device, **more)
    return load(OUT)


@pytest.mark.parametrize("method", METHODS)
def test_block_weights_for_each_model(sdbench, abc, method):
    base = models.model("sd1", 3)
    save(BASE, base)
    weights = [models.random_weights("sd1", 1), models.random_weights("sd1", 2)]
    got = mix(sdbench, A, B, C, *options(method, weights), "--dtype", "f32")
    assert_rounded(got, mixed(method, base, abc, [*weights, 1]), scale=20)
    sdbench.ok("run", OUT, "-o", "again.safetensors", "--no-sync", "--device", DEVICE)
    assert_same(load("again.safetensors"), got)


@pytest.mark.parametrize("method", METHODS)
def test_any_number_of_models_dtypes_and_weights(sdbench, method):
    rng = np.random.default_rng(len(method))
    for seed, count in enumerate((2, 3, 4, 5, 8, 32)):
        makers = rng.choice([np.float16, np.float32, np.float64, models.bfloat], count)
        base, tunes, paths = write_tunes(seed, makers)
        # Sixteenths, so that no rounding decides a sign in ties.
        weights = [1, *rng.integers(-2 * (method == "task_arithmetic"), 17, count - 1) / 16]
        density = (0.001, 0.2, 0.5, 0.77, 1, 0.1)[seed]
        got = mix(sdbench, *paths, *options(method, weights, density), "--rounding", "nearest")
        assert models.Raw.of(got["rows"]).dtype == models.Raw.of(tunes[0]["rows"]).dtype
        wanted = mixed(method, base, tunes, weights, density)
        assert_rounded(got, wanted, scale=2**32 if makers[0] is np.float64 else 8)


@pytest.mark.parametrize("maker", [np.float16, np.float32])
@pytest.mark.parametrize("method", ["ties", "model_stock"])
def test_a_tensor_of_several_chunks_on_every_device(sdbench, method, maker):
    base, tunes, paths = write_tunes(0, [maker] * 3, {"long": (3, 50_001)})
    job = *paths, *options(method, [1, 0.5, 0.75]), "--dtype", "f32"
    got = mix(sdbench, *job)
    assert_rounded(got, mixed(method, base, tunes, [1, 0.5, 0.75]))
    for other in (mix(sdbench, *job, device="portable"), mix(sdbench, *job, device="cuda", env=simulated_gpu())):
        assert_same(other, got) if method == "ties" else assert_rounded(other, got)


def test_ties_where_a_sample_misleads(sdbench):
    count = 8192 * 20
    change = np.where(np.arange(count) % 19, np.random.default_rng(0).normal(size=count), 0).astype(np.float32)
    base, tunes = {"w": np.ones(count, np.float32)}, [{"w": 1 + change}, {"w": 1 + change[::-1]}]
    save(BASE, base), save(A, tunes[0]), save(B, tunes[1])
    assert_rounded(mix(sdbench, A, B, *options("ties")), mixed("ties", base, tunes, [1, 1]))


def test_ties_elects_plus_for_a_draw_and_keeps_all_equal_changes(sdbench):
    save(BASE, {"w": np.zeros(4, np.float32)})
    rows = ([3, -3, 3, 0], [-1, 1, 1, 0], [-2, 2, -2, 0])
    paths = [save(path, {"w": np.float32(row)}) for path, row in zip((A, B, C), rows, strict=True)]
    assert mix(sdbench, *paths, *options("ties", [0.3] * 3, 0.25))["w"].tolist() == [3, 1.5, 2, 0]


def test_model_stock_keeps_the_base_where_changes_oppose(sdbench):
    change = np.float32([1, -2, 3])
    save(BASE, {"w": 0 * change + 1}), save(A, {"w": 1 + change}), save(B, {"w": 1 - 2 * change})
    assert mix(sdbench, A, B, *options("model_stock"))["w"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("method", ["task_arithmetic", "ties", "model_stock"])
def test_models_that_equal_the_base_give_the_base(sdbench, method):
    base, _, _ = write_tunes(0, [np.float32])
    assert_same(mix(sdbench, *[BASE] * 5, *options(method, [0.3, 0.7, 1.9])), base)


@pytest.mark.parametrize("method", METHODS)
def test_nan_is_refused_unless_its_model_has_weight_0(sdbench, method):
    base, tunes, paths = write_tunes(0, [np.float16] * 3)
    spoilt = tunes[1]["rows"].copy()
    spoilt[3, 4] = np.nan
    save(paths[1], tunes[1] | {"rows": spoilt})
    sdbench.fails("mix", *paths, *options(method), "-o", OUT, saying="NaN.*--allow non-finite")
    assert np.isnan(mix(sdbench, *paths, *options(method), "--allow", "non-finite")["rows"]).sum() == 1
    if method != "model_stock":
        without = mix(sdbench, paths[0], paths[2], *options(method, [0.5, 0.25]))
        assert_same(mix(sdbench, *paths, *options(method, [0.5, 0, 0.25])), without)


@pytest.mark.parametrize("method", METHODS)
def test_a_small_change_survives_rounding(sdbench, method):
    rng = np.random.default_rng(0)
    start = wide(models.bfloat(rng.uniform(1.1, 1.9, 20_000)))
    base = {"w": models.bfloat(start)}
    # Each tune is one step from the base in a tenth of its values, so a mix of them lies between the steps.
    tunes = [{"w": models.bfloat(start + 2.0**-7 * (rng.random(start.size) < 0.1))} for _ in range(5)]
    save(BASE, base)
    paths = [save(f"tune{i}.safetensors", tune) for i, tune in enumerate(tunes)]
    weights = [1, 0.02, 0.02, 0.02, 0.02] if method == "linear" else [0.05] * 5
    before = wide(tunes[0]["w"]) if method == "linear" else start
    change = mixed(method, base, tunes, weights)["w"] - before
    kept = np.dot(wide(mix(sdbench, *paths, *options(method, weights))["w"]) - before, change) / np.dot(change, change)
    assert 0.85 < kept < 1.15


@pytest.mark.skipif(models.is_sanitised(), reason="sanitizers take memory of their own")
def test_ties_holds_no_whole_tensors():
    peaks = []
    for count in (100_000, 1_100_000):
        values = np.random.default_rng(0).normal(size=count).astype(np.float16)
        save(A, {"w": values}), save(B, {"w": -values}), save(BASE, {"w": values[::-1]})
        job = [PROGRAM, "mix", A, B, *map(str, options("ties")), "-o", OUT, "--force", "--no-sync", "--device", "cpu"]
        result = subprocess.run(["/usr/bin/time", "-f", "%M", *job], capture_output=True, text=True, check=True)
        peaks.append(int(result.stderr.split()[-1]))
    assert peaks[1] - peaks[0] < 4000  # of the 8,000 kB that they would take


def test_in_a_chain_of_recipes(sdbench):
    """Each method's passes over a tensor of several chunks repeat those before it, beside a second output's."""
    base, tunes, paths = write_tunes(1, [np.float32] * 3, {"long": (70_001,)})
    sdbench.ok("mix", *paths, *options("ties"), "-o", "first.json")
    sdbench.ok("mix", "first.json", paths[0], *options("model_stock"), "-o", "second.json")
    sweep = "--sweep", "density=0.1,1", "-o", "{}.safetensors", "--no-sync"
    sdbench.ok("mix", "second.json", paths[1], "-m", "ties", "--base", BASE, *sweep)
    second = mixed("model_stock", base, [mixed("ties", base, tunes, [1] * 3), tunes[0]], [1, 1])
    for density in (0.1, 1):
        error = abs(
            load(f"{density}.safetensors")["long"] - mixed("ties", base, [second, tunes[1]], [1, 1], density)["long"]
        )
        assert np.sum(error > 1e-5) <= 2  # float32 may put a value on the other side of a threshold


def test_wrong_usage(sdbench, abc):
    for words, saying in [
        ([A], "but 1 argument"),
        ([A] * 33, "at most 32"),
        ([A, B, "--base", C], "linear has no base"),
        ([A, B, "-m", "ties"], "ties needs --base"),
        ([A, B, "--density", 0.5], "only for ties"),
        ([A, B, "-m", "ties", "--base", C, "--density", 0], "above 0"),
        ([A, B, "-m", "ties", "--base", C, "--density", 20], "share from 0 to 1"),
        ([A, B, "-m", "model_stock", "--base", C, "--weight", 1], "model_stock takes no --weight"),
        ([A, B, *options("linear", [1, 1, 1])], "3 weights for 2 models"),
        ([A, B, C, *options("linear", ["1,IN04=0.1", "1,IN04=0.2", "1,IN04=-0.3"])], "add up to 0 in IN04"),
    ]:
        sdbench.fails("mix", *words, "-o", OUT, saying=saying, status=2)


def test_large_weights_and_shares(sdbench, abc):
    for weights in ([70, 30], [1, -0.9]):
        sdbench.fails("mix", A, B, *options("linear", weights), "-o", OUT, saying="--allow large-weight")
    got = mix(sdbench, A, B, *options("linear", [70, 30]), "--allow", "large-weight", "--dtype", "f32")
    assert_rounded(got, mixed("linear", abc[0], abc[:2], [7, 3]))


def test_part_of_a_network_is_refused_unless_its_model_has_weight_0(sdbench, abc):
    save(C, {name: tensor for name, tensor in abc[2].items() if "middle_block" not in name})
    sdbench.fails("mix", A, B, C, "-o", OUT, saying="c.safetensors lacks .* tensors.*--allow partial")
    sdbench.fails("mix", A, B, "-m", "ties", "--base", C, "-o", OUT, saying="c.safetensors lacks")
    got = mix(sdbench, A, B, C, *options("linear", [1, 1, "1,M00=0"]), "--dtype", "f32")
    assert_rounded(got, mixed("linear", abc[0], abc, [1, 1, dict.fromkeys(models.block_names("sd1"), 1) | {"M00": 0}]))


@pytest.mark.parametrize("bare", range(3))
def test_a_network_is_mixed_among_the_models_that_have_it(sdbench, abc, bare):
    save((A, B, C)[bare], {name[len(UNET) :]: tensor for name, tensor in abc[bare].items() if name.startswith(UNET)})
    weights = [dict.fromkeys(models.block_names("sd1"), weight) for weight in (1, 2, 3)]
    weights[bare]["BASE"] = 0
    got = mix(sdbench, A, B, C, *options("linear", [1, 2, 3]), "--dtype", "f32")
    assert_rounded(got, mixed("linear", abc[0], abc, weights))


def test_it_shares_the_rules_of_merge(sdbench, abc):
    """Inpainting channels, v-prediction by share, EMA and the VAE, all of which the last of four models brings."""
    conv = np.concatenate([abc[2][FIRST_CONV], abc[1][FIRST_CONV], abc[0][FIRST_CONV][:, :1]], 1)
    last = save("last.safetensors", abc[2] | {FIRST_CONV: conv, "v_pred": np.float32([]), "model_ema.decay": conv})
    Path("last.yaml").write_text("parameterization: v\n")
    got = mix(sdbench, A, B, A, last, *options("linear", [1, 1, 1, 4]), "--dtype", "f32", "--vae", "first")
    wanted = mixed("linear", abc[0], abc, [2, 1, 4])
    wanted |= {name: wide(tensor) for name, tensor in abc[0].items() if name.startswith("first_stage_model.")}
    wanted[FIRST_CONV] = np.concatenate([wanted[FIRST_CONV], conv[:, 4:]], 1)
    assert_rounded(got, wanted | {"v_pred": np.zeros(0)})
    assert Path("out.yaml").read_text() == "parameterization: v\n"
    save(last, abc[2] | {"v_pred": np.float32([])})
    assert "v_pred" not in mix(sdbench, A, B, A, last, *options("linear", [1, 1, 1, 2]))


def test_a_lora_on_top_and_a_sweep_of_one_models_block(sdbench, abc):
    sweep = "--sweep", "weight2:IN04=0,0.5", "-o", "{}.safetensors", "--dtype", "f32", "--no-sync"
    sdbench.ok("mix", A, B, C, *sweep)
    sdbench.ok("mix", A, B, C, "--sweep", "weight3=2", *sweep[2:])
    ones = dict.fromkeys(models.block_names("sd1"), 1)
    for name, weights in {0: [1, ones | {"IN04": 0}, 1], 0.5: [1, ones | {"IN04": 0.5}, 1], 2: [1, 1, 2]}.items():
        assert_rounded(load(f"{name}.safetensors"), mixed("linear", abc[0], abc, weights))

    lora = stacks.plain("lora_te_text_model_encoder_layers_0_mlp_fc1", 12, 8, 2)[0]
    model = stacks.model_for(lora)
    save(stacks.X, lora), save(A, model), save(B, {name: 2 * tensor for name, tensor in model.items()})
    mix(sdbench, A, B, "--dtype", "f32")
    wanted = sdbench.lora("apply", OUT, stacks.X, out="applied.safetensors")
    assert_rounded(mix(sdbench, A, B, "--lora", stacks.X, "--dtype", "f32"), wanted)
