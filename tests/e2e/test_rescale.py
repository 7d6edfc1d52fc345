"""lora rescale multiplies each module's change by exactly its factor, and says the truth about the result."""

import json
import os
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from conftest import faults, simulated_gpu
from loras import IN, MIDDLE, assert_scaled
from models import OUT, metadata, save

MODES = ["up_down", "alpha"]
UP, DOWN, ALPHA = (f"{MIDDLE}.{part}" for part in ("lora_up.weight", "lora_down.weight", "alpha"))


def refuses(sdbench, *args, **options):
    sdbench.fails("lora", "rescale", "-o", OUT, *args, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("alpha", [1.5, None, 0, -2])
@pytest.mark.parametrize("current, target", [(0.6, 1), (-3, 0.7), (2, -2)])
def test_every_type(sdbench, mode, alpha, current, target):
    tensors = loras.every_type(alpha=alpha)
    got = sdbench.rescale(save(IN, tensors), "--current", current, "--target", target, "--scale-target", mode)
    assert_scaled(got, tensors, current / target)
    assert all(tensor != 0 for name, tensor in got.items() if name.endswith(".alpha"))
    assert ("alpha 0" in sdbench.said) == (alpha == 0)


def test_which_tensors_change(sdbench):
    tensors = loras.module(MIDDLE)
    got = sdbench.rescale(save(IN, tensors), "--current", -4)
    models.assert_same(got, tensors | {UP: -2 * tensors[UP], DOWN: 2 * tensors[DOWN]})
    got = sdbench.rescale(IN, "--current", -4, "--scale-target", "alpha")
    models.assert_same(got, tensors | {ALPHA: np.float32(-6)})
    models.assert_same(sdbench.rescale(IN), tensors)


@pytest.mark.parametrize(
    "alpha, current, wanted",
    [
        (None, 0.5, np.float32(1.5)),
        (np.int64(3), 0.5, np.float32(1.5)),
        (np.int64(3), 1, np.int64(3)),
        (np.float16(3), 0.5, np.float16(1.5)),
    ],
)
def test_the_dtype_of_alpha(sdbench, alpha, current, wanted):
    tensors = loras.module(MIDDLE, alpha=None, dtype=np.float16)
    save(IN, tensors if alpha is None else tensors | {ALPHA: alpha})
    models.assert_same(sdbench.rescale(IN, "--current", current, "--scale-target", "alpha"), tensors | {ALPHA: wanted})


@pytest.mark.parametrize("dtype, name, tolerance", [("f16", "F16", 2e-3), ("bf16", "BF16", 2e-2), ("f32", "F32", 2e-6)])
def test_output_dtype(sdbench, dtype, name, tolerance):
    tensors = loras.module(MIDDLE, dtype=np.float16)
    got = sdbench.rescale(save(IN, tensors), "--current", 0.6, "--dtype", dtype)
    assert {models.Raw.of(tensor).dtype for tensor in got.values()} == {name}
    assert_scaled(got, tensors, 0.6, tolerance)


def test_ia3_and_peft_bias(sdbench):
    vector = np.arange(4, dtype=np.float32)
    ia3 = {f"{MIDDLE}.weight": vector, f"{MIDDLE}.on_input": np.array(True)}
    models.assert_same(sdbench.rescale(save(IN, ia3), "--current", -2), ia3 | {f"{MIDDLE}.weight": -2 * vector})
    biased = {"x.lora_A.weight": vector[None], "x.lora_B.weight": vector[:, None], "x.lora_B.bias": vector}
    for mode in MODES:
        got = sdbench.rescale(save(IN, biased), "--current", 4, "--scale-target", mode)
        assert (got["x.lora_B.weight"] @ got["x.lora_A.weight"] == 4 * np.outer(vector, vector)).all()
        assert (got["x.lora_B.bias"] == 4 * vector).all() and got.keys() == biased.keys()


SD1_17 = ["BASE", "IN01", "IN02", "IN04", "IN05", "IN07", "IN08", "M00", *(f"OUT{i:02}" for i in range(3, 12))]
SDXL_12 = ["BASE", "IN04", "IN05", "IN07", "IN08", "M00", *(f"OUT{i:02}" for i in range(6))]


@pytest.mark.parametrize(
    "family, named",
    [
        ("sd1", SD1_17),
        ("sdxl", SDXL_12),
        *((f, models.block_names(f)[skip:]) for f in ("sd1", "sdxl") for skip in (0, 1)),
        ("flux", models.block_names("flux")),
        ("sd3", models.block_names("sd3")),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_block_weights(sdbench, family, named):
    tensors, blocks = loras.by_block(family)
    weights = {block: round(1.5 - i / 20, 2) for i, block in enumerate(named)}
    got = sdbench.rescale(save(IN, tensors), "--current", 0.5, "--blocks", models.as_text(weights))
    assert_scaled(got, tensors, {name: 0.5 * weights.get(block, block == "BASE") for name, block in blocks.items()})
    assert ("do not name IN00" in sdbench.said) == (len(named) in (12, 17))


def test_a_named_preset_with_changes(sdbench):
    tensors, blocks = loras.by_block()
    weights = dict(zip(SD1_17, models.presets()["MIDD"][1], strict=True)) | {"IN00": -1}
    got = sdbench.rescale(save(IN, tensors), "--blocks", "midd,IN00=-1")
    assert_scaled(got, tensors, {name: weights.get(block, 0) for name, block in blocks.items()})
    assert "do not name IN03" in sdbench.said
    sdbench.rescale(save(IN, loras.module(MIDDLE)), "--blocks", "MIDD")
    assert sdbench.said == ""


@pytest.mark.parametrize("mode", MODES)
def test_numbered_modules_stay_loadable(sdbench, mode):
    ones = np.ones((2, 2), np.float32)
    tensors = {
        f"{owner}:{i}:{side}": ones
        for owner, count in (("unet", 144), ("text_encoder", 48))
        for i in range(count)
        for side in ("up", "down")
    }
    needed = {"unet": '["Attention"]', "unet:0:rank": "2", "<s1>": "<embed>"}
    save(IN, tensors | {"<s1>": ones[0]}, needed | {"note": "x"})
    got = sdbench.rescale(IN, "--blocks", "4,M00=0", "--scale-target", mode, "--replace-meta")
    assert got.keys() == {*tensors, "<s1>"} and needed.items() <= metadata(OUT).items() and "note" not in metadata(OUT)
    assert [(got[f"unet:{i}:up"] @ got[f"unet:{i}:down"])[0, 0] for i in (134, 135)] == [8, 0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rslora", [False, True])
def test_peft_alpha_goes_with_the_output(sdbench, mode, rslora):
    os.mkdir("peft")
    Path("peft/adapter_config.json").write_text(json.dumps({"r": 3, "lora_alpha": 12, "use_rslora": rslora}))
    up, down = (loras.module(MIDDLE)[name] for name in (UP, DOWN))
    name = "base_model.model.mid_block.attentions.0.proj_out"
    source = save("peft/adapter_model.safetensors", {f"{name}.lora_B.weight": up, f"{name}.lora_A.weight": down})
    got = sdbench.rescale(source, "--current", 0.25, "--scale-target", mode, "--drop-meta", "*")
    wanted = 0.25 * 12 / (3**0.5 if rslora else 3) * np.linalg.norm(up @ down)
    assert sdbench.json("inspect", OUT, "--stats")["norm"] == pytest.approx(wanted, rel=1e-6)
    assert len(got) == 2 and "lora_adapter_metadata" not in metadata(OUT) and not os.path.exists("adapter_config.json")
    sdbench.ok("lora", "rescale", OUT, "-o", "new/adapter_model.safetensors", "--parents")
    assert Path("new/adapter_config.json").read_text() == Path("peft/adapter_config.json").read_text()


@pytest.mark.parametrize("mode", MODES)
def test_diffusers_keeps_its_settings(sdbench, mode):
    ones, settings = np.ones((1, 1), np.float32), {"lora_adapter_metadata": '{"unet.lora_alpha": 8}'}
    save(IN, {"unet.conv_in.lora_A.weight": ones, "unet.conv_in.lora_B.weight": ones}, settings)
    up, down = sdbench.rescale(IN, "--current", 4, "--scale-target", mode, "--replace-meta").values()
    assert up * down == 4 and settings.items() <= metadata(OUT).items()


@pytest.mark.parametrize("alpha", [np.float16("inf"), np.float32(1e10)])
def test_a_whole_lokr_may_have_any_alpha(sdbench, alpha):
    tensors = loras.module(MIDDLE, "whole lokr", alpha=None, dtype=np.float16)
    assert_scaled(sdbench.rescale(save(IN, tensors | {ALPHA: alpha}), "--current", 2, "--dtype", "f16"), tensors, 2)


def test_a_flattened_kernel_has_the_convolutions_rank(sdbench):
    convolution = loras.module("lora_unet_mid_block_resnets_0_conv1", "loha of full rank")
    sdbench.rescale(save(IN, loras.module(MIDDLE, "loha") | convolution), "--current", 2)
    assert metadata(OUT)["ss_network_dim"] == "3"


def test_modules_outside_the_blocks(sdbench):
    tensors = loras.module(MIDDLE) | loras.module("lora_unet_novelty")
    assert_scaled(sdbench.rescale(save(IN, tensors), "--blocks", "0.5"), tensors, 0.5)
    assert_scaled(sdbench.rescale(IN, "--blocks", "0.5,BASE=0"), tensors, {MIDDLE: 0.5, "lora_unet_novelty": 1})


def test_sd3_has_all_its_blocks_whichever_the_lora_reaches(sdbench):
    save(IN, loras.module("lora_unet_joint_blocks_2_x_block_mlp_fc1"))
    assert list(sdbench.json("lora", "rescale", IN, "-o", OUT, "--dry-run")["blocks"]) == models.block_names("sd3")


def test_what_is_not_understood_is_copied_and_named(sdbench):
    extras = {
        "bundle_emb.cat.emb_params": np.ones(3, np.float32),
        "step": np.int64(7),
        f"{MIDDLE}.novelty": np.ones(2, np.float32),
        "lora_unet_gone.alpha": np.float32(1),
    }
    refuses(sdbench, save(IN, loras.module(MIDDLE) | extras), "--current", 2, saying="novelty.*--allow partial")
    got = sdbench.rescale(IN, "--current", 2, "--allow", "partial")
    models.assert_same({name: got[name] for name in extras}, extras)
    assert all(name in sdbench.said for name in list(extras)[1:])


def large_lora():
    rng = np.random.default_rng(0)
    return {
        UP: rng.normal(size=(70_001, 16)).astype(np.float16),
        DOWN: rng.normal(size=(16, 30_001)).astype(np.float32),
        ALPHA: np.int64(4),
    }


@pytest.mark.parametrize("where", ["cpu", "many threads", "simulated GPU", "GPU"])
def test_fresh_hashes_and_the_same_bytes_everywhere(sdbench, where):
    if where == "GPU":
        sdbench.need_gpu()
    stale = {"sshs_model_hash": "old", "sshs_legacy_hash": "old", "modelspec.hash_sha256": "0xold"}
    save(IN, large_lora() | loras.every_type(), stale | {"ss_output_name": "水\u202e彩"})
    sdbench.rescale(IN, "--current", -0.6, "--device", "portable", "--threads", 1)
    wanted, (data, legacy) = Path(OUT).read_bytes(), loras.hashes(OUT)
    assert [metadata(OUT)[key] for key in stale] == [data, legacy, "0x" + data]
    options = ["--threads", 9] if where == "many threads" else ["--device", "cuda" if "GPU" in where else "cpu"]
    sdbench.rescale(IN, "--current", -0.6, *options, env=simulated_gpu() if "simulated" in where else None)
    assert Path(OUT).read_bytes() == wanted


def test_hashes_wait_for_slow_writes(sdbench):
    sdbench.rescale(save(IN, large_lora()), "--current", 2, "--threads", 8, env=faults("slow"))
    assert metadata(OUT)["sshs_model_hash"] == loras.hashes(OUT)[0]


def test_metadata_is_kept_edited_or_replaced(sdbench):
    save(IN, loras.module(MIDDLE), {"ss_epoch": "3", "note": "x", "ss_network_dim": "3.0"})
    always = {"format", "sdbench_recipe", "sshs_model_hash", "sshs_legacy_hash"}
    true = {"ss_network_dim", "ss_network_alpha"}
    for options, keys in [
        ([], always | true | {"ss_epoch", "note"}),
        (["--drop-meta", "ss_*", "--set-meta", "ss_new=1"], always | {"note", "ss_new"}),
        (["--drop-meta", "*"], always),
        (["--replace-meta"], always | true),
    ]:
        sdbench.rescale(IN, "--current", 2, *options)
        assert metadata(OUT).keys() == keys and metadata(OUT)["sshs_legacy_hash"] == loras.hashes(OUT)[1]
    sdbench.rescale(IN, "--drop-meta", "sshs_*", "--current", "0,5")
    assert "sshs_model_hash" not in metadata(OUT) and metadata(OUT)["ss_network_dim"] == "3.0"
    assert (models.recipe(OUT)["operation"], models.recipe(OUT)["options"]["current"]) == ("lora rescale", 0.5)


def test_rank_and_alpha_metadata_are_true(sdbench):
    tensors = (
        loras.module(MIDDLE)
        | loras.module("lora_unet_conv_out", "locon", alpha=1)
        | loras.module("lora_unet_time_embed_0")
    )
    save(IN, tensors, {"ss_network_dim": "128", "ss_network_args": '{"conv_dim": "3", "conv_alpha": "1", "algo": "x"}'})
    sdbench.rescale(IN, "--current", 2, "--scale-target", "alpha")
    assert (metadata(OUT)["ss_network_dim"], metadata(OUT)["ss_network_alpha"]) == ("3", "3")
    assert json.loads(metadata(OUT)["ss_network_args"]) == {"conv_dim": "3", "conv_alpha": "2", "algo": "x"}
    sdbench.rescale(save(IN, tensors | {ALPHA: np.float32(7)}), "--current", 2, "--scale-target", "alpha")
    assert metadata(OUT)["ss_network_alpha"] == "Dynamic"


SOUND = loras.module(MIDDLE, dtype=np.float16)


@pytest.mark.parametrize(
    "tensors, options, saying",
    [
        ({UP: SOUND[UP]}, [], f"{MIDDLE}: its down is missing"),
        ({DOWN: SOUND[DOWN]}, [], "its up is missing"),
        (SOUND | {DOWN: SOUND[DOWN][:2]}, [], "ranks disagree: up is 12x3 and down is 2x20"),
        (SOUND | {DOWN: SOUND[DOWN][:, :0]}, [], "no matrix"),
        (SOUND | {f"{MIDDLE}.lora_mid.weight": np.ones((3, 2, 3, 3), np.float16)}, [], "ranks disagree"),
        (SOUND | {f"{MIDDLE}.lora_B.weight": SOUND[UP]}, [], "the same tensor"),
        (SOUND | {f"{MIDDLE}.lokr_w1": SOUND[UP]}, [], "does not belong"),
        (SOUND | {ALPHA: np.float32("nan")}, [], "its alpha is nan"),
        (SOUND | {ALPHA: np.ones(2, np.float32)}, [], "one number"),
        ({f"{MIDDLE}.hada_w1_a": SOUND[UP], f"{MIDDLE}.hada_w1_b": SOUND[DOWN]}, [], "hada_w2_a is missing"),
        (SOUND | {f"{MIDDLE}.dora_scale": SOUND[UP]}, [], "DoRA.*--base"),
        ({f"{MIDDLE}.oft_blocks": SOUND[UP]}, [], f"{MIDDLE}.*OFT"),
        (SOUND | {UP: models.Raw("F8_E8M0", (12, 3), bytes(36))}, [], "F8_E8M0.*--scale-target alpha"),
        (SOUND, ["--current", 1e10], "overflows F16.*bf16 or f32"),
        (SOUND, ["--current", 1e10, "--parents", "-o", "new/folder/x.safetensors"], "overflows F16"),
        (SOUND, ["--current", 1e300, "--target", 1e-300], "outside the limits"),
        (SOUND, ["--current", 1e-16], "too small for F16.*--allow underflow"),
        (SOUND, ["--current", 0], "nothing of the LoRA would be left"),
        (SOUND, ["--blocks", "INS"], "nothing of the LoRA would be left"),
        (SOUND, ["--blocks", ",".join("1" * 12), "--family", "sd1"], "12 values given.*26.*17"),
        (models.model("sd1", 0), [], "a checkpoint, not a LoRA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(sdbench, tensors, options, saying):
    refuses(sdbench, save(IN, tensors), "--current", 2, *options, saying=saying)


@pytest.mark.parametrize(
    "option, value", [("--target", 0), ("--target", "-0.0"), ("--current", "nan"), ("--current", "60%")]
)
def test_bad_weights(sdbench, option, value):
    refuses(sdbench, save(IN, SOUND), option, value, saying=option, status=2)


@pytest.mark.parametrize("current, dtype", [(1e5, "f16"), (1e-9, "f16"), (0.7, "bf16")])
def test_an_alpha_that_its_dtype_cannot_hold_is_f32(sdbench, current, dtype):
    got = sdbench.rescale(save(IN, SOUND), "--current", current, "--scale-target", "alpha", "--dtype", dtype)
    assert got[ALPHA] == np.float32(1.5 * current) and sdbench.said == ""


def test_a_folder_named_lora_is_still_a_folder(sdbench):
    sdbench.fails("lora", saying="takes one of: rescale", status=2)
    os.mkdir("lora")
    sdbench.fails("lora", saying="needs a terminal", status=2)


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_demo_loras_fit_the_demo_checkpoints(sdbench, family):
    paths = [output["path"] for output in sdbench.json("demo", ".", "--family", family)["outputs"]]
    base, types = models.load(paths[0]), set()
    for path in paths[3:]:
        report, modules = sdbench.json("inspect", path, "--hash"), loras.split(models.load(path))
        assert (report["family"], report["warnings"]) == (family, []) and report["trigger_words"]
        types |= report["types"].keys()
        for module in report["modules"][::7]:
            weight = loras.as_rows(base[module["target"]])[slice(*module.get("target_rows", [None]))]
            assert loras.delta(modules[module["name"]]).shape == weight.shape
    assert types == {"lora", "locon", "loha", "lokr", "dora"}
