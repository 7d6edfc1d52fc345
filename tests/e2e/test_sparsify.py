"""sparsify."""

import os
import re

import loras
import models
import numpy as np
import pytest
import stacks
from conftest import DEVICE, simulated_gpu, wait_for
from models import OUT, A, save
from stacks import X, assert_near, noise, plain, zero_lowest

W = "layer.weight"
DEVICES = [(DEVICE, {}), ("portable", {}), ("cuda", simulated_gpu())]


def sparsify(sdbench, *args, **options):
    report = sdbench.json("sparsify", "--device", DEVICE, "-o", OUT, "--force", "--no-sync", *args, **options)
    return models.load(OUT), report["outputs"][0]


@pytest.mark.parametrize("device, env", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_counts_are_exact_under_heavy_ties(sdbench, seed, device, env):
    rng, model = np.random.default_rng(seed), {}
    for i, levels in enumerate([1, 2, 3, 7, 50, 1000]):
        shape = rng.integers(1, 400 if i % 2 else 30, 2) + 100 * (i == 3)
        values = rng.integers(1, levels + 1, shape) * rng.choice([-1, 1], shape) / 8
        model[f"t{i}.weight"] = values.astype([np.float16, np.float32, np.float64][(i + seed) % 3])
    share = [rng.uniform(), rng.uniform(0, 0.01), rng.uniform(0.99, 1), 1][seed]
    got, report = sparsify(
        sdbench, save(A, model), "--sparsity", share, "--threads", 1 + seed, "--device", device, env=env
    )
    models.assert_same(got, {name: zero_lowest(tensor, abs(tensor), share) for name, tensor in model.items()})
    assert report["zeros"] == sum(int(tensor.size * share) for tensor in model.values())


@pytest.mark.parametrize("device, env", DEVICES)
def test_two_of_four(sdbench, device, env):
    weight = np.random.default_rng(0).integers(-3, 4, (333, 404)).astype(np.float16)
    model = {W: weight, "odd.weight": noise(0, 4, 6)}
    got, _ = sparsify(sdbench, save(A, model), "--pattern", "2:4", "--device", device, env=env)
    groups = weight.reshape(-1, 4).copy()
    np.put_along_axis(groups, np.argsort(abs(groups), 1, kind="stable")[:, :2], 0, 1)
    models.assert_same(got, model | {W: groups.reshape(weight.shape)})
    assert "stay dense" in sdbench.said


def test_nan_stays_and_is_counted(sdbench):
    weight = noise(0, 20, 20)
    weight[3, 3], weight[4, 4] = np.nan, np.inf
    got, _ = sparsify(sdbench, save(A, {W: weight}), "--sparsity", 0.5, "--allow", "non-finite")
    assert np.array_equal(got[W], zero_lowest(weight, abs(weight), 0.5), equal_nan=True) and "1 NaN" in sdbench.said


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_a_sparsity_for_each_block_and_its_report(sdbench, family):
    model, shares = models.model(family, 0), models.random_weights(family, 1)
    got, report = sparsify(sdbench, save(A, model), "--sparsity", models.as_text(shares))
    blocks = {}
    for name, tensor in model.items():
        linear = tensor.ndim == 2 and name.endswith(("weight", "projection")) and "embedding" not in name
        block = models.block_of(name, family)
        assert (got[name] == (zero_lowest(tensor, abs(tensor), shares[block]) if linear else tensor)).all(), name
        blocks.setdefault(block, []).extend([(tensor.ravel(), got[name].ravel())] * linear)
    for block in report["blocks"]:
        before, after = models.wide(np.concatenate(blocks[block["name"]], 1))
        assert (block["values"], block["zeros"]) == (before.size, (after == 0).sum())
        assert block["error"] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before))
    assert len(report["blocks"]) == sum(map(bool, blocks.values()))


def test_a_ladder_of_steps(sdbench):
    weight = noise(0, 100, 100)
    schedule = "--steps 200 --initial-sparsity 0.1 --initial-warmup 0.2 --final-warmup 0.25 --frequency 7".split()
    save(A, {W: weight, "other.weight": weight})
    sdbench.ok(
        "sparsify",
        A,
        "--sparsity",
        0.8,
        "--only",
        "lay",
        *schedule,
        "--step",
        "0,40,60,150,151",
        "-o",
        "{}.safetensors",
    )
    for step, share in {
        0: 0.1,
        40: 0.1,
        60: 0.8 - 0.7 * (96 / 110) ** 3,
        150: 0.8 - 0.7 * (5 / 110) ** 3,
        151: 0.8,
    }.items():
        models.assert_same(
            models.load(f"{step}.safetensors"), {W: zero_lowest(weight, abs(weight), share), "other.weight": weight}
        )
    sdbench.ok("run", "60.safetensors", "-o", OUT)
    models.assert_same(models.load(OUT), models.load("60.safetensors"))


