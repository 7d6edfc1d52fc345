"""A chain of recipes gives what the same steps give through files."""

import random
from pathlib import Path

import loras
import methods
import models
import numpy as np
import pytest
import stacks
import test_rebasin
from conftest import DEVICE
from models import OUT, UNET, A, B, C, save
from stacks import X, Y

QUICK = "--device", DEVICE, "--no-sync"
# A model that is computed again, or read in pieces, is computed on the CPU, whose products differ from a GPU's in the
# last bit.
ON_CPU = "--device", "cpu" if DEVICE.startswith("cuda") else DEVICE, "--no-sync"
HESSIAN = "hessian.safetensors"


def f32(tensors):
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


@pytest.fixture
def files():
    """Three small F32 checkpoints, and two LoRAs of several types that fit them."""
    kinds = ["linear", "locon", "loha", "lokr", "full", "with bias"]

    def lora(seed):
        names = [f"lora_te_text_model_encoder_layers_{i}_mlp_fc1" for i in range(len(kinds))]
        parts = [loras.module(name, kind, seed + i) for i, (name, kind) in enumerate(zip(names, kinds, strict=True))]
        return {name: tensor / 3 for part in parts for name, tensor in part.items()}

    shapes = {name: tensor.shape for name, tensor in stacks.model_for(lora(0)).items()}
    shapes |= {
        UNET + "middle_block.0.emb_layers.1.weight": (40, 36),
        "first_stage_model.decoder.conv_in.weight": (8, 4),
    }
    for seed, path in enumerate((A, B, C)):
        save(path, {name: stacks.noise([seed, i], *shape) for i, (name, shape) in enumerate(shapes.items())})
    save(X, lora(10))
    save(Y, lora(20))


def both_ways(sdbench, steps, device=QUICK):
    """In a step, a number in braces is the result of that earlier step."""
    results = []
    for extension, options in ((".safetensors", ["--dtype", "f32"]), (".json", [])):
        names = [f"s{i}{extension}" for i in range(len(steps) - 1)]
        for name, step in zip(names, steps, strict=False):
            sdbench.ok(*step.format(*names).split(), *options, *device, "-o", name)
        sdbench.ok(*steps[-1].format(*names).split(), "--dtype", "f32", *device, "-o", OUT, "--force")
        results.append(models.load(OUT))
    models.assert_same(*results)
    sdbench.ok("run", OUT, *device, "-o", "again.safetensors")
    assert Path("again.safetensors").read_bytes() == Path(OUT).read_bytes()


def random_chain(rng):
    checkpoints, adapters, steps = [A, B, C], [X, Y], []

    def add(pool, step):
        pool.append(f"{{{len(steps)}}}")
        steps.append(step)

    def weight():
        return f"{rng.uniform(0.1, 0.6):.2f}"

    for _ in range(rng.randint(3, 5)):
        kind = rng.choice(["merge", "merge", "mix", "convert", "sparsify", "apply"])
        first, other = checkpoints[-1], rng.choice(checkpoints)
        if kind == "apply" or rng.random() < 0.2:
            scaling = [f"rescale --current {weight()}", "normalize --max-norm 0.3", f"prune --ratio {weight()}"]
            add(adapters, f"lora {rng.choice(scaling)} {rng.choice(adapters)}")
        if kind == "merge":
            method = rng.choice(sorted(models.FORMULAS | methods.ALL))
            inputs = [first, *rng.sample(checkpoints[:-1], models.inputs_of(method) - 1)]
            rng.shuffle(inputs)
            extra = rng.choice(["", "--clip", f"--lora {adapters[-1]}", f"--vae {other}"])
            add(checkpoints, f"merge {' '.join(inputs)} -m {method} --alpha {weight()},M00={weight()} {extra}")
        elif kind == "mix":
            method = rng.choice(["linear", "task_arithmetic", "ties", "model_stock"])
            base = "" if method == "linear" else f"--base {rng.choice(checkpoints[:-1])}"
            weights = "" if method == "model_stock" else f"--weight {weight()} --weight {weight()}"
            add(checkpoints, f"mix {first} {other} {B} {C} -m {method} {base} {weights}")
        elif kind == "convert":
            add(checkpoints, f"convert {first} --vae {other}")
        elif kind == "sparsify":
            add(checkpoints, f"sparsify {first} --sparsity {weight()}")
        else:
            add(checkpoints, f"lora apply {first} {adapters[-1]} --strength {weight()}")
    return steps


