"""diffusers loads the folders that sdbench writes, and finds in them the weights that PyTorch computes."""

import json
from pathlib import Path

import diffusers
import pytest
import safetensors.torch as files
import torch
import transformers

NETWORKS = ("unet", "vae", "text_encoder")


def make_pipeline(seed, in_channels=4, **sampling):
    """SD1's layers at a fraction of their width."""
    torch.manual_seed(seed)
    narrow = {"block_out_channels": (8, 16, 32, 32), "norm_num_groups": 4, "layers_per_block": 2}
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    text = {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 3}
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    return diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(
            in_channels=in_channels, cross_attention_dim=16, attention_head_dim=2, **narrow
        ),
        vae=diffusers.AutoencoderKL(**narrow, **blocks),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**text, bos_token_id=0, eos_token_id=1)),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        scheduler=diffusers.DPMSolverMultistepScheduler(steps_offset=1, **sampling),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def weights(pipeline):
    return {
        f"{part}.{name}": tensor for part in NETWORKS for name, tensor in getattr(pipeline, part).state_dict().items()
    }


def assert_blend(got, a, b, alpha, tolerance=1e-6):
    assert got.keys() == a.keys()
    for name, tensor in got.items():
        wanted = torch.lerp(a[name].double(), b[name].double(), alpha)
        torch.testing.assert_close(tensor.double(), wanted, atol=tolerance, rtol=tolerance, msg=name)


@pytest.mark.parametrize("saving", [{}, {"variant": "ema", "max_shard_size": "1MB"}])
def test_a_merged_pipeline_loads_and_draws(sdbench, saving):
    a, b = make_pipeline(1), make_pipeline(2)
    a.save_pretrained("a", **saving), b.save_pretrained("b", safe_serialization=False)
    sdbench("merge", "a", "b", "--alpha", 0.3, "-o", "mix/")
    assert {path.relative_to("mix") for path in Path("mix").rglob("*")} == {
        path.relative_to("a") for path in Path("a").rglob("*")
    }
    mix = diffusers.DiffusionPipeline.from_pretrained("mix", variant=saving.get("variant"))
    assert_blend(weights(mix), weights(a), weights(b), 0.3)
    picture = mix("a", height=64, width=64, num_inference_steps=1, output_type="pt").images
    assert picture.shape == (1, 3, 64, 64) and picture.isfinite().all()


def test_by_way_of_a_single_file(sdbench):
    a, b = make_pipeline(1), make_pipeline(2, prediction_type="v_prediction", rescale_betas_zero_snr=True)
    a.save_pretrained("a"), b.save_pretrained("b")
    sdbench("convert", "b", "-o", "b.safetensors")
    assert {"v_pred", "ztsnr", "model.diffusion_model.out.2.weight"} <= files.load_file("b.safetensors").keys()
    single = diffusers.StableDiffusionPipeline.from_single_file(
        "b.safetensors", config="b", local_files_only=True, safety_checker=None
    )
    assert_blend(weights(single), weights(b), weights(b), 0)
    sdbench("merge", "a", "b.safetensors", "--alpha", 0.8, "--dtype", "f16", "-o", "mix/")
    mix = diffusers.DiffusionPipeline.from_pretrained("mix")
    assert_blend(weights(mix), weights(a), weights(b), 0.8, 1e-3)
    assert mix.scheduler.config.prediction_type == "v_prediction" and mix.scheduler.config.rescale_betas_zero_snr
    assert transformers.CLIPTextModel.from_pretrained("mix/text_encoder").dtype == torch.float16


def test_a_component_with_a_wider_first_layer(sdbench):
    a, b = make_pipeline(1).unet, make_pipeline(2, in_channels=9).unet
    a.save_pretrained("a"), b.save_pretrained("b")
    sdbench("merge", "a", "b", "--alpha", 0.5, "-o", "mix/")
    assert json.loads(Path("mix/config.json").read_text())["in_channels"] == 9
    first = diffusers.UNet2DConditionModel.from_pretrained("mix").conv_in.weight
    torch.testing.assert_close(first[:, :4], (a.conv_in.weight + b.conv_in.weight[:, :4]) / 2)
    torch.testing.assert_close(first[:, 4:], b.conv_in.weight[:, 4:])
