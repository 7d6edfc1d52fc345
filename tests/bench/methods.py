"""The methods that are not linear, re-basin and convert, beside cat, sd-meh and sd-mecha."""

import shlex
import subprocess
from pathlib import Path

from race import OUT, demo, race, succeeds

TWO_MODELS = ("weighted_sum", "tensor_sum", "slerp", "top_k_tensor_sum")
ELEMENTWISE = """tensor_sum euclidean_add_difference multiply_difference similarity_add_difference slerp
train_difference add_perpendicular dare""".split()
RANKING = ("ties_add_difference", "top_k_tensor_sum", "distribution_crossover")

SD_MEH = """
import sys
from sd_meh.merge import merge_models, save_model
method, *paths = sys.argv[1:]
bases = {"alpha": 0.5, "beta": 0.3}
models = dict(zip(("model_a", "model_b", "model_c"), paths))
merged = merge_models(models, {name: [value] * 25 for name, value in bases.items()}, bases, method)
save_model(merged, "out", "safetensors")
"""

# In float32 like the others, where its default is float64.
SD_MECHA = """
import sys, torch, sd_mecha
method, *paths = sys.argv[1:]
options = {"width": 0.5, "offset": 0.3} if "tensor_sum" in method else {"alpha": 0.5}
recipe = getattr(sd_mecha, method)(*map(sd_mecha.model, paths), **options)
sd_mecha.merge(recipe, output="out.safetensors", merge_dtype=torch.float32, output_dtype=torch.float16)
"""
IN_SD_MECHA = ("weighted_sum", "add_difference", "slerp", "top_k_tensor_sum")


def peers(options, folder, method, inputs):
    """Those that are installed and have the method."""
    found = {}
    if method != "slerp" and succeeds(options.peer_python, "-c", "import sd_meh.merge"):
        found["sd-meh"] = shlex.join([options.peer_python, "-c", SD_MEH, method, *inputs])
    if method in IN_SD_MECHA and succeeds(options.peer_python, "-c", "import sd_mecha"):
        paths = [str(folder / path) for path in inputs]
        found["sd-mecha"] = shlex.join([options.peer_python, "-c", SD_MECHA, method, *paths])
    return found


def bench_methods(program, _, folder, options):
    c, a, b = demo(program, folder, "--only", "checkpoints")
    sdbench, rounds = shlex.quote(program), max(options.rounds // 5, 1)

    def inputs(method):
        return [a, b] if method in TWO_MODELS else [a, b, c]

    def merge(arguments):
        return f"{sdbench} merge {arguments} -o {OUT} --no-sync --device cpu"

    def ours(method):
        return {f"`{method}`": merge(f"{shlex.join(inputs(method))} -m {method} --beta 0.3")}

    for module in ("sd_meh.merge", "sd_mecha"):
        if not succeeds(options.peer_python, "-c", f"import {module}"):
            print(f"\n{module} cannot be imported; --peer-python names a Python that has it.")
    subprocess.run(["cat", a, b, c], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    contenders = {"`cat A > out`": f"cat {a} > {OUT}"}
    for method in ELEMENTWISE:
        contenders |= ours(method)
    contenders["`convert` to `.ckpt`"] = f"{sdbench} convert {a} -o out.ckpt --no-sync"
    contenders["`convert --dtype f8e4m3`"] = f"{sdbench} convert {a} -o {OUT} --no-sync --dtype f8e4m3"
    race("Element-wise", contenders, 2 * rounds + 1, folder)
    for method in ("weighted_sum", "add_difference", "slerp", *RANKING):
        others = peers(options, folder, method, inputs(method))
        race("Beside peers", ours(method) | others, rounds, folder, once=others)
    (folder / "other").mkdir()
    unrelated = "other/" + demo(program, folder / "other", "--only", "checkpoints", "--seed", "1", "--no-sync")[0]
    for path in (folder / "other").iterdir():
        if path.name != Path(unrelated).name:
            path.unlink()
    pairs = {"two tunes of one base": f"{a} {b}", "unrelated models": f"{a} {unrelated}"}
    race("Re-basin", {name: merge(f"{pair} --rebasin 1") for name, pair in pairs.items()}, max(rounds // 2, 1), folder)
