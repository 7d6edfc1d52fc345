"""The methods that are not linear, mixes, re-basin and convert, beside cat, sd-meh, sd-mecha and mergekit."""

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

# Its command takes only the architectures that it knows, so this calls its function for whole models in memory.
MERGEKIT = """
import sys, torch
from mergekit.merge_methods import merge_state_dicts
from safetensors.torch import load_file, save_file
method, *paths = sys.argv[1:]
options = {"model_stock": {}, "ties": {"weight": 1.0, "density": 0.2}}.get(method, {"weight": 1.0})
mixed = merge_state_dicts([load_file(path) for path in paths], method, parameters=options,
                          base=None if method == "linear" else 0, dtype=torch.float32, out_dtype=torch.float16)
save_file(mixed, "out.safetensors")
"""


def peers(options, folder, method, inputs):
    """Those that are installed and have the method."""
    found = {}
    if method != "slerp" and succeeds(options.peer_python, "-c", "import sd_meh.merge"):
        found["sd-meh"] = shlex.join([options.peer_python, "-c", SD_MEH, method, *inputs])
    if method in IN_SD_MECHA and succeeds(options.peer_python, "-c", "import sd_mecha"):
        paths = [str(folder / path) for path in inputs]
        found["sd-mecha"] = shlex.join([options.peer_python, "-c", SD_MECHA, method, *paths])
    return found


def bench_rounding(program, _, folder, options):
    """What it costs to keep a small change, and to check an archive's checksums."""
    _, a, b = demo(program, folder, "--only", "checkpoints")
    sdbench = shlex.quote(program)
    for source, name, dtype in ((a, "a8.safetensors", "f8e4m3"), (b, "b8.safetensors", "f8e4m3"), (a, "a.ckpt", "f16")):
        subprocess.run(
            [program, "convert", source, "-o", name, "--dtype", dtype, "--no-sync"],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
    contenders = {"`cat A > out`": f"cat {a} > {OUT}"}
    for dtype, pair in (("F16", f"{a} {b}"), ("FP8", "a8.safetensors b8.safetensors")):
        for rounding in ("nearest", "auto"):
            job = f"{sdbench} merge {pair} --alpha 0.001 --rounding {rounding} -o {OUT} --no-sync --device cpu"
            contenders[f"{dtype}, α = 0.001, `--rounding {rounding}`"] = job
    for label, path in ((".safetensors", a), (".ckpt", "a.ckpt")):
        contenders[f"`convert` from `{label}`"] = f"{sdbench} convert {path} -o {OUT} --no-sync"
    race("Rounding and checksums", contenders, max(options.rounds // 2, 1), folder)


def bench_mix(program, _, folder, options):
    c, a, b = demo(program, folder, "--only", "checkpoints")
    subprocess.run(["cat", a, b, c], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    mix = f"{shlex.quote(program)} mix -o {OUT} --no-sync --device cpu {a} {b}"
    jobs = {"linear": f"{mix} {c}"}
    jobs |= {method: f"{mix} -m {method} --base {c}" for method in ("task_arithmetic", "ties", "model_stock")}
    ours = {f"`mix -m {method}`": job for method, job in jobs.items()}
    race("Mixes of three files", {"`cat A > out`": f"cat {a} > {OUT}"} | ours, max(options.rounds // 2, 1), folder)
    if not succeeds(options.peer_python, "-c", "import mergekit"):
        print("\nmergekit cannot be imported; --peer-python names a Python that has it.")
        return
    for method, job in jobs.items():
        peer = {"mergekit": shlex.join([options.peer_python, "-c", MERGEKIT, method, c, a, b])}
        race("Beside mergekit", {f"`mix -m {method}`": job} | peer, 1, folder)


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
