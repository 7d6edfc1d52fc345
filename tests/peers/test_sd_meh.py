"""sd-meh and `sdbench meh` on the same files."""

import functools
import json
from pathlib import Path

import pytest
import safetensors.torch as files
import torch
from layouts import layout
from sd_meh import merge, utils
from sd_meh.presets import BLOCK_WEIGHTS_PRESETS

METHODS = """weighted_sum weighted_subtraction tensor_sum add_difference sum_twice triple_sum euclidean_add_difference
multiply_difference top_k_tensor_sum similarity_add_difference distribution_crossover ties_add_difference""".split()
TWO_MODELS = ("weighted_sum", "weighted_subtraction", "tensor_sum", "top_k_tensor_sum")


@functools.cache
def make_models(dtype):
    """Two tunes and their base. In F16 the base has tied values, which sd-meh must be told to keep in order."""
    torch.manual_seed(0)
    trio = [{}, {}, {}]
    for name, shape, _ in layout("sd1"):
        shape = [size // 32 if size >= 128 else size for size in shape]
        count = torch.Size(shape).numel()
        base = (torch.randperm(count).reshape(shape) / count - 0.5) * 0.2
        for model, spread in zip(trio, (0.02, 0.02, 0), strict=True):
            is_ids = name.endswith("position_ids")
            model[name] = torch.arange(77)[None] if is_ids else (base + spread * torch.randn(shape)).to(dtype)
    return {f"{name}.safetensors": files.save(model) for name, model in zip("abc", trio, strict=True)}


@pytest.mark.parametrize("precision", [32, 16])
@pytest.mark.parametrize("method", METHODS)
def test_method(sdbench, monkeypatch, method, precision):
    if precision == 16:
        monkeypatch.setattr(torch, "argsort", functools.partial(torch.argsort, stable=True))
    for path, content in make_models(torch.float32 if precision == 32 else torch.float16).items():
        Path(path).write_bytes(content)
    paths = {f"model_{name}": f"{name}.safetensors" for name in ("ab" if method in TWO_MODELS else "abc")}
    weights, bases = utils.weights_and_bases(
        method, None, 0, "GRAD_V", None, 0.3, None, "RING08_SOFT", None, 0.37, None
    )
    wanted = merge.merge_models(paths, weights, bases, method, precision).to_dict()
    flags = f"-m {method} -p {precision} -bwpa GRAD_V -bwpab RING08_SOFT -pal 0.37 -bb 0.3 -f safetensors".split()
    sdbench("meh", *flags, *(f"--{name}={path}" for name, path in paths.items()))
    got = files.load_file("model_out.safetensors")
    assert got.keys() == wanted.keys()

    # Rounding at every step moves a value across a threshold or flips a sign now and then.
    errors = torch.cat([(got[name].double() - wanted[name].double()).abs().flatten() for name in got])
    apart = (~(errors <= (1e-6 if precision == 32 else 3e-4))).double().mean().item()
    print(f"{method} F{precision}: median error {errors.nanmedian():.1e}, {apart:.1e} of the values apart")
    assert apart <= (1e-5 if precision == 32 else 2e-3)


def test_presets(sdbench):
    for name, values in BLOCK_WEIGHTS_PRESETS.items():
        shown = json.loads(sdbench("presets", "show", name, "--json").stdout)
        assert list(shown["weights"].values()) == pytest.approx(values), name
