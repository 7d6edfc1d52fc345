"""What `compare`, `fit` and `inspect --stats` say, against numpy and against files that were really written."""

import os
from pathlib import Path

import models
import numpy as np
import pytest
import stacks
from conftest import DEVICE, simulated_gpu
from models import FORMULAS, OUT, UNET, A, B, C, as_text, block_of, inputs_of, random_weights, save, wide

ALPHA, BETA = random_weights("sd1", 1), random_weights("sd1", 2)
EVERYWHERE = ["cpu", "portable", "simulated GPU", "GPU"]


def on(sdbench, where):
    """The arguments and the environment for a device."""
    if where == "GPU":
        sdbench.need_gpu()
    return ["--device", "cuda" if "GPU" in where else where], simulated_gpu() if where == "simulated GPU" else {}


def fine_tunes(drift, dtype=np.float32):
    """Saves A, and B and C close to it."""
    rng, base = np.random.default_rng(5), models.model("sd1", 0)
    trio = [
        {
            n: np.asarray(t + scale * rng.normal(size=t.shape), dtype) if block_of(n, "sd1") else t
            for n, t in base.items()
        }
        for scale in (0, drift, drift)
    ]
    for path, model in zip((A, B, C), trio, strict=True):
        save(path, model)
    return trio


def distance(first, second, block=None):
    names = [name for name in first if block_of(name, "sd1") and block in (None, block_of(name, "sd1"))]
    return np.sqrt(sum(np.sum((wide(first[name]) - wide(second[name])) ** 2) for name in names))


def rows(report):
    return [*report["blocks"], report["total"] | {"name": None}]


@pytest.mark.parametrize("method", FORMULAS)
def test_the_forecast_is_within_a_thousandth_of_the_written_file(sdbench, method):
    trio = fine_tunes(0.01, np.float16)[: inputs_of(method)]
    arguments = [*(A, B, C)[: len(trio)], "-m", method, "--alpha", as_text(ALPHA)]
    arguments += ["--beta", as_text(BETA)] if method not in ("weighted_sum", "add_difference") else []
    report = sdbench.json("compare", *arguments, "--device", DEVICE)
    written = sdbench.merge(*arguments, "--dtype", "f32")
    assert not report["estimated"]
    for row in rows(report):
        for letter, model in zip("abc", trio, strict=False):
            assert row["to_" + letter] == pytest.approx(distance(written, model, row["name"]), rel=1e-3)


@pytest.mark.parametrize("where", EVERYWHERE)
@pytest.mark.parametrize("dtype, drift", [(np.float16, 1e-3), (np.float32, 1e-6), (np.float64, 1e-12)])
def test_nearly_equal_models_do_not_cancel(sdbench, where, dtype, drift):
    device, env = on(sdbench, where)
    a, b, c = fine_tunes(drift, dtype)
    report = sdbench.json("compare", A, B, C, "-m", "add_difference", "--alpha", "0.25", *device, env=env)
    for row in rows(report):
        assert row["distance"] == pytest.approx(distance(a, b, row["name"]), rel=1e-4, abs=0)
        assert row["to_a"] == pytest.approx(distance(b, c, row["name"]) / 4, rel=1e-4, abs=0)


@pytest.mark.parametrize("where", EVERYWHERE)
def test_tensors_of_many_chunks(sdbench, where, large_pair):
    device, env = on(sdbench, where)
    a, b = (wide(*model.values()) for model in large_pair)
    total = sdbench.json("compare", A, B, *device, env=env)["total"]
    assert total["distance"] == pytest.approx(np.linalg.norm(a - b), rel=1e-5)
    assert total["cosine"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-5)


def test_clip_is_marked_as_an_estimate(sdbench):
    a, _, _ = fine_tunes(0.1)
    arguments = [A, B, C, "-m", "add_difference", "--alpha", "1", "--clip"]
    report = sdbench.json("compare", *arguments)
    assert report["estimated"] and "~" in sdbench.ok("compare", *arguments)
    assert report["total"]["to_a"] == pytest.approx(distance(sdbench.merge(*arguments), a), rel=0.03)


