"""lora merge, resize, extract and convert."""

import json
import os
import re

import loras
import models
import numpy as np
import pytest
import stacks
from conftest import faults, simulated_gpu
from models import OUT, UNET, save
from stacks import MODEL, X, Y, assert_near, baked, noise, plain

NAME = "lora_te_text_model_encoder_layers_0_mlp_fc1"
KEY = stacks.target_of(NAME)
DEVICES = [("cpu", {}), ("cuda", simulated_gpu())]


def best_error(change, rank):
    return np.linalg.norm(np.linalg.svd(change, compute_uv=False)[rank:])


def with_spectrum(values, rows, columns, seed=0):
    left, right = (np.linalg.qr(noise([seed, n], n, len(values), dtype=float))[0] for n in (rows, columns))
    return left * values, right.T


@pytest.mark.parametrize("device, env", DEVICES)
def test_merge_is_the_stack_for_every_type(sdbench, device, env):
    x, y = loras.every_type(), {key: tensor / 2 for key, tensor in loras.every_type(alpha=None).items()}
    options = "--strength", 0.7, "--strength", -0.2, "--device", device
    got = sdbench.lora("merge", save(X, x), save(Y, y), *options, env=env)
    x, y = loras.deltas(x), loras.deltas(y)
    assert_near(loras.deltas(got), {name: 0.7 * x[name] - 0.2 * y[name] for name in x})
    assert not any("hada" in name or "lokr" in name for name in got)
    assert len({float(alpha) for name, alpha in got.items() if name.endswith("alpha")}) == 1
    assert loras.hashes(OUT)[0] == models.metadata(OUT)["sshs_model_hash"]


@pytest.mark.parametrize("seed", range(4))
def test_merging_then_applying_is_applying_the_stack(sdbench, seed):
    """With any namings, ranks, signs and block weights."""
    rng, (model, first, _) = np.random.default_rng(seed), stacks.flux()
    h = stacks.HIDDEN
    second = plain("lora_unet_double_blocks_0_img_attn_qkv", 3 * h, h, 3)[0]
    second |= plain("lora_unet_final_layer_adaLN_modulation_1", 2 * h, h, 1)[0]
    third = plain("single_blocks.0.processor.qkv_lora", 3 * h, h, 4, suffixes=(".up.weight", ".down.weight"))[0]
    stack = list(rng.permutation([save(X, first), save(Y, second), save("z.safetensors", third)]))
    for _ in range(3):
        stack += ["--strength", rng.normal(), "--blocks", models.as_text(models.random_weights("flux", rng))]
    wanted = sdbench.lora("apply", save(MODEL, model), *stack)
    merged = sdbench.lora("merge", *stack, out="merged.safetensors")
    prefix = {X: "transformer.", Y: "lora_unet_"}.get(stack[0], "diffusion_model.")
    assert all(name.startswith(prefix) for name in merged)
    assert_near(sdbench.lora("apply", MODEL, "merged.safetensors"), wanted)


def test_merge_needs_the_base_for_dora(sdbench):
    model, lora, change = stacks.dora("locon", by_input=True)
    sdbench.fails("lora", "merge", save(X, lora), X, "-o", OUT, saying="DoRA.*--base")
    got = sdbench.lora("merge", X, X, "--strength", -0.25, "--base", save(MODEL, model))
    assert_near(loras.deltas(got), {NAME: 0.75 * change[NAME]})


def test_merge_refusals(sdbench):
    save(X, loras.by_block("sd1")[0]), save(Y, loras.by_block("sdxl")[0])
    sdbench.fails("lora", "merge", X, Y, "-o", OUT, saying="no match.*SD1.*SDXL")
    sdbench.fails(
        "lora", "merge", X, save(Y, loras.module(NAME, "locon")), "-o", OUT, saying="12x20 in one and 12x20x3x3"
    )
    sdbench.fails("lora", "merge", X, "--strength", 0, "-o", OUT, saying="nothing would be left")


def test_what_cancels_becomes_zeros(sdbench):
    got = sdbench.lora("merge", save(X, loras.module(NAME)), X, "--strength", -1, "--rank", 2)
    assert got[NAME + ".lora_up.weight"].shape == (12, 2) and not loras.deltas(got)[NAME].any()


