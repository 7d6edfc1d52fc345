"""lora prune, lora sample, and optimizers' states."""

import os
import re
from pathlib import Path

import loras
import models
import numpy as np
import pickles
import pytest
from conftest import wait_for
from models import OUT, save
from stacks import X, Y, noise, plain, zero_lowest

NAMES = [f"lora_te_text_model_encoder_layers_{layer}_mlp_fc1" for layer in (2, 0)] + [loras.MIDDLE]
LORA, STATE, ORDER = "lora.pt", "state.pt", "order.txt"
GROUPS = [(slice(0, 2), 500.0, 0.05), (slice(2, 6), 20, 0.0)]


def is_factor(name):
    return re.search(r"lora_up|lora_down|w[12]_[ab]$", name)


def error_of(before, after):
    before, after = ({k: v for k, v in loras.deltas(lora).items() if "/" not in k} for lora in (before, after))
    lost = sum(((change - after.get(name, 0)) ** 2).sum() for name, change in before.items())
    return np.sqrt(lost / sum((change**2).sum() for change in before.values()))


class Trained:
    """A LoRA in an order that is not its names', and its Hessian, in which many values tie."""

    def __init__(self):
        self.lora = {key: t for seed, name in enumerate(NAMES) for key, t in plain(name, 60, 60, 20, seed)[0].items()}
        self.h = {name: np.round(abs(noise(i, *t.shape)) + 0.2, 1) for i, (name, t) in enumerate(self.lora.items())}
        self.variance = {
            name: 1 / (ess * (self.h[name] + decay)) for part, ess, decay in GROUPS for name in list(self.lora)[part]
        }
        pickles.save(LORA, {name: pickles.whole(tensor) for name, tensor in self.lora.items()})
        save(X, self.lora)

    def state(self, key=None, named=False):
        """IVON's, or one with a tensor under `key` for each parameter."""
        hs, groups = list(self.h.values()), []
        for part, ess, decay in GROUPS:
            flat = {} if key else {"hess": pickles.whole(np.concatenate([h.ravel() for h in hs[part]]))}
            names = {"param_names": list(self.lora)[part]} if named else {}
            groups.append({"ess": ess, "weight_decay": decay, "params": list(range(6))[part]} | flat | names)
        return {"state": {i: {key: pickles.whole(h)} for i, h in enumerate(hs) if key}, "param_groups": groups}

    def pruned(self, share):
        return {name: zero_lowest(tensor, -self.variance[name], share) for name, tensor in self.lora.items()}


@pytest.fixture
def trained():
    return Trained()


def test_by_magnitude_for_every_type(sdbench):
    lora = loras.every_type()
    got = sdbench.lora("prune", save(X, lora), "--ratio", 0.4)
    models.assert_same(got, {name: zero_lowest(t, abs(t), 0.4) if is_factor(name) else t for name, t in lora.items()})
    assert sdbench.findings["zeros"] == sum(int(t.size * 0.4) for name, t in lora.items() if is_factor(name))
    assert sdbench.findings["error"] == pytest.approx(error_of(lora, got), rel=1e-5)


def test_the_error_of_a_high_rank_is_estimated_closely(sdbench):
    lora = plain(NAMES[0], 300, 200, 64)[0] | plain(NAMES[1], 200, 300, 64, 1)[0]
    got = sdbench.lora("prune", save(X, lora), "--ratio", 0.5)
    assert sdbench.findings["error"] == pytest.approx(error_of(lora, got), rel=0.05)


@pytest.mark.parametrize("key, wrapper", [(None, None), ("h", None), ("hess", "optimizer_state_dict")])
def test_by_variance(sdbench, trained, key, wrapper):
    pickles.save(STATE, {wrapper: trained.state(key), "epoch": 3} if wrapper else trained.state(key))
    got = sdbench.lora("prune", LORA, "--by", "variance", "--optimizer", STATE, "--ratio", 0.3)
    models.assert_same(got, trained.pruned(0.3))


