"""The methods that are not linear, re-basin and convert, beside cat and sd-meh."""

import shlex
import subprocess

from race import OUT, has_gpu, race, succeeds

TWO_MODELS = ("tensor_sum", "slerp", "top_k_tensor_sum")
ELEMENTWISE = """tensor_sum euclidean_add_difference multiply_difference similarity_add_difference slerp
train_difference add_perpendicular dare""".split()
RANKING = ("ties_add_difference", "top_k_tensor_sum", "distribution_crossover")

SD_MEH = """
import sys
from sd_meh.merge import merge_models, save_model
method, device, *paths = sys.argv[1:]
bases = {"alpha": 0.5, "beta": 0.3}
models = dict(zip(("model_a", "model_b", "model_c"), paths))
merged = merge_models(models, {name: [value] * 25 for name, value in bases.items()}, bases, method, device=device)
save_model(merged, "out", "safetensors")
"""


def bench_methods(program, _, folder, options):
    def demo(where, seed):
        command = [program, "demo", where, "--full-size", "--only", "checkpoints", "--no-ui", "--seed", str(seed)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return sorted(str(path.relative_to(folder)) for path in (folder / where).glob("*.safetensors"))

    unrelated, *spare = demo("other", 1)
    for path in spare:
        (folder / path).unlink()
    c, a, b = demo(".", 0)
    sdbench, rounds, gpu = shlex.quote(program), max(options.rounds // 5, 1), has_gpu(program)
    has_peer = succeeds(options.peer_python, "-c", "import sd_meh.merge")
    if not has_peer:
        print("\nsd-meh is not installed; --peer-python names a Python that has it.")

    def inputs(method):
        return [a, b] if method in TWO_MODELS else [a, b, c]

    def ours(name, arguments):
        command = f"{sdbench} merge {arguments} -o {OUT} --no-sync --device "
        return {name: command + "cpu"} | ({f"{name}, `--device cuda`": command + "cuda"} if gpu else {})

    def with_method(method):
        return ours(f"`{method}`", f"{shlex.join(inputs(method))} -m {method} --beta 0.3")

    def peer(method):
        device = "cuda" if gpu else "cpu"
        command = shlex.join([options.peer_python, "-c", SD_MEH, method, device, *inputs(method)])
        return {f"sd-meh's `{method}` on {device}, one round": command} if has_peer else {}

    subprocess.run(["cat", a, b, c], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    contenders = {"`cat A > out`": f"cat {a} > {OUT}"}
    for method in ELEMENTWISE:
        contenders |= with_method(method)
    contenders["`convert` to `.ckpt`"] = f"{sdbench} convert {a} -o out.ckpt --no-sync"
    contenders["`convert --dtype f8e4m3`"] = f"{sdbench} convert {a} -o {OUT} --no-sync --dtype f8e4m3"
    race("Element-wise", contenders, 2 * rounds + 1, folder)
    for method in ("similarity_add_difference", *RANKING):
        race("Beside sd-meh", with_method(method) | peer(method), rounds, folder, once=peer(method))
    pairs = ours("two tunes of one base", f"{a} {b} --rebasin 1") | ours(
        "unrelated models", f"{a} {unrelated} --rebasin 1"
    )
    race("Re-basin", pairs, max(rounds // 2, 1), folder)