@pytest.mark.parametrize("device, env", DEVICES)
def test_resize_is_the_best_fit_for_every_type(sdbench, device, env):
    lora = loras.every_type() | {"bundle_emb.word.vector": noise(0, 2, 3)}
    got = sdbench.lora("resize", save(X, lora), "--rank", 2, "--conv-rank", 1, "--device", device, env=env)
    assert (got.pop("bundle_emb.word.vector") == lora.pop("bundle_emb.word.vector")).all()
    reported, changes = {module["name"]: module for module in sdbench.findings["modules"]}, loras.deltas(got)
    for name, change in loras.deltas(lora).items():
        down = got.get(name + ".lora_down.weight")
        rank = len(change) if down is None else 1 if down.shape[2:] == (3, 3) else 2
        error = np.linalg.norm(changes[name] - change) / np.linalg.norm(change)
        if down is None:
            assert error < 1e-6
            continue
        assert len(down) == reported[name]["rank"] == rank
        assert error == pytest.approx(best_error(change, rank) / np.linalg.norm(change), abs=1e-6)
        assert error == pytest.approx(reported[name]["error"], abs=1e-6)


@pytest.mark.parametrize(
    "options, rank",
    [("ratio:3", 2), ("sum:0.7", 2), ("fro:0.9", 2), ("sv_fro:0.99", 3), ("fro:1", 6), ("fro:1 --rank 4", 4)],
)
def test_keep_takes_the_smallest_rank(sdbench, options, rank):
    up, down = with_spectrum([8, 4, 2, 1, 0.5, 0.25, 0, 0], 30, 20)
    mix = noise(1, 8, 8, dtype=float)
    save(X, {NAME + ".lora_up.weight": up @ mix, NAME + ".lora_down.weight": np.linalg.solve(mix, down)})
    got = sdbench.lora("resize", X, "--keep", *options.split(), "--set-meta", "ss_network_alpha=mine")
    assert got[NAME + ".lora_down.weight"].shape == (rank, 20)
    assert [models.metadata(OUT)[f"ss_network_{key}"] for key in ("dim", "alpha")] == [str(rank), "mine"]
    assert sdbench.findings["size"] == os.path.getsize(OUT)


@pytest.mark.parametrize("seed", range(6))
def test_resize_survives_bad_conditioning(sdbench, seed):
    """Components that repeat, vanish, or are scaled far apart in the two factors."""
    rng = np.random.default_rng(seed)
    up, down, scales = rng.normal(size=(25, 9)), rng.normal(size=(9, 14)), 10 ** rng.uniform(-6, 6, 9)
    down[rng.integers(9)], up[:, rng.integers(9)], down[1] = 0, 0, down[2]
    lora = {NAME + ".lora_up.weight": up * scales, NAME + ".lora_down.weight": down / scales[:, None]}
    got = loras.deltas(sdbench.lora("resize", save(X, lora), "--rank", 3 + seed))[NAME]
    assert np.linalg.norm(got - up @ down) == pytest.approx(best_error(up @ down, 3 + seed), abs=1e-6)


