"""lora normalize, and rescaling a DoRA."""

import loras
import models
import numpy as np
import pytest
import stacks
from conftest import simulated_gpu
from models import OUT, save
from stacks import MODEL, X, Y, assert_near, baked, noise

NAME = "lora_te_text_model_encoder_layers_0_mlp_fc1"


def factor_of(weight, change, probes, strength=1):
    y, z = probes @ loras.as_rows(models.wide(weight)).T, strength * probes @ change.T
    return abs(y).max() / (abs(y).max() + (abs(y + z) - abs(y)).max() + 1e-6)


def reported(sdbench):
    return {module["name"]: module["factor"] for module in sdbench.findings["modules"]}


def with_biases(factors):
    return factors | {name + "/bias": factor for name, factor in factors.items()}


@pytest.mark.parametrize("device, env", [("cpu", {}), ("cuda", simulated_gpu())])
def test_against_recorded_inputs(sdbench, device, env):
    lora = loras.every_type()
    model, changes = stacks.model_for(lora), {k: v for k, v in loras.deltas(lora).items() if "/" not in k}
    probes = {name: noise(7, 5, change.shape[1]) for name, change in changes.items()}
    options = "--base", save(MODEL, model), "--probe", save(Y, probes), "--strength", -0.5, "--target", 2
    got = sdbench.lora("normalize", save(X, lora), *options, "--device", device, env=env)
    factors = {name: factor_of(model[stacks.target_of(name)], changes[name], x, -0.5) / 2 for name, x in probes.items()}
    assert reported(sdbench) == pytest.approx(factors, rel=1e-5)
    loras.assert_scaled(got, lora, with_biases(factors), 1e-5)


def test_random_probes_follow_the_seed(sdbench):
    lora = loras.module(NAME)
    model = stacks.model_for(lora)
    arguments = "normalize", save(X, lora), "--base", save(MODEL, model), "--seed"
    factors = [(sdbench.lora(*arguments, seed), reported(sdbench)[NAME])[1] for seed in (1, 1, 2)]
    draws = [factor_of(model[stacks.target_of(NAME)], loras.deltas(lora)[NAME], noise(n, 32, 20)) for n in range(300)]
    assert factors[0] == factors[1] != factors[2] and min(draws) < min(factors) and max(factors) < max(draws)


def test_max_norm(sdbench):
    lora = loras.every_type()
    factors = {name: min(1, 20 / np.linalg.norm(d)) for name, d in loras.deltas(lora).items() if "/" not in name}
    assert 1 in factors.values() and min(factors.values()) < 0.5
    loras.assert_scaled(sdbench.lora("normalize", save(X, lora), "--max-norm", 20), lora, with_biases(factors))
    assert reported(sdbench) == pytest.approx(factors)


@pytest.mark.parametrize("kind", ["linear", "locon", "locon with mid", "loha", "tucker loha"])
@pytest.mark.parametrize("by_input, strength", [(False, 0.4), (True, -1.3)])
def test_dora_rescales_exactly_with_its_base(sdbench, kind, by_input, strength):
    model, lora, change = stacks.dora(kind, by_input)
    got = sdbench.lora("rescale", save(X, lora), "--current", strength, "--base", save(MODEL, model), out=Y)
    assert got.keys() == lora.keys()
    assert_near(sdbench.lora("apply", MODEL, Y), baked(model, change, strength), 1e-5)


def test_dora_is_normalized_by_its_whole_change(sdbench):
    model, lora, change = stacks.dora("linear", by_input=False)
    probes = noise(1, 4, 20)
    sdbench.lora("normalize", save(X, lora), "--base", save(MODEL, model), "--probe", save(Y, {NAME: probes}), out=X)
    factor = factor_of(model[stacks.target_of(NAME)], change[NAME], probes)
    assert_near(sdbench.lora("apply", MODEL, X), baked(model, change, factor), 1e-5)
    sdbench.fails("lora", "normalize", X, "--max-norm", 1, "-o", "z.pt", saying="DoRA.*--base")


def test_refusals(sdbench):
    lora = loras.module(NAME)
    command = "lora", "normalize", save(X, lora), "-o", OUT
    base = "--base", save(MODEL, stacks.model_for(lora))
    sdbench.fails(*command, saying="either --base", status=2)
    sdbench.fails(*command, *base, "--probe", save(Y, {NAME: noise(0, 3, 7)}), saying="rows of 20")
    sdbench.fails(*command, *base, "--probe", save(Y, {"other": noise(0, 3, 20)}), saying="no match")
    sdbench.fails(*command, *base, "--probe", save(Y, {NAME: np.full((3, 20), np.nan)}), saying="NaN")
