"""Damaged, unfinished or ill-matched inputs are refused with their cause, and ordinary ones are not."""

import fcntl
import json
import os
import re
import resource
import subprocess
import zipfile
from pathlib import Path

import loras
import models
import numpy as np
import pickles
import pytest
from conftest import wait_for
from models import FIRST_CONV, OUT, PROGRAM, UNET, A, B, C, assert_rounded, assert_same, model, save, wide

ONE = np.ones(1, np.float32)
PROJECTION = "conditioner.embedders.1.model.text_projection"


def without(tensors, pattern):
    return {name: tensor for name, tensor in tensors.items() if not re.search(pattern, name)}


def respelt(tensors, old, new):
    return {re.sub(old, new, name): tensor for name, tensor in tensors.items()}


def halfway(a, b):
    return {name: (wide(a[name]) + b[name]) / 2 if name in b else wide(a[name]) for name in a}


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("value, word", [(np.nan, "NaN"), (np.inf, "Inf")])
def test_a_computed_nan_or_inf_leaves_the_earlier_file(sdbench, abc, value, word):
    save(B, abc[1] | {FIRST_CONV: np.full_like(abc[1][FIRST_CONV], value)})
    Path(OUT).write_text("earlier")
    sdbench.refuses(A, B, "--force", saying=f"{FIRST_CONV} would hold {word}.*from b.safetensors.*--allow non-finite")
    assert not np.isfinite(sdbench.merge(A, B, "--allow", "non-finite")[FIRST_CONV]).any()


@pytest.mark.parametrize("dtype, value", [("f16", 7e4), ("f8e4m3", 500), ("f8e5m2", 7e4)])
def test_an_overflow_is_refused(sdbench, dtype, value):
    sdbench.fails("convert", save(A, {"w": value * ONE}), "-o", OUT, "--dtype", dtype, saying="w overflows.*bf16")


def test_copies_and_counters_may_hold_them(sdbench):
    odd = {"w": np.float16([np.nan, np.inf])}
    assert_same(sdbench.convert(save(A, odd)), odd)
    assert_same(sdbench.merge(save(B, {"w": np.float16([1, 2])}), A, "--alpha", 1), odd)
    np.testing.assert_array_equal(sdbench.convert(A, "--dtype", "f32")["w"], odd["w"])
    mask = {"w": ONE, "text.attn_mask": np.float32([0, -np.inf])}
    assert sdbench.merge(save(A, mask), A, A, "-m", "add_difference", "--dtype", "f16")["text.attn_mask"][1] == -np.inf
    save(A, {"w": ONE, "model_ema.num_updates": 5e5 * ONE, "lvlb_weights": np.inf * ONE})
    assert sdbench.merge(A, A, "--dtype", "f16")["model_ema.num_updates"] == np.inf


def damage(path, storage_size, at):
    entry = next(entry for entry in zipfile.ZipFile(path).infolist() if entry.file_size == storage_size)
    content = bytearray(Path(path).read_bytes())
    start = content.index(zipfile.ZipFile(path).read(entry)[:32])
    content[start + at % storage_size] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("job", [["--threads", 1], ["--threads", 16], ["-m", "slerp"], ["-m", "top_k_tensor_sum"]])
@pytest.mark.parametrize("size, at", [(4_000_004, 0), (4_000_004, 2_000_000), (4_000_004, -4), (400, 200)])
def test_one_wrong_bit_fails_a_checksum(sdbench, job, size, at):
    save(A, {"long": noise(0, 1_000_001), "short": noise(1, 100)})
    sdbench.ok("convert", A, "-o", "b.ckpt")
    sdbench.ok("merge", A, "b.ckpt", *job, "-o", C)
    damage("b.ckpt", size, at)
    name = "long" if size > 400 else "short"
    sdbench.refuses(A, "b.ckpt", *job, saying=f"b.ckpt is damaged: {name} fails its checksum.*--allow damaged")
    sdbench.merge(A, "b.ckpt", *job, "--allow", "damaged")


def test_a_view_is_checked_by_its_whole_storage(sdbench):
    storage = noise(0, 6000)
    pickles.save("a.ckpt", {"w": pickles.view(pickles.Storage(storage), 10, (30, 40), (1, 30))})
    assert_same(sdbench.convert("a.ckpt"), {"w": storage[10:1210].reshape(40, 30).T.copy()})
    damage("a.ckpt", 24000, -4)
    sdbench.fails("convert", "a.ckpt", "-o", C, saying="checksum")