def test_where_the_order_comes_from(sdbench, trained):
    arguments = "--by", "variance", "--optimizer", pickles.save(STATE, trained.state()), "--ratio", 0.3
    sdbench.ok("convert", X, "-o", "sorted.pt")
    for path in (X, "sorted.pt"):
        sdbench.fails("lora", "prune", path, *arguments, "-o", OUT, saying="--order")
    Path(ORDER).write_text("\r\n\r\n".join(f" module.{name} " for name in trained.lora), encoding="utf-8-sig")
    models.assert_same(sdbench.lora("prune", X, *arguments, "--order", ORDER), trained.pruned(0.3))
    os.remove(ORDER)
    sdbench.ok("run", OUT, "-o", Y)
    models.assert_same(models.load(Y), trained.pruned(0.3))
    pickles.save(STATE, trained.state(named=True))
    models.assert_same(sdbench.lora("prune", X, *arguments), trained.pruned(0.3))


def test_from_a_hessian_file(sdbench, trained):
    first = next(iter(trained.h))
    del trained.h[first]
    arguments = "prune", X, "--by", "variance", "--hessian", save(Y, trained.h), "--ratio", 0.7
    sdbench.fails("lora", *arguments, "-o", OUT, saying=f"{first}.*--allow partial")
    got = sdbench.lora(*arguments, "--allow", "partial")
    models.assert_same(got, trained.pruned(0.7) | {first: trained.lora[first]})
    assert "nothing for 1 of" in sdbench.said


def test_a_hessian_may_lack_a_whole_network(sdbench, trained):
    denoiser = {name: h for name, h in trained.h.items() if name.startswith("lora_unet_")}
    got = sdbench.lora("prune", X, "--by", "variance", "--hessian", save(Y, denoiser), "--ratio", 0.7)
    models.assert_same(got, trained.lora | {name: trained.pruned(0.7)[name] for name in denoiser})


def test_the_order_of_lora_plus_is_not_guessed(sdbench, trained):
    pickles.save(LORA, {name: pickles.whole(tensor) for name, tensor in list(trained.lora.items())[:4]})
    group = {"ess": 1, "weight_decay": 0, "hess": pickles.whole(np.ones(2400, np.float32))}
    pickles.save(STATE, {"state": {}, "param_groups": [group | {"params": ids} for ids in ([0, 1], [2, 3])]})
    sdbench.fails("lora", "sample", LORA, "--optimizer", STATE, "-o", OUT, saying=r"LoRA\+.*--order")


def test_a_slightly_negative_hessian_keeps_its_order(sdbench, trained):
    first = next(iter(trained.h))
    trained.h[first][0, :2] = -0.01, -0.04
    pickles.save(STATE, trained.state())
    got = sdbench.lora("prune", LORA, "--by", "variance", "--optimizer", STATE, "--ratio", 0.001)
    assert np.flatnonzero(got[first] == 0).tolist() == [1]


def test_states_that_do_not_serve(sdbench, trained):
    def refused(state, saying, *more):
        sdbench.fails(
            "lora", "sample", LORA, "--optimizer", pickles.save(STATE, state), *more, "-o", OUT, saying=saying
        )

    refused(trained.state("exp_avg_sq"), "AdamW.*no Hessian")
    refused({"weights": pickles.whole(noise(0, 3))}, "no optimizer's state")
    state = trained.state()
    state["param_groups"][1]["hess"] = pickles.whole(noise(0, 7))
    refused(state, "group 1 has 7 values, but its 4 tensors .* 4800")
    refused({"state": {}, "param_groups": state["param_groups"][:1]}, "2 parameters, but lora.pt has 6")
    Path(ORDER).write_text("\n".join(2 * list(trained.lora)))
    refused(trained.state(), "twice", "--order", ORDER)
    trained.h[next(iter(trained.h))][0, 0] = -1
    refused(trained.state(), "negative")


def test_samples_follow_the_posterior(sdbench, trained):
    pickles.save(STATE, trained.state())
    sdbench.ok("lora", "sample", LORA, "--optimizer", STATE, "--sweep", "seed=1:8:1", "-o", "s{}.safetensors")
    draws = [models.load(f"s{seed}.safetensors") for seed in range(1, 9)]
    z = np.array(
        [
            [(d[name] - t).ravel() / np.sqrt(trained.variance[name].ravel()) for d in draws]
            for name, t in trained.lora.items()
        ]
    )
    assert abs(z.mean((1, 2))).max() < 0.04 and abs(z.std((1, 2)) - 1).max() < 0.03
    assert (z**4).mean() == pytest.approx(3, abs=0.15)
    assert abs(np.corrcoef(z.reshape(48, -1)) - np.eye(48)).max() < 0.13
    got = sdbench.lora("sample", LORA, "--optimizer", STATE, "--seed", 3, "--threads", 5)
    models.assert_same(got, draws[2])
    assert sdbench.findings["error"] == pytest.approx(error_of(trained.lora, got), rel=1e-5)