def test_a_lora_is_added_first(sdbench):
    name = "lora_te_text_model_encoder_layers_0_mlp_fc1"
    lora, change = plain(name, 12, 20)
    model, key = stacks.model_for(loras.module(name)), stacks.target_of(name)
    got, _ = sparsify(sdbench, save(A, model), "--sparsity", 0.6, "--lora", save(X, lora), "--strength", 0.5)
    moved = model[key] + 0.5 * change
    assert_near(got, model | {key: zero_lowest(moved, abs(moved), 0.6)})


def pst_state():
    shapes = {"weight": (30, 20), "weight_U": (30, 3), "weight_V": (3, 20), "module.bias": (30,)}
    shapes |= {"mask_scores_A": (30, 2), "mask_scores_B": (2, 20), "mask_scores_R": (30,), "mask_scores_C": (20,)}
    return {f"layer.{name}": noise(seed, *shape) for seed, (name, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize("device, env", DEVICES)
def test_pst_is_folded(sdbench, device, env):
    state = pst_state()
    weight, u, v, bias, a, b, r, c = map(models.wide, state.values())
    options = "--weight-beta", 0.5, "--mask-alpha1", 2, "--mask-alpha2", -1.5, "--device", device
    got, _ = sparsify(sdbench, save(A, state), "--sparsity", 0.15, *options, env=env)
    weight = weight + 0.5 * u @ v
    scores = abs(weight) + 2 * a @ b - 1.5 * np.add.outer(r, c)
    assert np.quantile(scores, 0.15) < 0
    assert_near(got, {W: zero_lowest(weight, scores, 0.15), "layer.bias": bias})


@pytest.mark.parametrize(
    "options, saying, status",
    [
        ("", "one of --sparsity", 2),
        ("--sparsity 0.5 --pattern 2:4", "one of --sparsity", 2),
        ("--sparsity 50", "from 0 to 1", 2),
        ("--sparsity 0.5 --step 3", "needs --steps", 2),
        ("--sparsity 0.5 --only nothing", "matches --only", 1),
    ],
)
def test_refusals(sdbench, options, saying, status):
    sdbench.fails("sparsify", save(A, pst_state()), "-o", OUT, *options.split(), saying=saying, status=status)


def test_half_a_pst_layer_is_refused(sdbench):
    state = pst_state()
    del state["layer.mask_scores_R"]
    sdbench.fails("sparsify", save(A, state), "-o", OUT, "--sparsity", 0.5, saying="mask_scores_R")


def test_tools_plots_the_error_and_has_sliders(window, sdbench, abc):
    window.open(A, A)
    window.press("4", "[", "[", "a", "Down", "Enter", "out", "Enter", "p")
    window.expect("sparsity 0.5")
    window.press("Right")
    foretold = float(re.search(r"about (\S+)%", window.expect("sparsity 0.55"))[1])
    window.press("Enter", "s")
    window.expect("IN04 .* 0.55")
    window.press("=", "0", "Enter", "Enter")
    window.expect("0.55,BASE=0", "ready")
    window.press("r")
    wait_for(lambda: os.path.exists(OUT))
    assert models.recipe(OUT)["options"]["sparsity"] == dict.fromkeys(models.block_names("sd1"), 0.55) | {"BASE": 0}
    assert foretold == pytest.approx(100 * sparsify(sdbench, A, "--sparsity", 0.55)[1]["error"], abs=0.1)


def test_a_schedule_without_a_rise(sdbench):
    weight, schedule = noise(0, 10, 10), "--steps 100 --step 29 --initial-warmup .29 --final-warmup .71".split()
    got, report = sparsify(sdbench, save(A, {W: weight}), "--sparsity", 0.5, *schedule)
    assert report["zeros"] == (got[W] == 0).sum() in (0, 50)


def test_embeddings_stay_dense(sdbench):
    linear = ["time_embedding.cond_proj.weight", "attn.in_proj_weight", "label_emb.0.0.weight"]
    names = [*linear, "tok_emb.weight", "shared.weight", "embeddings.word.weight", "a.gate_weight"]
    got, _ = sparsify(sdbench, save(A, {name: noise(0, 4, 4) for name in names}), "--sparsity", 0.5)
    assert {name for name in names if not got[name].all()} == set(linear)