def test_checksums_of_zero_and_damage_to_what_is_dropped_pass(sdbench):
    sdbench.ok("convert", save(A, {"w": noise(0, 100), "model_ema.w": noise(1, 200)}), "-o", "a.ckpt")
    crc = next(entry.CRC for entry in zipfile.ZipFile("a.ckpt").infolist() if entry.file_size == 400)
    damage("a.ckpt", 800, 500)
    Path("a.ckpt").write_bytes(Path("a.ckpt").read_bytes().replace(crc.to_bytes(4, "little"), bytes(4)))
    assert_same(sdbench.convert("a.ckpt", "--prune"), {"w": noise(0, 100)})


def test_a_stale_hash_is_told(sdbench):
    sdbench.rescale(save(A, loras.by_block()[0]))
    os.rename(OUT, B)
    sdbench.rescale(B)
    assert "hash" not in sdbench.said
    Path(B).write_bytes(Path(B).read_bytes()[:-4] + ONE.tobytes())
    for operation in (["lora", "rescale"], ["convert"], ["lora", "resize", "--rank", 2]):
        sdbench.ok(*operation, B, "-o", OUT, "--force")
        assert "b.safetensors does not fit its stored hash" in sdbench.said


def blank_from(path, share):
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    Path(path).write_bytes(content[: start + int(share * (len(content) - start))].ljust(len(content), b"\0"))
    return path


@pytest.mark.parametrize("share", [0, 0.5, 0.97])
def test_an_unfinished_download_is_refused(sdbench, abc, share):
    saying = "b.safetensors ends in a long run of weights that are all zero"
    sdbench.refuses(A, blank_from(B, share), saying=saying + ".*--allow zeros")
    sdbench.merge(A, B, "--allow", "zeros")
    assert saying in sdbench.json("inspect", B)["warnings"][0]
    sdbench.fails("lora", "rescale", blank_from(save(B, loras.by_block()[0]), share * 0.8), "-o", C, saying=saying)
    sdbench.fails("convert", blank_from(save(B, {"w": noise(0, 999, 999)}), share + 0.0101), "-o", C, saying=saying)


