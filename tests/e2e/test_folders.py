"""Diffusers folders as inputs and outputs. Their tensors are of no family, unless a test is about one."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import layouts
import models
import numpy as np
import pytest
from conftest import finish, start_writing, wait_for
from models import OUT, B, assert_rounded, assert_same, load, save

STEM = "diffusion_pytorch_model"
PLAIN = f"{STEM}.safetensors"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
SCHEDULER = "scheduler/scheduler_config.json"
# Python writes -Infinity, which is no JSON.
SAMPLING = '{\n  "lambda_min_clipped": -Infinity,\n  "eta": 1.0,\n  "prediction_type": "epsilon"\n}\n'
SHARDS = {
    "plain": (f"{STEM}-0000{{}}-of-00002.safetensors", f"{PLAIN}.index.json"),
    "variant": (f"{STEM}.fp16-0000{{}}-of-00002.safetensors", f"{PLAIN}.index.fp16.json"),
    "older variant": (f"{STEM}-0000{{}}-of-00002.fp16.safetensors", f"{PLAIN}.fp16.index.json"),
}


def weights(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return {f"layers.{i}.weight": rng.normal(size=(4, 3 + i)).astype(dtype) for i in range(4)}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def pipeline(path, seed):
    write(f"{path}/unet/config.json", '{"_class_name": "UNet"}')
    write(f"{path}/text_encoder/config.json", '{"torch_dtype": "float32", "vision": {"dtype": "float32"}}')
    write(f"{path}/tokenizer/vocab.json", json.dumps({str(i): i for i in range(30_000)}))
    write(f"{path}/tokenizer/templates/chat.jinja", "{{ text }}")
    write(f"{path}/{SCHEDULER}", SAMPLING)
    index = {name: ["diffusers", name] for name in ("scheduler", "text_encoder", "tokenizer", "unet")}
    write(f"{path}/model_index.json", json.dumps({"_class_name": "Pipeline", "vae": [None, None], "n": 1} | index))
    save(f"{path}/unet/{PLAIN}", weights(seed)), save(f"{path}/text_encoder/model.safetensors", weights(seed + 50))
    return path


def shard(folder, tensors, form="plain"):
    pattern, index = SHARDS[form]
    places = {name: pattern.format(1 + i % 2) for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save(f"{folder}/{file}", {name: tensors[name] for name in tensors if places[name] == file})
    write(f"{folder}/{index}", json.dumps({"weight_map": places}))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def tensors_in(folder):
    return {name: tensor for path in Path(folder).glob("*.safetensors") for name, tensor in load(path).items()}


def blend(first, second, alpha):
    return {name: (1 - alpha) * models.wide(first[name]) + alpha * models.wide(second[name]) for name in first}


@pytest.fixture
def pair():
    pipeline("a", 1), pipeline("b", 2)


def unet_of(sdbench, path, *more):
    shutil.rmtree("read", ignore_errors=True)
    sdbench.ok("convert", path, "-o", "read/", "--no-sync", *more)
    return tensors_in("read/unet")


def test_a_folder_like_the_first_input(sdbench, pair):
    write("a/LICENSE.md", "terms")
    before = contents("a")
    for stray in (
        "README.md",
        "sample.png",
        "whole.ckpt",
        "unet/model.onnx",
        f"unet/{STEM}.bin",
        ".git/HEAD",
        "x/y.txt",
    ):
        write(f"a/{stray}", "of other weights")
    (output,) = sdbench.json("merge", "a", "b/", "--alpha", 0.3, "-o", "deep/mix/", "--parents")["outputs"]
    after = contents("deep/mix")
    assert after.keys() == before.keys() and os.listdir("deep") == ["mix"]
    assert all(after[name] == before[name] for name in before if not name.endswith(".safetensors"))
    assert (output["size"], output["tensor_count"]) == (sum(map(len, after.values())), 8)
    assert_rounded(tensors_in("deep/mix/unet"), blend(weights(1), weights(2), 0.3))
    assert_rounded(tensors_in("deep/mix/text_encoder"), blend(weights(51), weights(52), 0.3))
    assert models.metadata("deep/mix/text_encoder/model.safetensors")["format"] == "pt"


def test_one_component(sdbench, pair):
    sdbench.ok("merge", "a/unet", f"b/unet/{PLAIN}", "--alpha", 0.3, "-o", "mix/")
    assert contents("mix").keys() == {"config.json", PLAIN}
    assert_rounded(tensors_in("mix"), blend(weights(1), weights(2), 0.3))
    assert_rounded(sdbench.merge("a/unet", "b/unet", "--alpha", 0.3), blend(weights(1), weights(2), 0.3))


@pytest.mark.parametrize("form", SHARDS)
def test_shards_stay_shards(sdbench, pair, form):
    os.remove(f"a/unet/{PLAIN}")
    shard("a/unet", weights(1), form)
    sdbench.ok("merge", "a", "b", "--alpha", 0.3, "-o", "mix/")
    pattern, index = SHARDS[form.removeprefix("older ")]
    assert set(os.listdir("mix/unet")) == {"config.json", index, pattern.format(1), pattern.format(2)}
    stated = json.loads(Path("mix/unet", index).read_text())
    got = {name: load(f"mix/unet/{file}")[name] for name, file in stated["weight_map"].items()}
    assert_rounded(got, blend(weights(1), weights(2), 0.3))
    assert stated["metadata"]["total_size"] == sum(tensor.nbytes for tensor in got.values())


def test_variants(sdbench, pair):
    half = f"{STEM}.fp16.safetensors"
    save(f"a/unet/{half}", weights(3, np.float16)), save(f"a/unet/{STEM}.non_ema.safetensors", weights(4))
    assert_same(unet_of(sdbench, "a"), weights(1))
    assert_same(unet_of(sdbench, "a@fp16"), weights(3, np.float16))
    assert set(os.listdir("read/unet")) == {"config.json", half}
    unet_of(sdbench, "a/@fp16", "--dtype", "f32")
    assert set(os.listdir("read/unet")) == {"config.json", PLAIN}
    assert sdbench.ok("--complete", "sdbench merge a@f", "a@f").split() == ["words", r"a\@fp16"]
    sdbench.fails("convert", "a@bf16", "-o", OUT, saying="none of its components has the variant bf16")
    write(f"a/unet/{PLAIN}", POINTER)
    sdbench.fails("convert", "a", "-o", OUT, saying="unet has the variants fp16 and non_ema.*a@fp16")
    os.remove(f"a/unet/{half}")
    assert_same(unet_of(sdbench, "a"), weights(4))


def test_pytorch_files_become_safetensors(sdbench, pair):
    for folder, name, old in [
        ("unet", f"{STEM}.bin", PLAIN),
        ("text_encoder", "pytorch_model.bin", "model.safetensors"),
    ]:
        sdbench.ok("convert", f"a/{folder}/{old}", "-o", "old.pt")
        os.rename("old.pt", f"a/{folder}/{name}"), os.remove(f"a/{folder}/{old}")
    assert_same(unet_of(sdbench, "a"), weights(1))
    assert contents("read").keys() == contents("b").keys()


def test_a_snapshot_in_the_hubs_cache(sdbench, pair):
    repository = Path("models--me--mine")
    write(repository / "refs/main", "0123abc"), (repository / "blobs").mkdir()
    for name, data in contents("a").items():
        blob, link = repository / "blobs" / hashlib.sha1(data).hexdigest(), repository / "snapshots/0123abc" / name
        blob.write_bytes(data), link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    for path in (repository, repository / "snapshots/0123abc", repository / "snapshots/0123abc/model_index.json"):
        assert_same(unet_of(sdbench, path), weights(1))
        assert contents("read").keys() == contents("a").keys()
        assert not any(file.is_symlink() for file in Path("read").rglob("*"))
    (repository / "snapshots/0123abc/unet" / PLAIN).resolve().unlink()
    sdbench.fails("convert", repository, "-o", OUT, saying=f"unet/{PLAIN}: a broken link; finish the download")


def without_a_shard(name):
    os.remove(f"a/unet/{PLAIN}"), shard("a/unet", weights(1)), os.remove(f"a/unet/{name}")


@pytest.mark.parametrize(
    "damage, saying",
    [
        (lambda: without_a_shard(SHARDS["plain"][0].format(2)), "00002-of-00002.safetensors: No such file; finish"),
        (lambda: without_a_shard(SHARDS["plain"][1]), "unet has shards such as .* but not their index"),
        (lambda: write(f"a/unet/{PLAIN}", POINTER), f"a/unet/{PLAIN}: a Git LFS pointer"),
        (lambda: write("a/tokenizer/spiece.model", POINTER), "spiece.model is only a Git LFS pointer"),
        (lambda: os.truncate(f"a/unet/{PLAIN}", 400), f"a/unet/{PLAIN}: cut off"),
        (lambda: shutil.rmtree("a/text_encoder"), "a lacks the weights of text_encoder.*--allow partial"),
        (lambda: write("a/model_index.json", "{"), "its model_index.json is damaged"),
        (lambda: write("a/model_index.json", '{"../b/unet": ["x", "y"]}'), "cannot be a component's name"),
        (lambda: write(f"a/{SCHEDULER}", "<html>"), "scheduler_config.json: damaged"),
        (lambda: os.remove("a/model_index.json"), "a: is a folder, but no diffusers model"),
    ],
)
def test_a_damaged_folder(sdbench, pair, damage, saying):
    damage()
    sdbench.fails("convert", "a", "-o", "mix/", saying=saying)


def test_the_safety_checker_is_carried(sdbench, pair):
    index = json.loads(Path("a/model_index.json").read_text()) | {"safety_checker": ["x", "y"]}
    write("a/model_index.json", json.dumps(index)), write("a/safety_checker/config.json", "{}")
    save("a/safety_checker/model.fp16.safetensors", weights(9))
    assert len(sdbench.convert("a")) == 8
    sdbench.ok("merge", "a", "b", "-o", "mix/")
    assert contents("mix/safety_checker") == contents("a/safety_checker")
    sdbench.ok("merge", "a", "b", "-o", "mix/", "--force", "--dtype", "bf16")
    assert_same(load("mix/safety_checker/model.safetensors"), weights(9))
    assert (
        Path("mix/text_encoder/config.json").read_text()
        == '{"torch_dtype": "bfloat16", "vision": {"dtype": "float32"}}'
    )


def test_force_replaces_only_what_sdbench_wrote(sdbench, pair):
    command = "merge", "a", "b", "--no-sync", "-o"
    pipeline("theirs", 3), write("file", "text"), os.mkdir("mix", 0o700), os.symlink("mix", "link")
    sdbench.fails(*command, "theirs/", "--force", saying="not even --force.*sdbench did not write it")
    sdbench.fails(*command, "file/", "--force", saying="is not a folder")
    sdbench.fails(*command, "./", "--force", saying="holds the input|current folder")
    sdbench.ok(*command, "mix/")
    sdbench.fails(*command, "mix/", saying="mix/ exists; use --force")
    shutil.copytree("mix", "sound")
    for change, saying in [
        (lambda: write("mix/unet/notes.txt", ""), "unet/notes.txt in it is not sdbench's"),
        (lambda: write("mix/.git/HEAD", ""), ".git in it is not sdbench's"),
        (lambda: os.symlink("../a", "mix/a"), "a in it is not sdbench's"),
        (lambda: write(f"mix/{SCHEDULER}", SAMPLING.replace("1.0", "0.5")), "scheduler_config.json in it has changed"),
        (lambda: shutil.copy(f"b/unet/{PLAIN}", "mix/unet"), f"{PLAIN} in it has changed"),
    ]:
        change()
        before = contents("mix")
        sdbench.fails(*command, "mix/", "--force", saying=saying)
        assert contents("mix") == before
        shutil.rmtree("mix"), shutil.copytree("sound", "mix")
    sdbench.ok(*command, "link/", "--force", "--alpha", 1)
    assert_same(tensors_in("mix/unet"), weights(2))
    assert os.path.islink("link") and os.stat("mix").st_mode & 0o777 == 0o700
    assert not [name for name in os.listdir() if "sdbench" in name]


def test_a_file_that_arrives_during_the_job_is_kept(sdbench, pair):
    save(f"a/unet/{PLAIN}", {"w.weight": np.ones((1000, 3000), np.float32)})
    sdbench.ok("convert", "a", "-o", "mix/", "--no-sync")
    job = start_writing(["convert", "a", "-o", "mix/", "--force", "--threads", "1"])
    write("mix/notes.txt", "mine")
    said, status = finish(job)
    assert status == 1 and "notes.txt in it is not sdbench's" in said
    assert sorted(os.listdir()) == ["a", "b", "mix"] and Path("mix/notes.txt").exists()


def test_inputs_stay_whole(sdbench, pair):
    sdbench.ok("merge", "a", "b", "-o", "mix/")
    before = contents(".")
    for first, output, saying in [
        ("a", "a/", "sdbench did not write it"),
        ("a", "a/unet/", "would be a part of the input a"),
        ("a", "b/tokenizer/new/deeper/", "would be a part of the input b"),
        ("a", f"a/unet/{PLAIN}", "is a shard of the input a"),
        ("a", f"a/unet/{STEM}.fp16.safetensors", "would be a part of the input a"),
        ("mix/unet", "mix/", "holds the input mix/unet"),
    ]:
        second = "b/unet" if "/" in first else "b"
        sdbench.fails("merge", first, second, "-o", output, "--force", "--parents", saying=saying)
    assert contents(".") == before
    sdbench.ok("merge", "mix", "b", "-o", "mix/", "--force")
    assert "this replaces the input mix/" in sdbench.said
    assert_rounded(tensors_in("mix/unet"), blend(weights(1), weights(2), 0.75))


def test_only_a_folder_gives_a_folder(sdbench, pair):
    saying = "only if the first input is a diffusers folder"
    sdbench.fails("merge", f"a/unet/{PLAIN}", "b/unet", "-o", "mix/", saying=saying, status=2)
    sdbench.fails("merge", "a", "b", "-o", "mix", saying="a diffusers folder ends in /", status=2)


def test_a_sweep_of_folders(sdbench, pair):
    sdbench.ok("merge", "a", "b", "--sweep", "alpha=0.25,0.5", "-o", "mix-{}/", "--exec", 'touch "$1"seen')
    for alpha in (0.25, 0.5):
        os.remove(f"mix-{alpha}/seen")
        sdbench.ok("merge", "a", "b", "--alpha", alpha, "-o", "alone/", "--force")
        assert contents(f"mix-{alpha}") == contents("alone")
    assert "mix-{}/" in sdbench.ok("jobs")


def test_recipes_find_and_check_folders(sdbench, pair):
    save(f"b/unet/{STEM}.fp16.safetensors", weights(3))
    sdbench.ok("merge", "a/", "b@fp16", "--alpha", 0.3, "-o", "mix/")
    sdbench.ok("merge", "a/", "b@fp16", "--alpha", 0.3, "-o", "mix.json")
    for recipe in ("mix/", "mix.json"):
        sdbench.ok("run", recipe, "-o", "again/", "--force")
        assert contents("again") == contents("mix")
    os.mkdir("store"), os.rename("b", "store/renamed"), sdbench.ok("settings", "add-folder", "store")
    sdbench.ok("run", "mix", "-o", "again/", "--force")
    assert "store/renamed@fp16" in sdbench.said
    assert_same(tensors_in("again/unet"), tensors_in("mix/unet"))
    save("a/text_encoder/model.safetensors", weights(7))
    sdbench.fails("run", "mix", "-o", OUT, saying="a has changed since the recipe was made")


def test_listing_and_comparing(sdbench, pair):
    save("a/whole.safetensors", weights(5)), shutil.copytree("b/unet", "lone")
    assert sdbench.json("inspect", "a")["tensor_count"] == 8 and sdbench.json("inspect", "lone/")["tensor_count"] == 4
    save("lone/other.safetensors", weights(6))
    for folder, paths in [
        (".", "a a/whole.safetensors b lone lone/other.safetensors"),
        ("lone", "lone lone/other.safetensors"),
    ]:
        listed = [json.loads(line)["path"] for line in sdbench.ok("inspect", folder, "--json").splitlines()]
        assert [path.removeprefix("./") for path in listed] == paths.split()
    assert "diffusers folder" in sdbench.ok("inspect", "a", "--stats")
    hashes = [json.loads(line) for line in sdbench.ok("inspect", "b", "--hash", "--json").splitlines()]
    assert hashlib.sha256(Path(f"b/unet/{PLAIN}").read_bytes()).hexdigest()[:10] in json.dumps(hashes[1]).lower()
    sdbench.ok("compare", "a", "b")


def test_the_workbench_picks_folders(window, pair):
    save(f"b/unet/{STEM}.fp16.safetensors", weights(3))
    os.rename("a", "a.1")
    window.open()
    window.expect(r"a\.1/ .*F32 .*diffusers folder", r"b/ .*F32", "b@fp16 .*F32")
    window.press("l")
    window.expect("tokenizer/", "unet/ .*F32")
    window.press("h", "a", "j", "j", "b", "2")
    window.expect(r"A a\.1 ", "B b@fp16 ", "ready")
    os.mkdir("there")
    window.press("o", "C-u", "there/", "Enter", "r")
    wait_for(lambda: os.path.exists("there/mix.safetensors"), window.screen)
    got = {name[5:]: tensor for name, tensor in load("there/mix.safetensors").items() if name.startswith("unet.")}
    assert_rounded(got, blend(weights(1), weights(3), 0.5))


def sd1_folder(path, model):
    layouts.save_pipeline(path, layouts.in_diffusers("sd1", model))
    (
        write(f"{path}/{SCHEDULER}", SAMPLING),
        write(f"{path}/unet/config.json", '{"in_channels": 4, "out_channels": null}'),
    )
    return path


def test_the_configs_follow_the_weights(sdbench, abc):
    first = abc[1][models.FIRST_CONV]
    wider = {models.FIRST_CONV: np.concatenate([first, first, first[:, :1]], axis=1)}
    save(B, abc[1] | wider | dict.fromkeys(("v_pred", "ztsnr"), np.zeros(0, np.float32)))
    sdbench.ok("merge", sd1_folder("a", abc[0]), B, "--alpha", 0.75, "-o", "mix/")
    assert json.loads(Path("mix/unet/config.json").read_text()) == {"in_channels": 9, "out_channels": 4}
    assert tensors_in("mix/unet")["conv_in.weight"].shape[1] == 9
    wanted = SAMPLING.replace("epsilon", "v_prediction").replace("{", '{\n  "rescale_betas_zero_snr": true,')
    assert Path("mix", SCHEDULER).read_text() == wanted
    assert {"v_pred", "ztsnr", models.FIRST_CONV} <= sdbench.convert("mix").keys()
    sdbench.ok("merge", "mix", "a", "--alpha", 0.75, "-o", "back/")
    assert Path("back", SCHEDULER).read_text() == wanted.replace("v_prediction", "epsilon").replace("true", "false")


def test_components_of_a_family(sdbench, abc):
    sd1_folder("a", abc[0]), sd1_folder("b", abc[1])
    for vae in ("b/vae", "b", B):
        sdbench.ok("convert", "a", "--vae", vae, "-o", "mix/", "--force", "--no-sync")
        assert_same(tensors_in("mix/vae"), tensors_in("b/vae"))
        assert_same(tensors_in("mix/unet"), tensors_in("a/unet"))
    sdbench.ok("merge", "a/unet", B, "--alpha", 1, "-o", "unet/")
    assert "a/unet has no place for" in sdbench.said
    assert_same(tensors_in("unet"), tensors_in("b/unet"))
    sdbench.fails("lora", "extract", "b", "a", "--rank", 2, "-o", "lora/", saying="only of a whole model", status=2)


@pytest.mark.parametrize("family", ["sd1", "flux2", "wan"])
def test_a_deleted_folder_is_computed_again(sdbench, family):
    for seed, path in enumerate("ab"):
        model = models.model(family, seed) if family == "sd1" else layouts.narrow(family, seed, depth=2)
        tensors = layouts.in_diffusers(family, model)
        if family == "wan":
            tensors |= {f"transformer_2.{name}": -tensor for name, tensor in layouts.component(tensors).items()}
        layouts.save_pipeline(path, tensors)
    sdbench.ok("merge", "a", "b", "--alpha", 0.3, "-o", "half/", "--no-sync")
    for part in Path("half").glob("*/"):
        first, second = (tensors_in(f"{path}/{part.name}") for path in "ab")
        floats = {name: tensor for name, tensor in tensors_in(part).items() if tensor.dtype.kind == "f"}
        assert_rounded(floats, blend({name: first[name] for name in first if "_ids" not in name}, second, 0.3))
    sdbench.ok("merge", "half", "b", "-o", "mix/", "--no-sync", "--dtype", "bf16", "--rounding", "stochastic")
    assert contents("mix").keys() == contents("a").keys()
    shutil.rmtree("half")
    sdbench.ok("run", "mix", "-o", "again/", "--no-sync")
    assert contents("again") == contents("mix")