def test_the_error_is_of_what_was_written(sdbench):
    lora, change = plain(NAME, 30, 20, 4)
    got = sdbench.lora("resize", save(X, lora), "--keep", "fro:1", "--dtype", "bf16")
    error = np.linalg.norm(loras.deltas(got)[NAME] - change) / np.linalg.norm(change)
    assert error > 1e-3 and sdbench.findings["error"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("operation", [("resize", "--rank", 1), ("merge", X), ("convert",)])
def test_nan_is_an_error_and_never_a_zero_module(sdbench, operation):
    lora = loras.module(NAME)
    lora[NAME + ".lora_up.weight"][3, 1] = np.nan
    sdbench.fails(
        "lora", *operation, save(X, lora), "-o", "new/" + OUT, "--parents", saying=f"{NAME} of x.safetensors.*NaN"
    )


def test_a_full_disk_leaves_nothing(sdbench):
    save(X, plain(NAME, 3000, 2000, 64)[0])
    sdbench.fails("lora", "resize", X, "--rank", 60, "-o", OUT, saying="No space", env=faults("disk-full"))


@pytest.mark.parametrize(
    "values",
    [1 / np.arange(1, 161), 0.8 ** np.arange(160), np.linspace(1, 0.5, 160), np.repeat([1, 0.6], [8, 152]), None],
)
@pytest.mark.parametrize("rows, columns", [(200, 300), (400, 160)])
def test_extract_is_within_a_percent_of_the_best_fit(sdbench, values, rows, columns):
    base = stacks.model_for(loras.module(NAME)) | {KEY: noise(1, rows, columns) / 100}
    change = noise(2, rows, columns) if values is None else np.matmul(*with_spectrum(values, rows, columns))
    tuned = base | {KEY: (base[KEY] + change).astype(np.float32)}
    got = sdbench.lora("extract", save(X, tuned), save(MODEL, base), "--rank", 8)
    error = np.linalg.norm(loras.deltas(got)[NAME] - change)
    assert error <= 1.01 * best_error(change, 8)
    assert sdbench.findings["error"] == pytest.approx(error / np.linalg.norm(change), rel=1e-3)


@pytest.mark.parametrize("device, env", DEVICES)
def test_extract_recovers_a_low_rank_exactly(sdbench, device, env):
    base = stacks.model_for(loras.module(NAME)) | {KEY: np.zeros((90, 120), np.float32)}
    change = plain(NAME, 90, 120, 3)[1]
    inputs = save(X, base | {KEY: change.astype(np.float32)}), save(MODEL, base)
    got = sdbench.lora("extract", *inputs, "--rank", 8, "--keep", "fro:0.9999", "--device", device, env=env)
    assert len(got[NAME + ".lora_down.weight"]) == 3 and sdbench.findings["error"] < 1e-5
    assert_near(loras.deltas(got), {NAME: change}, 1e-5)


@pytest.mark.parametrize("family, prefix", [("sd1", "lora_unet_mid_block_"), ("sdxl", "lora_unet_middle_block_")])
def test_extract_covers_what_kohya_covers(sdbench, family, prefix):
    base, other = (
        {key: np.tile(t, (3, 1)) if "in_proj_w" in key else t for key, t in models.model(family, seed).items()}
        for seed in (0, 1)
    )
    tuned = {key: (other if "middle_block" in key or ".11." in key and UNET not in key else base)[key] for key in base}
    save(X, tuned), save(MODEL, base)
    for options, layers in [((), "transformer_blocks|proj_"), (("--conv-rank", 30), "")]:
        got = sdbench.lora("extract", X, MODEL, "--rank", 30, "--dtype", "f32", *options, out=Y)
        assert all(name.startswith((prefix, "lora_te")) for name in got)
        assert ("conv_dim" in models.metadata(Y).get("ss_network_args", "")) == bool(options)
        covered = {key for key in base if base[key].ndim > 1 and (UNET not in key or re.search(layers, key))}
        wanted = {key: models.wide((tuned if key in covered else base)[key]) for key in base}
        assert_near(sdbench.lora("apply", MODEL, Y, "--dtype", "f32"), wanted, 1e-5)
    sdbench.fails("lora", "extract", MODEL, MODEL, "--rank", 4, "-o", "z.pt", saying="do not differ")


@pytest.mark.parametrize(
    "naming, start", [("kohya", "lora_te_"), ("diffusers", "text_encoder."), ("comfy", "text_encoders.")]
)
def test_convert_keeps_every_type(sdbench, naming, start):
    lora = loras.every_type()
    model = stacks.model_for(lora)
    arguments = ["convert", save(X, lora), "--naming", naming, "--family", "sd1"]
    if naming == "diffusers":
        sdbench.fails("lora", *arguments, "-o", Y, saying="8_mlp_fc2 changes a norm.*--allow partial")
        arguments += ["--allow", "partial"]
        lora = {key: tensor for key, tensor in lora.items() if "8_mlp_fc2" not in key}
    got = sdbench.lora(*arguments, out=Y)
    assert all(name.startswith(start) for name in got)
    assert any("hada" in name or name.endswith("alpha") for name in got) == (naming != "diffusers")
    assert_near(sdbench.lora("apply", save(MODEL, model), Y), baked(model, loras.deltas(lora)))


def test_convert_fuses_and_splits(sdbench):
    model, lora, wanted = stacks.flux()
    save(MODEL, model), save(X, lora)
    for naming, sample in [
        ("kohya", "lora_unet_single_blocks_0_linear1.lora_up.weight"),
        ("diffusers", "transformer.single_transformer_blocks.0.proj_mlp.lora_B.weight"),
        ("comfy", "diffusion_model.double_blocks.0.img_attn.qkv.alpha"),
    ]:
        assert sample in sdbench.lora("convert", X, "--naming", naming, out=X)
        assert_near(sdbench.lora("apply", MODEL, X), wanted)


def test_convert_keeps_the_bits_where_alpha_can_stay(sdbench):
    lora = loras.module(loras.MIDDLE, dtype=np.float16, alpha=0.7)
    sdbench.lora("convert", save(X, lora), "--naming", "comfy", "--family", "sd1", out=Y)
    models.assert_same(sdbench.lora("convert", Y, "--naming", "kohya"), lora)


@pytest.mark.parametrize("kind", ["linear", "locon"])
def test_dora_goes_through_diffusers_names_and_resizes(sdbench, kind):
    model, lora, change = stacks.dora(kind, by_input=False)
    save(MODEL, model), save(X, lora)
    for arguments in map(str.split, ["convert --naming diffusers --family sd1", "resize --keep fro:1", "convert"]):
        assert len([name for name in sdbench.lora(*arguments, X, out=X) if "magnitude" in name or "dora" in name]) == 1
        assert_near(sdbench.lora("apply", MODEL, X), baked(model, change))


def test_pefts_alpha_is_folded_in_once(sdbench):
    name = "base_model.model.text_model.encoder.layers.0.mlp.fc1"
    lora, change = plain(name, 12, 20, 4, suffixes=(".lora_B.weight", ".lora_A.weight"))
    with open("adapter_config.json", "w") as file:
        json.dump({"r": 4, "lora_alpha": 12}, file)
    model = stacks.model_for(loras.module(NAME))
    path = save("adapter_model.safetensors", lora)
    sdbench.lora("resize", path, "--rank", 4, out=path)
    assert_near(sdbench.lora("apply", save(MODEL, model), path), baked(model, {NAME: 3 * change}))


def test_a_layer_without_a_known_name_is_not_renamed(sdbench):
    save(X, loras.module(NAME) | loras.module("lora_unet_strange"))
    sdbench.fails(
        "lora", "convert", X, "--naming", "comfy", "--family", "sd1", "-o", OUT, saying="lora_unet_strange is no layer"
    )
    assert "lora_unet_strange.alpha" in sdbench.lora("resize", X, "--rank", 1)


def test_rank_sweeps_and_replay(sdbench):
    lora = loras.every_type()
    report = sdbench.json("lora", "resize", save(X, lora), "--sweep", "rank=1,2", "-o", "r{}.pt", "--device", "cpu")
    assert report["outputs"][0]["error"] > report["outputs"][1]["error"] > 0
    sdbench.ok("run", "r2.pt", "-o", "again.pt", "--device", "cpu")
    with open("r2.pt", "rb") as first, open("again.pt", "rb") as second:
        assert first.read() == second.read()


def test_a_magnitude_keeps_its_axis_and_precision(sdbench):
    """On a square layer, behind a LoRA whose suffixes are PEFT's."""
    other = "text_encoder.text_model.encoder.layers.0.mlp.fc2"
    first = plain(other, 4, 4, suffixes=(".lora_B.weight", ".lora_A.weight"))[0] | {other + ".alpha": np.float32(2)}
    magnitude = 1 + abs(noise(3, 1, 6))
    second = plain(NAME, 6, 6)[0] | {NAME + ".dora_scale": magnitude}
    model = stacks.model_for(loras.module(NAME)) | {KEY: noise(1, 6, 6), KEY.replace("fc1", "fc2"): noise(2, 4, 4)}
    wanted = sdbench.lora("apply", save(MODEL, model), save(X, first), save(Y, second))
    sdbench.lora("merge", X, Y, out=X)
    assert_near(sdbench.lora("apply", MODEL, X), wanted)
    assert (sdbench.lora("convert", Y, "--dtype", "bf16")[NAME + ".dora_scale"] == magnitude).all()


def test_merge_keeps_everyones_trigger_words(sdbench):
    for path, word in ((X, "ink"), (Y, "wash")):
        save(path, loras.module(NAME), {"ss_tag_frequency": json.dumps({"img": {word: 3}})})
    sdbench.lora("merge", X, Y)
    assert {entry["word"] for entry in sdbench.json("inspect", OUT)["trigger_words"]} == {"ink", "wash"}


def test_nothing_is_lost_to_a_clash_or_an_uneven_split(sdbench):
    for path, seed in ((X, 0), (Y, 1)):
        save(path, {name: noise(seed, 3, 3) for name in ("a.b_c.weight", "a_b.c.weight")})
    sdbench.fails("lora", "extract", X, Y, "--rank", 1, "-o", OUT, saying="two tensors called")
    save(X, plain("lora_unet_double_blocks_0_img_attn_qkv", 20, 6)[0])
    sdbench.fails("lora", "convert", X, "--naming", "diffusers", "-o", OUT, saying="equal parts")
