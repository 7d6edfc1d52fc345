"""sd-meh's command line."""

import os

import models
import numpy as np
import pickles
import pytest
from models import A, B, C, as_text, assert_same, save

LIST = [round(i / 30, 3) for i in range(25)]


def options_of(sdbench, *flags):
    sdbench.ok("meh", "-a", A, "-b", B, "-f", "safetensors", "--force", *flags)
    return models.recipe("model_out.safetensors")["options"]


def test_defaults_write_a_half_checkpoint(sdbench, abc):
    save(A, {name: t if name == models.POSITION_IDS else t.astype(np.float32) for name, t in abc[0].items()})
    sdbench.ok("settings", "set", "dtype", "bf16")
    sdbench.ok("meh", "-a", A, "-b", B, "-m", "WEIGHTED_SUM")
    assert_same(pickles.load("model_out.ckpt")["state_dict"], abc[0])


@pytest.mark.parametrize("stem", ["a", "c"])
def test_a_model_is_replaced_only_with_force(sdbench, abc, stem):
    command = "meh", "-a", A, "-b", B, "-m", "weighted_sum", "-ba", 0.5, "-f", "safetensors", "-o", stem
    sdbench.fails(*command, saying="exists; use --force")
    sdbench.ok(*command, "--force")
    models.assert_rounded(models.load(f"{stem}.safetensors"), models.merged("weighted_sum", abc[:2], 0.5))


def test_short_and_long_flags_mean_the_same(sdbench, abc):
    flags = {
        "-c --model_c": C,
        "-m --merging_method": "sum_twice",
        "-p --precision": 32,
        "-wa --weights_alpha": as_text(LIST),
        "-ba --base_alpha": -0.5,
        "-bwpb --block_weights_preset_beta": "grad_v",
        "-bb --base_beta": 9,
        "-bwpbb --block_weights_preset_beta_b": "WRAP08",
        "-pbl --presets_beta_lambda": 0.25,
        "-rbi --re_basin_iterations": 3,
        "-d --device": "cuda",
        "-wd --work_device": "cpu",
        "-j --threads": 2,
        "-ll --logging_level": "debug",
    }
    short = options_of(
        sdbench, "-wc", "-rb", "-pr", *(word for names, value in flags.items() for word in (names.split()[0], value))
    )
    long = options_of(
        sdbench, "--weights_clip", "--re_basin", "--prune", *(f"{n.split()[1]}={v}" for n, v in flags.items())
    )
    assert short == long and list(short["alpha"].values()) == [-0.5, *LIST]
    assert short["beta"] == {
        b: 0.75 * w + 0.25 * models.preset("WRAP08")[b] for b, w in models.preset("GRAD_V").items()
    }
    assert [short[key] for key in ("clip", "rebasin", "networks-only", "prune", "dtype")] == [
        True,
        3,
        True,
        False,
        "f32",
    ]


def test_a_base_alone_is_every_blocks_weight_and_prune_copies_the_rest(sdbench, abc):
    for path, model, value in ((A, abc[0], 1), (B, abc[1], 3)):
        save(path, model | {"model_ema.w": np.float16([value]), "betas": np.float16([value])})
    for flags, ema in (([], 2), (["-pr"], 1)):
        assert set(options_of(sdbench, "-m", "weighted_sum", "-ba", 0.5, *flags)["alpha"].values()) == {0.5}
        got = models.load("model_out.safetensors")
        assert (got["model_ema.w"], got["betas"]) == (ema, 1)


def test_logging_levels_and_sdbenchs_own_options(sdbench, abc):
    for level, warned in (("WARNING", True), ("ERROR", False)):
        options_of(sdbench, "-m", "weighted_sum", "-c", C, "-ba", 0.5, "-ll", level)
        assert sdbench.out == "" and ("-c is ignored" in sdbench.said) == warned
    plan = sdbench.json("meh", "-a", A, "-b", B, "-m", "slerp", "-o", "v1.5", "--dry-run")
    assert plan["outputs"][0]["path"] == "v1.5.ckpt" and not os.path.exists("v1.5.ckpt")


@pytest.mark.parametrize(
    "flags, saying, status",
    [
        ([], "needs -m", 2),
        (["-m", "add_difference"], "needs -c", 2),
        (["-m", "slerp", "-bwpa", "GRAD_V", "-bwpab", "GRAD_A"], "needs --presets_alpha_lambda", 2),
        (["-m", "slerp", "-wa", as_text([0, *LIST])], "26 values given, but it takes 25", 2),
        (["-m", "slerp", "-wa", "1,2,3"], "3 values given, but it takes 25", 2),
        (["-m", "slerp", "-bwpa", "NOPE"], "NOPE", 1),
        (["-m", "slerp", "-p", 8], "16, 32", 2),
        (["-m", "slerp", "stray"], "belongs to no flag", 2),
    ],
)
def test_mistakes_are_explained(sdbench, abc, flags, saying, status):
    sdbench.fails("meh", "-a", A, "-b", B, *flags, saying=saying, status=status)
