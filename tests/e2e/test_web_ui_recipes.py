"""Replaying what A1111's merger and SuperMerger store."""

import hashlib
import json
import os
from pathlib import Path

import loras
import methods
import models
import numpy as np
import pytest
from models import OUT, A, B, C, assert_rounded, block_of, random_weights, save, wide

THEIRS = "theirs.safetensors"
VAE = "first_stage_model."
SUPERMERGER = {"type": "sd-webui-supermerger", "mode": "Weight sum", "calcmode": "normal", "mbw": False}
SUPERMERGER |= {"base_alpha": 0.3, "base_beta": 0.2, "weights_alpha": None, "elemental_merge": "", "Off": ["IN04", ""]}
A1111 = {"type": "webui", "interp_method": "Weighted sum", "multiplier": 0.3, "save_as_half": False}
A1111 |= {"custom_name": "mix", "config_source": 0, "bake_in_vae": "None", "discard_weights": ""}


def stored(recipe, made=None, **fields):
    """Both know a model by the SHA-256 of its file, and add the start of that of 64 KiB within it."""
    keys = ["model_a", "model_b", "model_c"]
    if recipe is A1111:
        keys = ["primary_model_hash", "secondary_model_hash", "tertiary_model_hash"]
    known = {}
    for key, path, name in zip(keys, (A, B, C), (A, "sd15\\" + B, "c"), strict=True):
        data = Path(path).read_bytes() if os.path.exists(path) else b""
        fields[key] = hashlib.sha256(data).hexdigest()
        known[fields[key]] = {"name": name, "legacy_hash": hashlib.sha256(data[0x100000:0x110000]).hexdigest()[:8]}
    metadata = {"sd_merge_recipe": json.dumps(recipe | fields), "sd_merge_models": json.dumps(known)}
    return save(THEIRS, made or {"w": np.ones(1, np.float16)}, metadata)


def replay(sdbench, recipe, *options, **fields):
    sdbench.ok("run", stored(recipe, **fields), "-o", OUT, "--force", *options)
    return models.load(OUT)


def pair(family):
    made = [models.model(family, seed) for seed in range(2)]
    save(A, made[0])
    save(B, made[1])
    return made


def blended(inputs, share_of, family="sd1"):
    a, b = inputs[:2]
    blocks = {name: block_of(name, family) for name in a}
    return {
        name: wide(t) + share_of(blocks[name], name) * (wide(b[name]) - wide(t)) if blocks[name] else t
        for name, t in a.items()
    }


@pytest.mark.parametrize(
    "recipe, fields, method",
    [
        (A1111, {}, "weighted_sum"),
        (A1111, {"interp_method": "Add difference"}, "add_difference"),
        (SUPERMERGER, {"mode": "Triple sum"}, "triple_sum"),
        (SUPERMERGER, {"mode": "sum Twice"}, "sum_twice"),
    ],
)
def test_linear_methods(sdbench, abc, recipe, fields, method):
    got = replay(sdbench, recipe, **fields)
    assert_rounded(got, models.merged(method, abc[: models.inputs_of(method)], 0.3, 0.2))
    assert "warning" not in sdbench.said


@pytest.mark.parametrize(
    "calcmode, mode, formula, count",
    [("trainDifference", "Add", methods.train_difference, 3), ("tensor", "Weight sum", methods.tensor_sum, 2)],
)
def test_calcmodes(sdbench, abc, calcmode, mode, formula, count):
    wanted = {
        name: formula(0.3, 0.2, *(wide(model[name]) for model in abc[:count])) if block_of(name, "sd1") else tensor
        for name, tensor in abc[0].items()
    }
    assert_rounded(replay(sdbench, SUPERMERGER, calcmode=calcmode, mode=mode), wanted)


@pytest.mark.parametrize("family, spare", [("sd1", []), ("sdxl", []), ("sdxl", [0]), ("flux", [])])
def test_lists_lack_their_first_block(sdbench, family, spare):
    inputs, alpha = pair(family), random_weights(family, 4)
    first, *rest = alpha.values()
    got = replay(sdbench, SUPERMERGER, mbw=True, base_alpha=first, weights_alpha=rest + spare)
    skipped = ".scale" if family == "flux" else "none"
    assert_rounded(got, blended(inputs, lambda block, name: 0 if name.endswith(skipped) else alpha[block], family))


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_the_merged_model_shows_how_embeddings_were_treated(sdbench, family, earlier):
    def share_of(block, name):
        if "weight" not in name and "bias" not in name:
            return 0
        if earlier and ("time_embed" in name or "label_emb" in name):
            return alpha["OUT11"] if family == "sd1" else 0
        return alpha[block]

    alpha = random_weights(family, 5)
    wanted = blended(pair(family), share_of, family)
    made = {name: tensor.astype(np.float16) for name, tensor in wanted.items()}
    first, *rest = alpha.values()
    assert_rounded(replay(sdbench, SUPERMERGER, made=made, mbw=True, base_alpha=first, weights_alpha=rest), wanted)