@pytest.mark.parametrize("seed", range(10))
def test_random_chains(sdbench, files, seed):
    both_ways(sdbench, random_chain(random.Random(seed)))


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_chains_whose_files_are_deleted(sdbench, files, seed):
    rng = random.Random(seed)
    steps = random_chain(rng)
    names = [f"s{i}{rng.choice(['.safetensors', '.safetensors', '.pt', '.json'])}" for i in range(len(steps) - 1)]
    for name, step in zip([*names, OUT], steps, strict=True):
        dtype = rng.choice(["keep", "keep", "f16", "bf16"])
        sdbench.ok(*step.format(*names).split(), "--dtype", dtype, *ON_CPU, "-o", name)
    for name in rng.sample(names, len(names) - rng.randint(0, 1)):
        Path(name).unlink()
    sdbench.ok("run", OUT, *ON_CPU, "-o", "again.safetensors")
    models.assert_same(models.load("again.safetensors"), models.load(OUT))
    assert models.recipe("again.safetensors") == models.recipe(OUT)


@pytest.mark.parametrize(
    "first, last",
    [
        ("lora rescale {X} --current 0.6", "lora resize {0} --rank 2"),
        ("lora rescale {X} --current 0.6 --scale-target alpha", "lora apply {A} {0}"),
        ("lora normalize {X} --base {A}", "lora merge {0} {Y} {0}"),
        ("lora prune {X} --ratio 0.3 --rescale", "lora convert {0} --naming comfyui --family sd1"),
        ("lora prune {X} --ratio 0.3 --by random", "lora normalize {0} --max-norm 0.2"),
        ("lora sample {X} --hessian {H}", "lora apply {A} {0}"),
        ("lora sample {X} --hessian {H}", "convert {0}"),
        ("convert {X}", "sparsify {A} --sparsity 0.5 --lora {0}"),
        ("merge {A} {B} -m slerp", "lora normalize {X} --base {0}"),
        ("lora apply {A} {X}", "lora extract {0} {A} --rank 3"),
        ("merge {A} {B}", "lora extract {C} {0} --rank 3"),
    ],
)
def test_loras_and_bases_as_recipes(sdbench, files, first, last):
    save(HESSIAN, {name: 50 + abs(tensor) for name, tensor in models.load(X).items() if tensor.ndim})
    steps = [step.format("{0}", A=A, B=B, C=C, X=X, Y=Y, H=HESSIAN) for step in (first, last)]
    both_ways(sdbench, steps, ON_CPU if first.startswith("lora apply") else QUICK)


def test_a_step_can_set_a_loras_alpha(sdbench, files):
    save(X, loras.module("lora_te_text_model_encoder_layers_0_mlp_fc1", alpha=None))
    both_ways(sdbench, [f"convert {X} --set-meta lora_alpha=12", f"lora apply {A} {{0}}"])


def test_a_recipe_as_the_base_of_a_dora(sdbench):
    model, dora, _ = stacks.dora("linear", False)
    save(A, model), save(B, {name: 2 * tensor for name, tensor in model.items()}), save(X, dora)
    both_ways(sdbench, [f"merge {A} {B}", f"lora resize {X} --rank 4 --base {{0}}"])


def test_rebasin_of_and_before_other_steps(sdbench):
    for seed, path in enumerate((A, B, C)):
        save(path, f32(test_rebasin.make("sd1", seed)))
    both_ways(sdbench, [f"merge {A} {B} --rebasin 1", f"merge {B} {C}", "merge {0} {1} --rebasin 1"])


def test_a_chain_is_rounded_once_to_the_first_files_dtype(sdbench, abc):
    sdbench.ok("merge", A, B, "--alpha", 0.3, "-o", "ab.json")
    got = sdbench.merge("ab.json", C, "--alpha", 0.6, "--rounding", "nearest")
    assert got[models.FIRST_CONV].dtype == np.float16
    models.assert_rounded(
        got, models.merged("weighted_sum", [models.merged("weighted_sum", abc[:2], 0.3), abc[2]], 0.6)
    )


def test_a_step_with_a_dtype_is_rounded_there(sdbench, abc):
    for name in ("ab.json", "ab.safetensors"):
        sdbench.ok("merge", A, B, "--alpha", 0.3, "--dtype", "bf16", "-o", name)
    models.assert_same(
        sdbench.merge(C, "ab.json", "--dtype", "f32"), sdbench.merge(C, "ab.safetensors", "--dtype", "f32")
    )


def test_an_overflow_names_the_earlier_steps_dtype(sdbench):
    save(A, {"w": np.full(8, 400, np.float32)}), save(B, {"w": np.full(8, 900, np.float32)})
    sdbench.ok("merge", A, B, "--dtype", "fp8", "-o", "ab.json")
    sdbench.fails("merge", A, "ab.json", "-o", OUT, saying="overflows an earlier step's F8_E4M3, which ends at 448")


