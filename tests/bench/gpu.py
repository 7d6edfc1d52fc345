"""Each kind of job on the GPU, beside the same machine's CPU."""

import json
import shlex
import subprocess

from race import OUT, demo, measure, race


def bench_gpu(program, _, folder, options):
    if problem := json.loads(subprocess.check_output([program, "doctor", "--json"])).get("gpu_problem"):
        print(f"\nNo GPU is measured: {problem}")
        return
    c, a, b = demo(program, folder)
    lora = next(folder.glob("*-lora.safetensors")).name
    exact = {
        "`merge`": f"merge {a} {b}",
        "`multiply_difference`": f"merge {a} {b} {c} -m multiply_difference --beta 0.3",
        "`ties_add_difference`": f"merge {a} {b} {c} -m ties_add_difference --beta 0.3",
        "`top_k_tensor_sum`": f"merge {a} {b} -m top_k_tensor_sum --beta 0.3",
        "`sparsify --sparsity 0.5`": f"sparsify {a} --sparsity 0.5",
    }
    rounded = {
        "`distribution_crossover`": f"merge {a} {b} {c} -m distribution_crossover --beta 0.3",
        "`--rebasin 1`": f"merge {a} {b} --rebasin 1",
        "`lora apply`": f"lora apply {c} {lora}",
        "`lora resize --rank 32`": f"lora resize {lora} --rank 32",
        "`lora extract --rank 64`": f"lora extract {a} {c} --rank 64",
    }

    def on(device, arguments):
        return f"{shlex.quote(program)} {arguments} -o {OUT} --no-sync --device {device}"

    contenders = {"`cat A > out`": f"cat {a} > {OUT}"}
    for name, arguments in (exact | rounded).items():
        contenders |= {f"{name}, {device}": on(device, arguments) for device in ("cuda", "cpu")}
    slow = ("`distribution_crossover`, cpu", "`--rebasin 1`, cpu", "`top_k_tensor_sum`, cpu")
    race("GPU", contenders, max(options.rounds // 5, 1), folder, once=slow)
    for name, arguments in exact.items():
        measure(on("cpu", arguments), folder)
        (folder / OUT).rename(folder / "from-cpu")
        measure(on("cuda", arguments), folder)
        same = subprocess.run(["cmp", "-s", OUT, "from-cpu"], cwd=folder).returncode == 0
        (folder / "from-cpu").unlink()
        print(f"{name}: the GPU wrote {'the same' if same else 'DIFFERENT'} bytes.")
