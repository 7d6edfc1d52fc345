"""Re-basin: forward passes before and after, shuffles undone, and the best match by brute force."""

import itertools

import models
import numpy as np
import pytest
from conftest import simulated_gpu
from models import OUT, UNET, A, B, C, assert_same, save

ATTENTION = UNET + "middle_block.1.transformer_blocks.0.attn2."
FORWARD = UNET + "middle_block.1.transformer_blocks.0.ff.net."
RESNET = UNET + "middle_block.0."
CLIP = {
    "sd1": "cond_stage_model.transformer.text_model.encoder.layers.0.",
    "sd2": "cond_stage_model.model.transformer.resblocks.0.",
    "sdxl": "conditioner.embedders.1.model.transformer.resblocks.0.",
}
WIDTH = 128


def make(family, seed):
    layers = {ATTENTION + name: (WIDTH, WIDTH) for name in ("to_q.", "to_k.", "to_v.", "to_out.0.")}
    layers |= {FORWARD + "0.proj.": (80, WIDTH), FORWARD + "2.": (WIDTH, 40), RESNET + "emb_layers.1.": (96, WIDTH)}
    layers |= {
        RESNET + "in_layers.2.": (96, WIDTH, 3, 3),
        RESNET + "out_layers.0.": (96,),
        RESNET + "out_layers.3.": (WIDTH, 96, 3, 3),
    }
    if family == "sd1":
        layers |= {f"{CLIP[family]}self_attn.{name}_proj.": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    else:
        layers |= {CLIP[family] + "attn.in_proj_": (3 * WIDTH, WIDTH), CLIP[family] + "attn.out_proj.": (WIDTH, WIDTH)}
    for first, second in perceptrons(family):
        layers |= {first: (50, WIDTH), second: (WIDTH, 50)}
    rng = np.random.default_rng(seed)
    shapes = {name + "weight": shape for name, shape in layers.items()}
    shapes |= {
        name + "bias": shape[:1] for name, shape in layers.items() if not name.endswith(("to_q.", "to_k.", "to_v."))
    }
    return {name: (rng.normal(size=shape) / 8).astype(np.float16) for name, shape in shapes.items()}


def perceptrons(family):
    pairs = [(UNET + "time_embed.0.", UNET + "time_embed.2.")]
    pairs += [(UNET + "label_emb.0.0.", UNET + "label_emb.0.2.")] * (family == "sdxl")
    return pairs + [
        tuple(f"{CLIP[family]}mlp.{name}." for name in (("fc1", "fc2") if family == "sd1" else ("c_fc", "c_proj")))
    ]


def outputs(model, family):
    """What each layer makes of one input, in float64."""
    x = np.random.default_rng(0).normal(size=(9, WIDTH))

    def linear(name, values):
        return values @ models.wide(model[name + "weight"]).T + model.get(name + "bias", 0)

    def attend(q, k, v, heads):
        q, k, v = (values.reshape(len(x), heads, -1).swapaxes(0, 1) for values in (q, k, v))
        weights = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]))
        return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)

    def convolve(name, image):
        patches = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
        return np.einsum("oiyx,ihwyx->ohw", model[name + "weight"], patches) + model[name + "bias"][:, None, None]

    mixed = attend(*(linear(f"{ATTENTION}to_{name}.", x) for name in "qkv"), 8 if family == "sd1" else WIDTH // 64)
    results = [linear(ATTENTION + "to_out.0.", mixed)]
    if family == "sd1":
        mixed = attend(*(linear(f"{CLIP[family]}self_attn.{name}_proj.", x) for name in "qkv"), WIDTH // 64)
        results.append(linear(CLIP[family] + "self_attn.out_proj.", mixed))
    else:
        mixed = attend(*np.split(linear(CLIP[family] + "attn.in_proj_", x), 3, axis=1), WIDTH // 64)
        results.append(linear(CLIP[family] + "attn.out_proj.", mixed))
    value, gate = np.split(linear(FORWARD + "0.proj.", x), 2, axis=1)
    results.append(linear(FORWARD + "2.", value * np.maximum(gate, 0)))
    results += [linear(second, np.tanh(linear(first, x))) for first, second in perceptrons(family)]

    inner = (
        convolve(RESNET + "in_layers.2.", x.T.reshape(WIDTH, 3, 3))
        + linear(RESNET + "emb_layers.1.", x[0])[:, None, None]
    )
    groups = inner.reshape(32, -1)
    inner = ((groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)).reshape(inner.shape)
    inner = (
        inner * model[RESNET + "out_layers.0.weight"][:, None, None]
        + model[RESNET + "out_layers.0.bias"][:, None, None]
    )
    return [*results, convolve(RESNET + "out_layers.3.", np.tanh(inner))]


def aligned(sdbench, first, second, *options, **more):
    return sdbench.merge(save(A, first), save(B, second), "--alpha", 1, "--rebasin", 1, *options, **more)


def likeness(first, second):
    return sum(np.vdot(models.wide(first[name]), second[name]) for name in first)


@pytest.mark.parametrize("where", ["cpu", "portable", "simulated GPU", "GPU"])
@pytest.mark.parametrize("family", CLIP)
def test_b_computes_what_it_did_and_any_order_is_undone(sdbench, family, where):
    if where == "GPU":
        sdbench.need_gpu()
    options = ["--device", "cuda" if "GPU" in where else where]
    env = simulated_gpu() if "simulated" in where else None
    a, b = make(family, 1), make(family, 2)
    moved = aligned(sdbench, a, b, *options, env=env)
    assert sdbench.said == "" and likeness(a, moved) > likeness(a, b)
    assert all((moved[name] != b[name]).mean() > 0.5 for name in b if name.endswith("weight"))
    for before, after in zip(outputs(b, family), outputs(moved, family), strict=True):
        np.testing.assert_allclose(after, before, atol=1e-9)
    assert_same(aligned(sdbench, b, moved, *options, env=env), b)


def test_the_match_is_the_best_one(sdbench):
    rng = np.random.default_rng(0)
    shapes = {
        UNET + "time_embed.0.weight": (6, 3),
        UNET + "time_embed.0.bias": (6,),
        UNET + "time_embed.2.weight": (2, 6),
    }
    for _ in range(5):
        a, b = (
            {name: rng.normal(size=shape) for name, shape in shapes.items()} | {RESNET + "w": np.zeros(1)}
            for _ in range(2)
        )
        best = max(
            sum(np.vdot(a[name], b[name].take(order, axis=int(".2." in name))) for name in shapes)
            for order in itertools.permutations(range(6))
        )
        assert likeness(a, aligned(sdbench, a, b)) == pytest.approx(best)


@pytest.mark.parametrize("method", ["add_difference", "ties_add_difference"])
def test_c_is_aligned_too_and_a_sweep_aligns_once(sdbench, method):
    a = make("sd1", 1)
    save(C, aligned(sdbench, make("sd1", 2), a))
    save(B, aligned(sdbench, make("sd1", 3), a))
    sdbench.ok(
        "merge", save(A, a), B, C, "-m", method, "--rebasin", 2, "--sweep", "alpha=0.5,1", "-o", "{}.safetensors"
    )
    assert sdbench.out.count("aligned") == 2
    for name in ("0.5.safetensors", "1.safetensors"):
        assert_same(models.load(name), a)


def test_models_in_one_order_stay_so_even_with_dead_units(sdbench):
    a = make("sd1", 1)
    a |= {name: 0 * a[name] for name in a if name.startswith(FORWARD)}
    assert_same(aligned(sdbench, a, a), a)
    assert "in A's order already" in sdbench.out


@pytest.mark.parametrize(
    "in_a, in_b, saying",
    [
        ({}, {RESNET + "emb_layers.1.weight": None}, "a tensor is missing"),
        ({RESNET + "in_layers.2.bias": None}, {}, "different tensors"),
        ({RESNET + "emb_layers.1.bias": np.ones(192, np.float16)},) * 2 + ("sizes do not fit",),
        ({}, {RESNET + "in_layers.2.bias": np.full(96, np.inf, np.float16)}, "NaN, Inf"),
    ],
)
def test_a_group_that_does_not_fit_is_left_whole(sdbench, in_a, in_b, saying):
    a, b = (
        {k: t for k, t in (make("sd1", seed) | edits).items() if t is not None}
        for seed, edits in enumerate((in_a, in_b))
    )
    moved = aligned(sdbench, a, b, "--allow", "partial")
    assert "1 group of B's units" in sdbench.said and saying in sdbench.said
    assert all(np.array_equal(moved[name], b[name]) for name in b if name.startswith(RESNET))
    assert not np.array_equal(moved[FORWARD + "2.weight"], b[FORWARD + "2.weight"])


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_a_base_moves_with_its_tune(sdbench, family):
    """A is unrelated, so B and C would each get an order of their own. C is even stored in another order."""
    a, c, noise = ({name: np.float32(t) for name, t in make(family, seed).items()} for seed in range(3))
    b = {name: c[name] + noise[name] / 100 for name in c}
    moved_b = aligned(sdbench, a, b)
    save(C, aligned(sdbench, make(family, 9), c))
    got = sdbench.merge(save(A, a), save(B, b), C, "-m", "add_difference", "--alpha", 1, "--rebasin", 1)
    for name in a:
        order, original = np.argsort(moved_b[name], None, stable=True), np.argsort(b[name], None, stable=True)
        unique = np.diff(np.sort(b[name], None), prepend=-9, append=9) != 0
        unique = unique[1:] & unique[:-1]
        added, wanted = (got[name] - a[name]).ravel()[order], (b[name] - c[name]).ravel()[original]
        np.testing.assert_allclose(added[unique], wanted[unique], atol=1e-7)


def test_other_families_and_bad_gpus_are_refused(sdbench):
    sdbench.refuses(save(A, models.model("flux", 0)), A, "--rebasin", 1, saying="SD1, SD2 and SDXL.*Flux")
    save(A, make("sd1", 1))
    sdbench.refuses(
        A, A, "--rebasin", 1, "--device", "cuda", saying="other products", env=simulated_gpu("bad-products")
    )
    assert sdbench.json("merge", A, A, "--rebasin", 1, "-o", OUT, env=simulated_gpu("no-cublas"))["device"] == "cpu"