@pytest.mark.parametrize(
    "fields, share_of",
    [
        ({"elemental_merge": ["IN05-IN04:attn2:1"]}, lambda b, n: 1 if b in ("IN04", "IN05") and "attn2" in n else 0.3),
        ({"elemental_merge": "::0.5\nNOT BASE:NOT bias:1"}, lambda b, n: 1 if b != "BASE" and "bias" not in n else 0.5),
        ({"elemental_merge": ["M00:attn2 :1"]}, lambda b, n: 1 if b == "M00" else 0.3),
        ({"elemental_merge": ["", "no rule", "in04::1", ":nothing:1"]}, lambda b, n: 0.3),
        (
            {"elemental_merge": ["::1"], "Exclude": ["IN04", "VAE", "attn1"]},
            lambda b, n: 0 if b == "IN04" or VAE in n or "attn1" in n else 1,
        ),
        ({"Include": ["M00", "attn1"]}, lambda b, n: 0.3 if b == "M00" or "attn1" in n else 0),
        ({"Include": ["IN04", ""]}, lambda b, n: 0.3 if b == "IN04" else 0),
        ({"Include": [""]}, lambda b, n: 0.3),
    ],
)
def test_exceptions(sdbench, abc, fields, share_of):
    assert_rounded(replay(sdbench, SUPERMERGER, **fields), blended(abc, share_of))


def test_on_sdxl_rules_go_by_sd1s_places_and_exclusions_by_name(sdbench):
    inputs, shares = pair("sdxl"), {"M00": 1, "OUT02": 0.5, "OUT01": 0}
    rules = ["IN09::1", "M00::0.5", "OUT09::0.7"]
    got = replay(sdbench, SUPERMERGER, elemental_merge=rules, Exclude=["OUT01", "IN11", ""])
    assert_rounded(got, blended(inputs, lambda block, _: shares.get(block, 0.3), "sdxl"))


@pytest.mark.parametrize(
    "fields, kept",
    [
        ({"Exclude": ["IN04", "VAE", ""]}, lambda name: block_of(name, "sd1") == "IN04" or VAE in name),
        ({"Include": ["IN04", ""]}, lambda name: block_of(name, "sd1") != "IN04"),
    ],
)
def test_what_is_left_out_gets_no_share_of_c(sdbench, abc, fields, kept):
    wanted = models.merged("triple_sum", abc, 0.3, 0.2) | {n: wide(t) for n, t in abc[0].items() if kept(n)}
    assert_rounded(replay(sdbench, SUPERMERGER, mode="Triple sum", **fields), wanted)


def test_a_baked_vae_and_discarded_ema(sdbench, abc):
    for path, model in zip((A, B), abc, strict=False):
        save(path, model | {"model_ema.decay": np.ones(1, np.float16)})
    vae = {name: tensor for name, tensor in abc[2].items() if name.startswith(VAE)}
    save("clear.safetensors", {name.removeprefix(VAE): tensor for name, tensor in vae.items()})
    got = replay(sdbench, A1111, bake_in_vae="clear.safetensors", discard_weights="^model_ema")
    assert_rounded(got, models.merged("weighted_sum", abc[:2], 0.3) | vae)


@pytest.mark.parametrize(
    "recipe, fields",
    [
        (SUPERMERGER, {"calcmode": "cosineA"}),
        (SUPERMERGER, {"calcmode": "tensor", "mode": "Add difference"}),
        (SUPERMERGER, {"elemental_merge": ["IN04::R"]}),
        (SUPERMERGER, {"Exclude": ["attn1"], "mode": "Triple sum"}),
        (A1111, {"bake_in_vae": "gone.pt"}),
        (A1111, {"discard_weights": "first_stage"}),
        (A1111, {"bake_in_te": "clip.safetensors"}),
    ],
)
def test_the_rest_is_refused(sdbench, abc, recipe, fields):
    sdbench.fails("run", stored(recipe, **fields), "-o", OUT, saying=f"its {next(iter(fields))}.*--allow inexact")
    replay(sdbench, recipe, "--allow", "inexact", **fields)
    assert next(iter(fields)) in sdbench.said


def test_inputs_are_known_by_their_hashes(sdbench, large_pair):
    ((name, tensor),) = large_pair[1].items()
    stored(A1111)
    os.rename(B, "../renamed.safetensors")
    save(B, {name: np.append(tensor[:-1], np.float16(9))})  # the short hash misses this
    sdbench.fails("run", THEIRS, "-o", OUT, saying="b.safetensors has changed.*hash.*--allow changed-input")
    sdbench.ok("run", THEIRS, "-o", "changed.safetensors", "--allow", "changed-input")
    os.rename("../renamed.safetensors", "renamed.safetensors")
    sdbench.ok("run", THEIRS, "-o", OUT)
    assert "was found as" in sdbench.said
    assert_rounded(models.load(OUT), {name: 0.7 * wide(large_pair[0][name]) + 0.3 * wide(tensor)})


def test_the_workbench_opens_what_run_refuses_and_says_so(abc, window):
    window.shell(f"exec {models.PROGRAM} {stored(SUPERMERGER, calcmode='cosineA')}", (160, 40))
    window.expect("cosineA.*not reproduced")


def test_only_the_same_weights_keep_the_recipe(sdbench, abc):
    theirs = models.metadata(stored(A1111))
    save(A, abc[0], theirs)
    lora = save("l.safetensors", loras.module(loras.MIDDLE), theirs)
    for command, kept in [
        (("convert", A, "--dtype", "f32"), True),
        (("convert", A, "--drop-meta", "sd_merge_recipe"), False),
        (("convert", A, "--vae", B), False),
        (("merge", A, B), False),
        (("sparsify", A, "--sparsity", 0.5), False),
        (("lora", "rescale", lora, "--current", 0.5), False),
    ]:
        sdbench.ok(*command, "-o", OUT, "--force")
        assert {key: text for key, text in models.metadata(OUT).items() if key in theirs} == (theirs if kept else {})
