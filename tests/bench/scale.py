"""Very large files, very many files and tensors, and a cold cache."""

import contextlib
import json
import math
import os
import shlex
from pathlib import Path

from race import OUT, demo, layouts, measure, race
from workbench_scale import save_many_tensors

CAP = 512_000_000


def bench_cold(program, _, folder, options):
    _, a, b = demo(program, folder, "--only", "checkpoints")
    sdbench, direct = shlex.quote(program), "dd iflag=direct bs=8M status=none if="

    def evict():
        for name in (a, b):
            with (folder / name).open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    contenders = {
        "`cat A & cat B`, to nowhere": f"cat {a} & cat {b}; wait",
        "the same by `dd`, past the cache": f"{direct}{a} & {direct}{b}; wait",
        "`cat A > out & cat B`": f"cat {a} > {OUT} & cat {b}; wait",
        "`sdbench merge --no-sync`": f"{sdbench} merge {a} {b} -o {OUT} --no-sync",
        "`sdbench compare`": f'rm -rf "$XDG_CACHE_HOME"; {sdbench} compare {a} {b}',
    }
    race("Cold cache", contenders, 2 * max(options.rounds // 5, 1) + 1, folder, before=evict)


def save_holes(path, shapes, share=1):
    """The first tensors in BF16, as holes. Returns their bytes."""
    limit, header, end = share * sum(2 * math.prod(shape) for shape in shapes.values()), {}, 0
    for name, shape in shapes.items():
        if end < limit:
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + 2 * math.prod(shape)]}
            end += 2 * math.prod(shape)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end - 2)
    with path.open("ab") as file:
        file.write(b"\x80\x3f")  # a last 1, or it would be refused as an unfinished download
    return end


def save_hollow_flux(path, share):
    shapes = {name: shape for name, shape, _ in layouts.layout("flux") if name.startswith("model.")}
    return save_holes(path, shapes, share)


@contextlib.contextmanager
def memory_cap():
    """A shell's prefix that enters a control group, whose cap counts the page cache too. It takes root."""
    root, name = Path("/sys/fs/cgroup"), f"sdbench-{os.getpid()}"
    old = (root / "memory").is_dir()
    group = root / "memory" / name if old else root / name
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if old else "memory.max")).write_text(str(CAP))
        yield f"echo $$ > {group}/cgroup.procs && "
    finally:
        group.rmdir()


def bench_flux(program, _, folder, options):
    if os.geteuid() != 0:
        print("\nFlux's size is not measured: capping memory takes root.")
        return
    print(f"\n| Flux under a cap of {CAP // 10**6} MB, once | Time | Per GB | Peak memory |\n|---|--:|--:|--:|")
    merge = f"{shlex.quote(program)} merge a.safetensors b.safetensors -o {OUT}"
    copy = f"dd if=a.safetensors of={OUT} bs=1M conv=fsync status=none"
    with memory_cap() as capped:
        for name, command, share in [("`dd`", copy, 0.25), ("`merge`", merge, 0.25), ("`merge`", merge, 1)]:
            gigabytes = max(save_hollow_flux(folder / f"{slot}.safetensors", share) for slot in "ab") / 1e9
            seconds, peak = measure(capped + command, folder)
            print(f"| {name}, {gigabytes:.1f} GB | {seconds:.1f} s | {seconds / gigabytes:.2f} s | {peak:.0f} MB |")


def bench_headers(program, _, folder, options):
    sdbench, rounds, merges, listings = shlex.quote(program), max(options.rounds // 5, 1), {}, {}
    for count in (50_000, 100_000, 200_000):
        paths = [f"{count}{slot}.safetensors" for slot in "ab"]
        for seed, path in enumerate(paths):
            save_many_tensors(folder / path, count, seed)
        merges[f"`merge`, {count:,} tensors"] = f"{sdbench} merge {shlex.join(paths)} -o {OUT} --no-sync"
    race("Many tensors", merges, rounds, folder)
    for count in (2500, 5000, 10_000):
        (folder / str(count)).mkdir()
        for i in range(count):
            save_many_tensors(folder / str(count) / f"m{i}.safetensors", 24, 0)
        listings[f"`inspect`, {count:,} files"] = f"{sdbench} inspect {count}"
    race("Many files", listings, rounds, folder)
