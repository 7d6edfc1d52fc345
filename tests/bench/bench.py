"""Times merges beside cat and, where installed, PyTorch. Run it with `make bench`.

Each round runs every contender once, in a seeded random order, on warm inputs and with no output present.
"""

import argparse
import json
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OUT = "out.safetensors"
TORCH = """
import sys
from safetensors.torch import load_file, save_file
a, b = load_file(sys.argv[1]), load_file(sys.argv[2])
save_file({k: v.lerp(b[k], 0.5) if v.is_floating_point() else v for k, v in a.items()}, sys.argv[3])
"""


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def measure(command, folder):
    """Seconds and peak MB of a shell command."""
    (folder / OUT).unlink(missing_ok=True)
    started = time.perf_counter()
    timed = ["/usr/bin/time", "-f", "%M", "sh", "-c", command]
    result = subprocess.run(timed, cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if result.returncode:
        sys.exit(f"{command}\n{result.stderr}")
    return seconds, int(result.stderr.split()[-1]) * 1024 / 1e6


def race(title, contenders, rounds, folder):
    """The first contender is the yardstick."""
    runs, order = {name: [] for name in contenders}, random.Random(0)
    measure(next(iter(contenders.values())), folder)
    for _ in range(rounds):
        for name in order.sample(list(contenders), len(contenders)):
            runs[name].append(measure(contenders[name], folder))
    print(f"\n| {title}, {rounds} rounds | Median | Fastest | Slowest | Ratio of medians | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|")
    yardstick = None
    for name, results in runs.items():
        times = [seconds for seconds, _ in results]
        median = statistics.median(times)
        yardstick = yardstick or median
        peak = max(megabytes for _, megabytes in results)
        spread = f"{median:.2f} s | {min(times):.2f} s | {max(times):.2f} s"
        print(f"| {name} | {spread} | {median / yardstick:.2f} | {peak:.0f} MB |", flush=True)


def bench_family(program, family, folder, options):
    def report(*args):
        return json.loads(
            subprocess.run([program, *args, "--json"], cwd=folder, stdout=subprocess.PIPE, check=True).stdout
        )

    c, a, b = (output["path"] for output in report("demo", ".", "--family", family, "--full-size")["outputs"])
    if family != "sd1":
        (folder / c).unlink()  # it would push the others out of the cache
    subprocess.run(["cat", a, b], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    merge, cat = f"{shlex.quote(program)} merge -o {OUT} --device cpu {a} {b}", f"cat {a} > {OUT}"
    quick, few = f"{merge} --no-sync", max(options.rounds // 5, 1)

    main = {"`cat A > out`": cat, "`sdbench merge --no-sync`": quick}
    if succeeds("cp", "--reflink=always", folder / a, folder / OUT):
        main = {"`dd bs=1M` (cat would only reflink here)": f"dd if={a} of={OUT} bs=1M"} | main
    if gpu := bool(report("doctor")["gpus"]):
        main["the same, `--device cuda`"] = f"{quick} --device cuda"
    race(family.upper(), main, options.rounds if family == "sd1" else few, folder)
    if gpu:
        digests = {
            subprocess.check_output(f"{quick} --force --device {device} >&2 && sha256sum {OUT}", shell=True, cwd=folder)
            for device in ("cpu", "cuda")
        }
        print(f"\nThe GPU wrote {'the same' if len(digests) == 1 else 'DIFFERENT'} bytes.")
    if family != "sd1":
        return

    race("Synced", {"`cat A > out; sync out`": f"{cat} && sync {OUT}", "`sdbench merge`": merge}, 2 * few + 1, folder)
    others = {
        "`sdbench merge --no-sync`": quick,
        "`--alpha GRAD_V`": f"{quick} --alpha GRAD_V",
        "`--clip`": f"{quick} --clip",
        "`-m add_difference`, three inputs": f"{quick} {c} -m add_difference",
        "`--device portable`": f"{quick} --device portable",
    }
    if succeeds(options.peer_python, "-c", "import torch, safetensors"):
        others["shortest PyTorch script"] = shlex.join([options.peer_python, "-c", TORCH, a, b, OUT])
    else:
        print("\nPyTorch is not installed; --peer-python names a Python that has it.")
    race("Variants", others, few, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure, with 28 GB free")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--family", action="append", choices=["sd1", "sdxl"])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torch and safetensors")
    options = parser.parse_args()
    program = str(Path(options.program).resolve())
    subprocess.run([program, "doctor"], check=True)
    for family in options.family or ["sd1", "sdxl"]:
        folder = Path(tempfile.mkdtemp(prefix="bench-", dir=options.dir)).resolve()
        try:
            bench_family(program, family, folder, options)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
