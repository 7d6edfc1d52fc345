"""A whole UNet computes the same after re-basin."""

import diffusers
import pytest
import safetensors.torch as files
import torch
from layouts import layout

# Each family's layers at a fraction of their width, with heads as wide or as many as it has them.
UNETS = {
    "sd1": {"block_out_channels": (64, 128, 256, 256), "attention_head_dim": 8},
    "sd2": {
        "block_out_channels": (64, 128, 256, 256),
        "attention_head_dim": (1, 2, 4, 4),
        "use_linear_projection": True,
    },
    "sdxl": {
        "block_out_channels": (64, 128, 256),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "attention_head_dim": (1, 2, 4),
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 8,
        "projection_class_embeddings_input_dim": 80,
    },
}


def make_unet(family, seed):
    torch.manual_seed(seed)
    unet = diffusers.UNet2DConditionModel(cross_attention_dim=48, **UNETS[family]).eval().requires_grad_(False)
    for parameter in unet.parameters():
        parameter += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)  # norms start as all ones
    return unet


def native_names(family):
    return {
        rest[0].removeprefix("unet."): name for name, _, rest in layout(family) if name.startswith("model.diffusion")
    }


def predict(unet):
    torch.manual_seed(0)
    latents, text, pooled, sizes = (
        torch.randn(shape).double() for shape in [(1, 4, 16, 16), (1, 7, 48), (1, 32), (1, 6)]
    )
    return unet.double()(latents, 400, text, added_cond_kwargs={"text_embeds": pooled, "time_ids": sizes}).sample


@pytest.mark.parametrize("family", UNETS)
def test_rebasin_keeps_a_unets_output(sdbench, family):
    names, (a, b) = native_names(family), (make_unet(family, seed) for seed in (1, 2))
    for path, unet in (("a.safetensors", a), ("b.safetensors", b)):
        files.save_file({names[key]: tensor for key, tensor in unet.state_dict().items()}, path)
    result = sdbench("merge", "a.safetensors", "b.safetensors", "--alpha", 1, "--rebasin", 1, "-o", "out.safetensors")
    assert "skipped" not in result.stderr
    moved, before = files.load_file("out.safetensors"), b.state_dict()
    changed = sum(tensor.numel() for key, tensor in before.items() if not torch.equal(tensor, moved[names[key]]))
    a.load_state_dict({key: moved[name] for key, name in names.items()})
    error = (predict(a) - predict(b)).abs().max() / predict(b).abs().max()
    share = changed / sum(tensor.numel() for tensor in before.values())
    print(f"{family}: {share:.0%} of the weights reordered, relative error {error:.1e}")
    assert share > 0.8 and error < 1e-12
