"""What spelling costs: merging a model that is split as in diffusers with a fused one, and opening large headers."""

import math
import shlex

import numpy as np
from race import OUT, layouts, race
from safetensors.numpy import save_file
from scale import save_holes

# Half of its bytes are in layers that diffusers splits or swaps. At this depth a file has 2.2 GB.
FAMILY, DEPTH = "minimax_h3", 1


def bench_spellings(program, _, folder, options):
    for seed, name in enumerate("ab"):
        noise = np.random.default_rng(seed).normal(0, 0.05, 1_000_003).astype(np.float16)
        model = {
            name: np.resize(noise, math.prod(shape)).reshape(shape)
            for name, shape, aliases in layouts.layout(FAMILY, DEPTH)
            if aliases
        }
        save_file(model, folder / f"{name}-fused.safetensors")
        save_file(layouts.component(layouts.in_diffusers(FAMILY, model)), folder / f"{name}-split.safetensors")
    merge = f"{shlex.quote(program)} merge -o {OUT} --device cpu --no-sync"
    contenders = {
        f"A {a}, B {b}": f"{merge} a-{a}.safetensors b-{b}.safetensors"
        for a, b in [("fused", "fused"), ("fused", "split"), ("split", "fused"), ("split", "split")]
    }
    race("Spellings", contenders, max(options.rounds // 2, 1), folder)


def bench_opening(program, _, folder, options):
    contenders = {"`true` (the cost of measuring)": "exec true"}
    for family in ("sd1", "sdxl", "flux", "ltx2"):
        shapes = {name: shape for name, shape, _ in layouts.layout(family)}
        save_holes(folder / f"{family}.safetensors", shapes)
        contenders[f"`inspect`, {family}, {len(shapes):,} tensors"] = (
            f"exec {shlex.quote(program)} inspect {family}.safetensors"
        )
    race("Opening a model", contenders, 4 * options.rounds, folder)