def test_values_that_are_not_finite_are_left_out_and_named(sdbench):
    name = UNET + "middle_block.0.w"
    save(A, {name: np.array([1, 2, np.nan, 4], np.float32)})
    save(B, {name: np.array([4, 6, 0, np.inf], np.float32)})
    report = sdbench.json("compare", A, B)
    assert report["total"]["distance"] == 5 and "NaN" in report["warnings"][0]


@pytest.mark.parametrize("where", EVERYWHERE)
def test_tensor_statistics(sdbench, where):
    device, env = on(sdbench, where)
    rng = np.random.default_rng(3)
    spoilt = rng.normal(size=1001).astype(np.float16)
    spoilt[[0, 500, 999, 1000, 7]] = [np.nan, np.inf, -np.inf, 0, -0.0]
    tensors = {
        "spoilt": spoilt,
        "offset": (1000 + 0.01 * rng.normal(size=700_003)).astype(np.float32),
        "tiny": (1e-30 * rng.normal(size=99)).astype(np.float32),
        "huge": (1e30 * rng.normal(size=99)).astype(np.float32),
        "double": rng.normal(size=(5, 7)),
        "brain": models.bfloat(rng.normal(size=333)),
        "ids": np.arange(77),
    }
    for row in sdbench.json("inspect", save(A, tensors), "--tensors", "--stats", *device, env=env)["tensors"]:
        every = wide(tensors.pop(row["name"])).ravel()
        x = every[np.isfinite(every)]
        assert [row[key] for key in ("nan", "inf", "zeros")] == [
            sum(f(every)) for f in (np.isnan, np.isinf, np.logical_not)
        ]
        wanted = [x.std(), x.min(), x.max(), np.linalg.norm(x)]
        assert [row[key] for key in ("std", "min", "max", "norm")] == pytest.approx(wanted, rel=1e-4, abs=0)
        assert row["mean"] == pytest.approx(x.mean(), rel=1e-6, abs=1e-5 * x.std())
    assert not tensors


def test_channels_that_only_one_model_has_leave_the_figures_exact(sdbench):
    a, b, _ = fine_tunes(0.05)
    plain = a[models.FIRST_CONV]
    save(B, b | {models.FIRST_CONV: np.concatenate([b[models.FIRST_CONV], plain, plain[:, :1]], axis=1)})
    report = sdbench.json("compare", A, B, "--alpha", 0.25)
    assert not report["estimated"]
    for row in rows(report):
        assert row["to_a"] == pytest.approx(distance(a, b, row["name"]) / 4, rel=1e-5)


@pytest.mark.parametrize("where", ["cpu", "simulated GPU"])
@pytest.mark.parametrize("first", [["--dtype", "bf16"], ["-m", "slerp"], [C, "-m", "ties_add_difference"]], ids=str)
def test_a_recipe_is_compared_as_the_file_that_it_would_write(sdbench, where, first):
    device, env = on(sdbench, where)
    for seed, path in enumerate((A, B, C)):
        save(path, {UNET + "middle_block.0.w": stacks.noise(seed, 300, 1001), UNET + "out.0.w": stacks.noise(seed, 9)})
    save("ink.safetensors", stacks.plain("lora_unet_middle_block_0_w", 300, 1001)[0])
    sdbench.ok("merge", A, B, *first, "-o", "first.json")
    sdbench.ok("lora", "apply", "first.json", "ink.safetensors", "--strength", 0.1, "-o", "second.json")
    written = [sdbench.convert(recipe, "--dtype", "f32") for recipe in ("first.json", "second.json")]
    report = sdbench.json("compare", "first.json", "second.json", A, "--alpha", 0.25, *device, env=env)
    assert not report["estimated"]
    assert report["total"]["distance"] == pytest.approx(distance(*written), rel=1e-5)
    assert report["total"]["to_a"] == pytest.approx(distance(*written) / 4, rel=1e-5)
    assert report["total"]["distance_bc"] == pytest.approx(distance(written[1], models.load(A)), rel=1e-5)


def test_a_recipe_is_analysed_before_it_is_compared(sdbench, abc):
    sdbench.ok("merge", A, B, "--rebasin", 1, "-o", "aligned.json")
    written = sdbench.convert("aligned.json", "--dtype", "f32")
    assert distance(written, abc[0]) != pytest.approx(distance(abc[1], abc[0]) / 2, rel=1e-4)
    total = sdbench.json("compare", A, "aligned.json")["total"]
    assert total["distance"] == pytest.approx(distance(written, abc[0]), rel=1e-5)