def test_an_earlier_mask_is_no_part_of_a_loras_change(sdbench, files):
    sdbench.ok("sparsify", A, "--sparsity", 0.5, "--only", "emb_layers", "-o", "sparse.json")
    reports = [
        sdbench.json("lora", "apply", model, X, "--dtype", "bf16", "-o", OUT, "--force") for model in (A, "sparse.json")
    ]
    plain, chained = (report["outputs"][0]["survived"] for report in reports)
    assert plain < 1 and chained == pytest.approx(plain, rel=1e-9)


def test_ancestors_that_share_their_inputs_are_not_computed_again_and_again(sdbench):
    """Each is a merge of the two before it, so there are 10^8 ways from the last to the first."""
    names = [f"g{i}.safetensors" for i in range(41)]
    for seed in (0, 1):
        save(names[seed], {"w": stacks.noise(seed, 64, 64)})
    for i in range(2, len(names)):
        sdbench.ok("merge", names[i - 1], names[i - 2], "--alpha", 0.9, *QUICK, "-o", names[i])
    for name in names[2:-1]:
        Path(name).unlink()
    sdbench.ok("run", names[-1], *QUICK, "-o", OUT)
    models.assert_same(models.load(OUT), models.load(names[-1]))


def test_a_result_whose_shapes_are_unknown_has_to_be_written(sdbench, files):
    sdbench.ok("lora", "resize", X, "--rank", 1, "-o", "small.json")
    sdbench.fails("lora", "apply", A, "small.json", "-o", OUT, saying="small.json.*write it first")
    sdbench.ok("run", "small.json", *QUICK, "-o", "small.safetensors")
    models.assert_same(models.load("small.safetensors"), sdbench.lora("resize", X, "--rank", 1))


def test_a_sweep_of_an_earlier_step(sdbench, files):
    sdbench.ok("merge", A, B, "-o", "ab.json")
    sweeps = "--sweep", "step1:M00=0,1", "--sweep", "strength=2"
    sdbench.ok("lora", "apply", "ab.json", X, *sweeps, *QUICK, "-o", "s-{}-{}.safetensors")
    for value in (0, 1):
        sdbench.ok("merge", A, B, "--alpha", f"0.5,M00={value}", "-o", "ab.json", "--force")
        sdbench.lora("apply", "ab.json", X, "--strength", 2)
        assert Path(f"s-{value}-2.safetensors").read_bytes() == Path(OUT).read_bytes()


def test_reports_show_each_step(sdbench, files):
    sdbench.ok("merge", A, B, "-m", "slerp", "-o", "ab.json")
    command = "lora", "apply", "ab.json", X, "-o", OUT
    plan = sdbench.ok(*command, "--dry-run")
    assert "step 1   merge" in plan and "step 2   lora apply" in plan and "about 2 times" in plan
    report = sdbench.json(*command)
    assert report["reads"] == 2 and [(step["operation"], step["inputs"]) for step in report["steps"]] == [
        ("merge", [A, B])
    ]
    assert "slerp" in sdbench.ok("jobs", report["job"])
    first = f"step 1   merge of {A}, {B}; method slerp; alpha 0.5\n"
    assert first in sdbench.ok("inspect", "ab.json")
    assert f"{first}step 2   lora apply of step 1, {X}\n" in sdbench.ok("inspect", OUT)


def test_a_final_conversion_reports_the_noise_beside_a_loras_change(sdbench, files):
    bake = ["lora", "apply", A, X, "--strength", 0.01, "--rounding", "nearest", *QUICK]
    (direct,) = sdbench.json(*bake, "--dtype", "bf16", "-o", "direct.safetensors")["outputs"]
    sdbench.ok(*bake, "-o", "baked.json")
    (chained,) = sdbench.json("convert", "baked.json", "--dtype", "bf16", "--rounding", "nearest", "-o", OUT)["outputs"]
    assert chained["survived"] == direct["survived"] < 1


def test_an_earlier_step_that_rounds_a_change_away_says_so(sdbench, files):
    sdbench.ok("convert", A, "--dtype", "bf16", *QUICK, "-o", "narrow.safetensors")
    weak = ["lora", "apply", "narrow.safetensors", X, "--strength", 1e-4, "--dtype", "bf16"]
    sdbench.ok(*weak, "--rounding", "nearest", "-o", "weak.json")
    warnings = sdbench.json("convert", "weak.json", "--dtype", "f32", *QUICK, "-o", OUT)["warnings"]
    assert any(warning.startswith("weak.json is rounded to nearest") for warning in warnings)