@pytest.mark.parametrize("by", ["random", "rank", "module"])
def test_chance_depends_on_the_seed_alone(sdbench, by):
    lora, _ = loras.by_block()
    lora |= plain(NAMES[0], 700, 500, 100)[0]
    arguments = "prune", save(X, lora), "--by", by, "--ratio", 0.5, "--rescale"
    runs = [sdbench.lora(*arguments, "--seed", s, "--threads", t) for s, t in [(1, 1), (1, 2), (1, 7), (2, 1)]]
    models.assert_same(runs[1], runs[0]), models.assert_same(runs[2], runs[0])
    assert runs[3].keys() != runs[0].keys() or any((runs[3][name] != runs[0][name]).any() for name in lora)


@pytest.mark.parametrize("by", ["random", "rank", "module"])
def test_rescaling_keeps_the_expected_change(sdbench, by):
    kinds = "linear", "locon with mid", "loha"
    lora = {key: t for name, kind in zip(NAMES, kinds, strict=True) for key, t in loras.module(name, kind).items()}
    options = "--by", by, "--ratio", 0.4, "--rescale", "--sweep", "seed=1:250:1", "--no-sync"
    sdbench.ok("lora", "prune", save(X, lora), *options, "-o", "p{}.safetensors")
    draws = [loras.deltas(models.load(f"p{seed}.safetensors")) for seed in range(1, 251)]
    for name, change in loras.deltas(lora).items():
        shares = [(draw.get(name, 0) * change).sum() / (change**2).sum() for draw in draws]
        assert np.mean(shares) == pytest.approx(1, abs=4 * np.std(shares) / np.sqrt(250)) and np.std(shares) < 1


def test_by_rank_and_by_module_drop_their_share(sdbench, trained):
    got = sdbench.lora("prune", X, "--by", "rank", "--ratio", 0.33)
    for name in NAMES:
        up, down = (f"{name}.lora_{side}.weight" for side in ("up", "down"))
        kept = got[down].any(1)
        assert kept.sum() == 14 and (got[up] == trained.lora[up] * kept).all()
    got = sdbench.lora("prune", X, "--by", "module", "--ratio", 0.5)
    models.assert_same(got, {name: trained.lora[name] for name in got})
    assert len(got) == 4 and sdbench.findings["error"] == pytest.approx(error_of(trained.lora, got))


def test_inspect_shows_the_uncertainty(sdbench, trained):
    pickles.save(STATE, trained.state())
    assert re.search(r"state of IVON(?s:.*)2 parameters, ess 500, weight decay 0.05", sdbench.ok("inspect", STATE))
    blocks = {block["name"]: block for block in sdbench.json("inspect", LORA, "--optimizer", STATE)["uncertainty"]}
    middle = np.concatenate([v.ravel() for name, v in trained.variance.items() if loras.MIDDLE in name])
    assert blocks["M00"]["deviation"] == pytest.approx(np.sqrt(middle.mean()), rel=1e-5)
    assert re.search(r"M00 +2.4k +0.2", sdbench.ok("inspect", STATE, LORA))
    pickles.save(STATE, trained.state("exp_avg_sq"))
    assert "AdamW" in sdbench.ok("inspect", STATE, LORA) and "no Hessian" in sdbench.said


def test_tools_foretells_the_error(window, sdbench, trained):
    window.open(X)
    window.press("4", "[", "[", "[", "[", "a", "Down", "Enter", "out", "Enter", "p")
    foretold = float(re.search(r"about (\S+)%", window.expect("ratio 0.5"))[1])
    window.press("Enter", "r")
    wait_for(lambda: os.path.exists(OUT))
    assert foretold == pytest.approx(100 * error_of(trained.lora, models.load(OUT)), rel=0.05)


def test_nan_makes_the_error_unknown(sdbench, trained):
    next(iter(trained.lora.values()))[0, 0] = np.nan
    sdbench.lora("prune", save(X, trained.lora), "--ratio", 0.5, "--allow", "non-finite")
    assert sdbench.findings["error"] is None