def test_the_cache_takes_no_recipe_for_a_file_or_for_another(sdbench, abc):
    apart = sdbench.json("compare", A, B)["total"]["distance"]
    for alpha in (0.25, 0.5):
        sdbench.ok("merge", A, B, "--alpha", alpha, "-o", "x.json", "--force")
        report = sdbench.json("compare", A, "x.json")
        assert not report["cached"] and report["total"]["distance"] == pytest.approx(alpha * apart, rel=1e-6)
    assert sdbench.json("compare", A, B)["total"]["distance"] == apart


def test_fit_takes_a_recipe(sdbench, abc):
    sdbench.ok("merge", A, B, "--alpha", as_text(ALPHA), "-o", "x.json")
    assert sdbench.json("fit", "x.json", A, B)["alpha"] == pytest.approx(ALPHA, abs=1e-5)


def cache_folder():
    return Path(os.environ["XDG_CACHE_HOME"], "sdbench", "sums")


def test_the_cache_serves_either_order_until_a_file_changes(sdbench, abc):
    first, swapped = sdbench.json("compare", A, B), sdbench.json("compare", B, A)
    assert (first["cached"], swapped["cached"]) == (False, True)
    assert swapped["total"]["norm_a"] == first["total"]["norm_b"] != first["total"]["norm_a"]
    before = os.stat(B)
    save(B, abc[2])
    os.utime(B, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sdbench.json("compare", A, B)["total"]["distance"] == pytest.approx(distance(abc[0], abc[2]))


def test_a_damaged_or_unwritable_cache_changes_nothing(sdbench, abc):
    first = sdbench.json("compare", A, B)
    (entry,) = cache_folder().iterdir()
    data = entry.read_bytes()
    entry.write_bytes(data[:5000] + b"\x7f" * 64 + data[5064:])
    assert sdbench.json("compare", A, B) == first
    assert sdbench.json("compare", A, B, env={"XDG_CACHE_HOME": os.path.abspath(A)}) == first


def test_the_cache_drops_the_least_recently_used(sdbench, abc):
    cache_folder().mkdir(parents=True)
    for age in range(40):
        with open(cache_folder() / f"{age:016x}", "wb") as file:
            file.truncate(1 << 20)
        os.utime(file.name, (1e9 - age, 1e9 - age))
    sdbench.ok("compare", A, B)
    assert {int(entry.name, 16) for entry in cache_folder().iterdir()} & set(range(40)) == set(range(31))
    assert sdbench.json("compare", A, B)["cached"]


@pytest.mark.parametrize("method", ["weighted_sum", "add_difference", "triple_sum"])
def test_fit_finds_the_method_and_the_weights(sdbench, method):
    trio = fine_tunes(0.05)[: inputs_of(method)]
    save(OUT, models.merged(method, trio, ALPHA, BETA))
    report = sdbench.json("fit", OUT, *(A, B, C)[: len(trio)], "--device", DEVICE)
    assert report["method"] == method and report["residual"] < 0.01
    assert report["alpha"] == pytest.approx(ALPHA, abs=1e-3)
    assert report.get("beta") == (pytest.approx(BETA, abs=1e-3) if method == "triple_sum" else None)


def test_fit_admits_that_a_stranger_is_not_explained(sdbench):
    fine_tunes(0.05)
    assert sdbench.json("fit", C, A, B)["residual"] > 0.95


@pytest.mark.parametrize("others_fit, verdict", [(True, "but for a VAE"), (False, "no merge")])
def test_a_foreign_vae_excuses_nothing_else(sdbench, others_fit, verdict):
    a, b, c = fine_tunes(0.05)
    mixed = models.merged("weighted_sum", [a, b], 0.3)
    foreign = [n for n in a if "first_stage" in n or not (others_fit or block_of(n, "sd1") in ("BASE", "M00"))]
    assert verdict in sdbench.json("fit", save(OUT, mixed | {n: c[n] for n in foreign}), A, B)["verdict"]


def test_other_families_are_refused(sdbench, abc):
    save(C, models.model("sdxl", 0))
    sdbench.fails("compare", A, C, saying="SDXL")
    sdbench.fails("fit", C, A, B, saying="SDXL")