@pytest.mark.parametrize("seed", range(5))
def test_a_gap_is_refused_and_a_blanked_block_is_not(sdbench, seed):
    layers = {f"layer.{n:02}.weight": noise(n, 30, 2000) for n in range(60)}
    content = bytearray(Path(save(A, layers)).read_bytes())
    start = np.random.default_rng(seed).integers(len(content) // 10, len(content) // 2)
    content[start : start + len(content) // 5] = bytes(len(content) // 5)
    Path(A).write_bytes(content)
    sdbench.fails("convert", A, "-o", OUT, saying="a.safetensors has a long run.*--allow zeros")
    sdbench.convert(save(A, layers | {f"layer.{n}.weight": np.zeros((30, 2000), np.float32) for n in range(20, 35)}))


def test_ordinary_zeros_pass(sdbench):
    layers = {f"layer.{n}.weight": noise(n, 100, 300) for n in range(10)}
    padded = np.concatenate([noise(0, 50, 300), np.zeros((50, 300), np.float32)])
    padded[49, -1] = 0
    zero_layer = {"last.weight": np.zeros((900, 900), np.float32), "last.bias": np.zeros(900, np.float32)}
    moments = {f"optimizer.{n}.exp_avg": np.zeros((100, 300), np.float32) for n in range(5)}
    for ending in ({"embedding": padded}, zero_layer, moments):
        assert_same(sdbench.convert(save(A, layers | ending)), layers | ending)


@pytest.mark.parametrize(
    "index, shard",
    [
        ("m.safetensors.index.json", "m-00002-of-00003.safetensors"),
        ("m.safetensors.index.fp16.json", "m.fp16-00002-of-00003.safetensors"),
        ("m.safetensors.fp16.index.json", "m-00002-of-00003.fp16.safetensors"),
    ],
)
def test_a_shard_points_to_its_index(sdbench, index, shard):
    Path(index).touch()
    sdbench.fails("convert", save(shard, {"w": ONE}), "-o", OUT, saying=f"; {re.escape(index)} stands for")
    sdbench.convert(save("m-00001-of-00001.safetensors", {"w": ONE}))


@pytest.mark.parametrize("part", ["output_blocks", r"encoder\.layers\.3\.", r"first_stage_model\.decoder", "norm2"])
@pytest.mark.parametrize("lacking", [A, B, C])
def test_part_of_a_network_is_refused(sdbench, abc, part, lacking):
    save(lacking, without(abc[(A, B, C).index(lacking)], part))
    sdbench.refuses(A, B, C, "-m", "add_difference", saying=f"{lacking} lacks .*{part}.*--allow partial")


@pytest.mark.parametrize(
    "family, absent",
    [
        ("sd1", "^(?!model.diffusion)"),
        ("sd1", "position_ids|first_stage"),
        ("sd2", r"resblocks\.23\.|logit_scale|text_projection"),
        ("sdxl", r"embedders\.0\."),
        ("flux", "guidance_in"),
    ],
)
def test_what_a_whole_model_may_lack(sdbench, family, absent):
    a, b = without(model(family, 0), "position_ids|^vae"), without(model(family, 1), absent + "|position_ids|^vae")
    a |= {"model_ema.decay": ONE, "stray.weight": ONE}
    assert_rounded(sdbench.merge(save(A, a), save(B, b)), halfway(a, b))
    assert sdbench.merge(B, A).keys() == a.keys() - {"model_ema.decay"}


def test_a_third_input_needs_the_denoiser(sdbench, abc):
    sdbench.refuses(
        A, B, save(C, without(abc[2], UNET)), "-m", "add_difference", saying="c.safetensors has no denoiser"
    )


def test_a_vision_tower_is_whole_or_absent(sdbench):
    tensors = {f"{tower}_model.layer.{n}.weight": noise(n, 3, 4) for tower in ("text", "vision") for n in range(4)}
    sdbench.refuses(save(A, tensors), save(B, without(tensors, r"vision.*\.3\.")), saying="lacks 1 tensor")
    assert_same(sdbench.merge(A, save(B, without(tensors, "vision"))), tensors)


@pytest.mark.parametrize("rule", ["IN04:NOT atn2:1", "IN04:attn1 atn2:1"])
def test_each_text_of_a_rule_must_be_in_a_name(sdbench, abc, rule):
    sdbench.refuses(A, B, "--rule", rule, saying='no tensor has "atn2".*--allow unused')
    sdbench.merge(A, B, "--rule", rule.replace("atn2", "attn2 first_stage"), "--vae", "a")


def test_two_jobs_cannot_share_an_output(sdbench):
    weights = "current_weight: 1, target_weight: 2"
    process = "    - {{type: rescale_lora, input_path: {}, output_path: o.safetensors, " + weights + "}}\n"
    paths = [save(path, loras.by_block()[0]) for path in (A, B)]
    Path("job.yaml").write_text("job: mod\nconfig:\n  name: x\n  process:\n" + "".join(map(process.format, paths)))
    sdbench.fails("run", "job.yaml", "--force", saying="jobs 1 and 2 both write o.safetensors")


def test_a_block_of_weight_0_need_not_be_in_b(sdbench, abc):
    save(B, without(abc[1], "middle_block"))
    got = sdbench.merge(A, B, "--alpha", "1,M00=0")
    assert_same(got, abc[0] | without(abc[1], "middle_block"))


def test_one_tensor_under_two_names_is_refused(sdbench, abc):
    save(B, respelt(abc[1], "norm2", "second_norm"))
    sdbench.refuses(A, B, saying="b.safetensors lacks.*norm2.*a.safetensors lacks.*second_norm.*same naming")
    layers = {f"layer.{n}.weight": noise(n, 3, 4) for n in range(3)}
    save(A, layers | {"head.weight": noise(0, 5, 3)})
    sdbench.refuses(A, save(B, layers | {"output.weight": noise(1, 5, 3)}), saying="head.weight")
    assert "head.weight" in sdbench.merge(A, save(B, layers))


def test_known_spellings_are_one_tensor(sdbench):
    a, b = (without(model("flux", seed), "^(?!model)") for seed in range(2))
    got = sdbench.merge(save(A, a), save(B, respelt(respelt(b, r"\.scale$", ".weight"), f"^{UNET}", "")))
    assert_rounded(got, halfway(a, b))

    a, b = (without(model("sdxl", seed), "position_ids") | {PROJECTION: noise(seed, 300, 700)} for seed in range(2))
    linear = [without(each, PROJECTION) | {PROJECTION + ".weight": each[PROJECTION].T} for each in (a, b)]
    assert_rounded(sdbench.merge(save(A, a), save(B, linear[1])), halfway(a, b))
    assert_rounded(sdbench.merge(B, A), halfway(*linear))

    a, b = ({f"blocks.{n}.weight": noise(seed + n, 3, 4) for n in range(3)} for seed in (0, 5))
    assert_rounded(sdbench.merge(save(A, a), save(B, respelt(b, "^", UNET))), halfway(a, b))


@pytest.mark.parametrize("prefix", [UNET, ""])
def test_weights_outside_the_known_blocks_are_merged(sdbench, prefix):
    names = "single_blocks.40.linear1.weight", "double_stream_modulation_img.lin.weight"
    a, b = (
        respelt(without(model("flux", seed), "^(?!model)"), f"^{UNET}", prefix)
        | {prefix + name: noise(seed, 3, 4) for name in names}
        for seed in range(2)
    )
    assert_same(sdbench.merge(save(A, a), save(B, b), "--alpha", 1), b)
    # The layer has a block of its own, and in Flux's list it follows the last of its series.
    for weights in "0,S40=1", "0," * 59 + "1,0":
        got = sdbench.merge(A, B, "--alpha", weights)
        assert [np.array_equal(got[prefix + name], b[prefix + name]) for name in names] == [True, False]


def test_a_vae_of_another_family_is_refused(sdbench, abc):
    vae = respelt(without(abc[1], "^(?!first_stage)"), "^first_stage_model.", "")
    save(B, model("sdxl", 1) | respelt(vae, "^", "first_stage_model."))
    sdbench.fails("convert", A, "--vae", B, "-o", OUT, saying="for SDXL.*--allow mismatch")
    save(B, vae, {"modelspec.architecture": "stable-diffusion-xl-v1-base/vae"})
    sdbench.fails("convert", A, "--vae", B, "-o", OUT, saying="for SDXL")
    save(C, without(model("flux", 0), "^(?!model)"))
    sdbench.fails("convert", C, "--vae", save(B, vae), "-o", OUT, saying="4 channels, but this Flux model's have 16")
    sdbench.fails("convert", A, "--vae", save(B, without(vae, "^encoder")), "-o", OUT, saying="lacks.*--allow partial")
    assert_same(sdbench.convert(A, "--vae", save(B, vae)), abc[0] | respelt(vae, "^", "first_stage_model."))


@pytest.mark.parametrize(
    "options",
    [["--alpha", 50], ["--alpha", "0.5,OUT03=-5"], ["-m", "tensor_sum", "--beta", 30], ["--rule", "M00::70"]],
)
def test_a_percentage_is_not_a_weight(sdbench, abc, options):
    sdbench.refuses(A, B, *options, saying="far outside 0 to 1.*--allow large-weight")
    sdbench.merge(A, B, *options, "--allow", "large-weight")
    sdbench.merge(A, B, "--alpha", 4.9)
    assert sdbench.said == "" and "allow" not in json.dumps(models.recipe(OUT))


def test_a_pending_negation_is_not_ignored(sdbench):
    arguments = pickles.whole(noise(0, 3)).reduced[1]
    pickles.save("a.ckpt", {"w": pickles.Call("torch._utils._rebuild_tensor_v2", *arguments, {"neg": True})})
    sdbench.fails("convert", "a.ckpt", "-o", OUT, saying="sign change pending")


def test_of_two_jobs_that_replace_one_input_the_second_fails(sdbench, abc):
    """The lock holds both at the last moment before the rename."""
    with open(A) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        jobs = [
            subprocess.Popen([PROGRAM, "merge", A, other, "-o", A, "--force"], stdout=subprocess.DEVNULL)
            for other in (B, C)
        ]
        wait_for(lambda: [job["state"] for job in sdbench.json("jobs")["jobs"]] == ["syncing"] * 2)
    statuses = [job.wait() for job in jobs]
    assert sorted(statuses) == [0, 1]
    assert_rounded(models.load(A), models.merged("weighted_sum", [abc[0], abc[1 + statuses.index(0)]], 0.5))


def test_the_largest_sweep_fits_1024_descriptors(sdbench):
    def limit(count):
        return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))

    Path("a.yaml").write_text("config")
    Path("b.yaml").write_text("config")
    job = "merge", save(A, {"w": ONE}), save(B, {"w": 2 * ONE}), "--sweep", "alpha=0:2.55:0.01", "--no-sync"
    sdbench.fails(*job, "-o", "m{}.safetensors", saying="cannot create", preexec_fn=limit(400))
    sdbench.ok(*job, "-o", "m{}.safetensors", preexec_fn=limit(1024))
    assert len(list(Path().glob("m*.safetensors"))) == len(list(Path().glob("m*.yaml"))) == 256
