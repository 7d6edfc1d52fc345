"""Narrow models of every family, in native or diffusers' names, from the tables in data/layouts.

Nothing here reads data/families, so that the two check each other.
"""

import functools
import json
import re
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

FOLDER = Path(__file__).resolve().parents[2] / "data" / "layouts"
DENOISER = "model.diffusion_model."
FAMILIES = sorted(path.stem for path in (FOLDER.parent / "families").glob("*.json"))
NEWER_FAMILIES = [family for family in FAMILIES if family not in ("sd1", "sd2", "sdxl", "sd3", "flux")]

# The layers whose two halves of rows diffusers has in the other order.
SWAPPED = {
    "flux": r"final_layer\.adaLN",
    "flux2": r"final_layer\.adaLN",
    "flux3": r"final_layer\.image\.adaLN",
    "minimax_h3": r"mlp\.fc1\.",
    "sd3": r"final_layer\.adaLN|\.23\.context_block\.adaLN",
}


@functools.cache
def layout(table, depth=None):
    """Each tensor's name, shape and diffusers names. Several of those are consecutive ranges of its rows.

    A row with {0-27} in its name stands for 28 tensors, whose number is # in diffusers' names. `depth` keeps only
    the numbers below it.
    """
    rows = []
    for name, shape, *aliases in map(str.split, (FOLDER / f"{table}.tsv").read_text().splitlines()[1:]):
        sizes = [int(size) for size in shape.split("x") if size != "scalar"]
        run = re.search(r"\{(\d+)-(\d+)\}", name)
        if not run:
            rows.append((name, sizes, aliases))
            continue
        for number in map(str, range(int(run[1]), int(run[2]) + 1)[:depth]):
            rows.append((name.replace(run[0], number), sizes, [alias.replace("#", number) for alias in aliases]))
    return sorted(rows)


def narrow_shape(shape, shrink=128):
    """Keeps the ratios between long axes, by which fused layers are split. With None, no axis is longer than 2."""
    if shrink is None:
        return [min(size, 2) for size in shape]
    return [size // shrink if size % shrink == 0 else size for size in shape]


@functools.cache
def _narrow(table, seed, depth, shrink):
    rng, tensors = np.random.default_rng(seed), {}
    for name, shape, _ in layout(table, depth):
        tensor = np.asarray(rng.standard_normal(narrow_shape(shape, shrink), np.float32))
        if name.endswith("position_ids"):
            tensor = np.arange(77)[None]
        elif name.endswith("inv_freq"):
            tensor = np.ones_like(tensor)  # the same in all fine-tunes
        tensor.flags.writeable = False  # since every test gets the same ones
        tensors[name] = tensor
    return tensors


def narrow(table, seed, depth=None, shrink=128):
    """Random F32 tensors under the native names. The UNets need shrink=32."""
    return dict(_narrow(table, seed, depth, shrink))


def bare(model):
    """The denoiser alone, without its prefix."""
    return {name.removeprefix(DENOISER): tensor for name, tensor in model.items() if name.startswith(DENOISER)}


def in_diffusers(table, model):
    """The same weights under diffusers' names, each starting with its component. Also right for a LoRA's up factors."""
    result = {}
    for name, _, aliases in layout(table):
        if name not in model or not aliases:
            continue
        tensor = model[name]
        if table in SWAPPED and re.search(SWAPPED[table], name):
            tensor = np.roll(tensor, len(tensor) // 2, axis=0)
        elif name.endswith(".mod.lin"):
            tensor = tensor.reshape(6, -1)
        elif name.endswith("model.text_projection"):
            tensor = tensor.T
        elif re.search(r"\.mid\.attn_1\.(q|k|v|proj_out)\.weight", name):
            tensor = tensor.reshape(tensor.shape[:2])
        cuts = [len(tensor) // 7 * n for n in (1, 2, 3)] if len(aliases) == 4 else len(aliases)
        result |= zip(aliases, np.split(tensor, cuts) if len(aliases) > 1 else [tensor], strict=True)
    return result


def component(tensors, folder="transformer"):
    """One component of what in_diffusers() gives, named as in its own file."""
    return {name.split(".", 1)[1]: tensor for name, tensor in tensors.items() if name.startswith(folder + ".")}


def save_pipeline(path, tensors):
    """A diffusers folder of what in_diffusers() gives. Its configs say nothing of the family."""
    folders = sorted({name.split(".")[0] for name in tensors})
    for folder in folders:
        Path(path, folder).mkdir(parents=True)
        Path(path, folder, "config.json").write_text('{"_class_name": "Model"}')
        stem = "model" if folder.startswith("text_encoder") else "diffusion_pytorch_model"
        weights = {name: np.asarray(tensor, order="C") for name, tensor in component(tensors, folder).items()}
        save_file(weights, Path(path, folder, f"{stem}.safetensors"))
    index = {"_class_name": "Pipeline"} | {folder: ["diffusers", "Model"] for folder in folders}
    Path(path, "model_index.json").write_text(json.dumps(index))
    return path


def load_pipeline(path):
    """The reverse, for a folder without shards."""
    files = Path(path).glob("*/*.safetensors")
    return {f"{file.parent.name}.{name}": tensor for file in files for name, tensor in load_file(file).items()}
