"""Applying, resizing and extracting a rank-128 SD1 LoRA, beside PyTorch scripts for the same jobs."""

import shlex
import subprocess

from race import E2E, OUT, demo, race, succeeds

PRELUDE = f"""
import sys, torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
torch.set_grad_enabled(False)
sys.path.append({str(E2E)!r})
from layouts import layout
targets = {{}}
for name, shape, alias in ((name, shape, aliases[0]) for name, shape, aliases in layout("sd1") if aliases):
    if len(shape) > 1 and (".attentions." in alias and alias.startswith("unet") or ".encoder.layers." in alias):
        owner, path = alias.removesuffix(".weight").split(".", 1)
        targets[("lora_unet_" if owner == "unet" else "lora_te_") + path.replace(".", "_")] = name
def factors(lora, module):
    up, down = (lora[f"{{module}}.lora_{{side}}.weight"].float().flatten(1) for side in ("up", "down"))
    return up, down, lora[module + ".alpha"].item() / len(down)
def store(out, module, up, values, down):
    root = values.sqrt()
    out[module + ".lora_up.weight"] = (up * root).half().contiguous()
    out[module + ".lora_down.weight"] = (root[:, None] * down).half().contiguous()
    out[module + ".alpha"] = torch.tensor(float(len(values))).half()
"""

TORCH_APPLY = """
model, lora = load_file(sys.argv[1]), load_file(sys.argv[2])
for module, name in targets.items():
    up, down, scale = factors(lora, module)
    model[name] = torch.addmm(model[name].float().flatten(1), up, down, alpha=scale).half().view_as(model[name])
save_file(model, "out.safetensors")
"""

TORCH_RESIZE = """
lora, out = load_file(sys.argv[1]), {}
for module in targets:
    up, down, scale = factors(lora, module)
    (left, left_r), (right, right_r) = torch.linalg.qr(up), torch.linalg.qr(down.T)
    u, values, vt = torch.linalg.svd(scale * left_r @ right_r.T)
    store(out, module, left @ u[:, :32], values[:32], vt[:32] @ right.T)
save_file(out, "out.safetensors")
"""

# Two iterations are svd_lowrank's default.
TORCH_EXTRACT = """
tuned, base, out = safe_open(sys.argv[1], "pt"), safe_open(sys.argv[2], "pt"), {}
for module, name in targets.items():
    u, values, v = torch.svd_lowrank(tuned.get_tensor(name).float().sub_(base.get_tensor(name)).flatten(1), q=80)
    store(out, module, u[:, :64], values[:64], v[:, :64].T)
save_file(out, "out.safetensors")
"""


def make_inputs(program, folder):
    """A base, a fine-tune and the rank-128 LoRA."""
    demo(program, folder)
    names = [next(folder.glob(f"*-{end}.safetensors")).name for end in ("base", "painterly", "lora")]
    subprocess.run(["cat", *names], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return names


def contenders(program, options, script, inputs, name, arguments):
    result = {name: f"{shlex.quote(program)} {arguments} -o {OUT} --no-sync --device cpu"}
    if script and succeeds(options.peer_python, "-c", "import torch, safetensors"):
        result["PyTorch script"] = shlex.join([options.peer_python, "-c", PRELUDE + script, *inputs])
    return result


def bench_algebra(program, _, folder, options):
    base, tuned, lora = make_inputs(program, folder)
    rounds = max(options.rounds // 5, 1)
    apply = contenders(program, options, TORCH_APPLY, [base, lora], "`lora apply`", f"lora apply {base} {lora}")
    race("Apply", apply | {"`cat MODEL > out`": f"cat {base} > {OUT}"}, 2 * rounds + 1, folder)
    resize = f"lora resize {lora} --rank 32"
    race(
        "Resize", contenders(program, options, TORCH_RESIZE, [lora], "`lora resize --rank 32`", resize), rounds, folder
    )
    extract = "`lora extract --rank 64`", f"lora extract {tuned} {base} --rank 64"
    race("Extract", contenders(program, options, TORCH_EXTRACT, [tuned, base], *extract), rounds, folder)


def bench_chain_job(program, _, folder, options):
    """Merge, add a difference and bake the LoRA: as one job, and through files."""
    base, a, lora = make_inputs(program, folder)
    b, tune, sdbench = next(folder.glob("*-photo.safetensors")).name, "tune.safetensors", shlex.quote(program)
    subprocess.run(f"cp {b} {tune} && sync && cat {b} {tune} > /dev/null", shell=True, cwd=folder, check=True)

    def steps(first, second, last):
        return [
            f"{sdbench} merge {a} {b} -o {first}",
            f"{sdbench} merge {first} {tune} {base} -m add_difference -o {second}",
            f"{sdbench} lora apply {second} {lora} -o {last}",
        ]

    subprocess.run(
        " && ".join(steps("1.json", "2.json", "3.json")), shell=True, cwd=folder, check=True, capture_output=True
    )
    flags = " --no-sync --device cpu"
    contenders = {
        "`cat A > out`": f"cat {a} > {OUT}",
        "The three steps as one job": f"{sdbench} run 3.json -o {OUT}{flags}",
        "The same through files": " && ".join(
            step + flags for step in steps("out.1.safetensors", "out.2.safetensors", OUT)
        ),
    }
    race("Merge, difference and LoRA", contenders, max(options.rounds // 2, 1), folder)
