"""Sparsifying SD1 and pruning a rank-128 LoRA, beside cat and PyTorch scripts that use kthvalue."""

from algebra import contenders, make_inputs
from race import OUT, race

TORCH_THIN = """
tensors = load_file(sys.argv[1])
for name, tensor in tensors.items():
    linear = tensor.ndim == 2 and name.endswith("weight") and "embedding" not in name
    if linear or ".lora_" in name:
        sizes = tensor.abs()
        tensors[name] = tensor * (sizes > sizes.flatten().kthvalue(tensor.numel() // 2).values)
save_file(tensors, "out.safetensors")
"""


def bench_thinning(program, _, folder, options):
    model, _, lora = make_inputs(program, folder)
    rounds = 2 * max(options.rounds // 5, 1) + 1

    def ours(arguments, path, script=None):
        return contenders(program, options, script, [path], f"`{arguments}`", f"{arguments} {path}")

    sparse = ours("sparsify --pattern 2:4", model) | ours("sparsify --sparsity 0.5", model, TORCH_THIN)
    race("Sparsify", {"`cat A > out`": f"cat {model} > {OUT}"} | sparse, rounds, folder, once=["PyTorch script"])
    pruned = ours("lora prune --ratio 0.5", lora, TORCH_THIN)
    for by in ("random", "rank", "module"):
        pruned |= ours(f"lora prune --ratio 0.5 --by {by}", lora)
    race("Prune", pruned, rounds, folder)
