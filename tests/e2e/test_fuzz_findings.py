"""Inputs that once fooled a parser, or a library under it, or kept it busy for minutes."""

import json
import os
from pathlib import Path

import loras
import models
import numpy as np
import pickles
import pytest
from loras import IN, MIDDLE
from models import OUT, A, B, save

PROCESS = {"type": "rescale_lora", "input_path": IN, "output_path": OUT, "current_weight": 1, "target_weight": 2}
JOB = f"job: mod\nconfig: {{name: n, process: [{json.dumps(PROCESS | {'replace_meta': True})}]}}\n"


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def json_job(**changes):
    return json.dumps({"job": "mod", "config": {"name": "n", "process": [PROCESS | changes]}})


@pytest.fixture
def lora():
    save(IN, loras.module(MIDDLE))


@pytest.mark.parametrize("name", ["soft\u00a0face", "2–3", "“best”", "a，b"])
def test_a_presets_name_may_hold_look_alikes_of_the_grammar(sdbench, abc, name):
    sdbench.ok("presets", "save", name, "0.25")
    alpha = sdbench.plan(A, B, "--alpha", f" {name} ,IN04=−1")["alpha"]
    assert (alpha["BASE"], alpha["IN04"]) == (0.25, -1)


def test_thousands_of_presets_of_one_name_are_all_kept(sdbench):
    sdbench.ok("presets", "save", "SAME~2", "-1")
    sdbench.ok("presets", "import", write("p.txt", "".join(f"same\t{i}\n" for i in range(1500))))
    sdbench.ok("presets", "export", "all.json")
    kept = {preset["name"]: preset["weights"] for preset in json.loads(Path("all.json").read_text())["presets"]}
    assert len(kept) == 1501
    assert [kept[name] for name in ("same~1", "SAME~2", "same~3", "same")] == [[0], [-1], [1], [1499]]


@pytest.mark.parametrize("cell", ["{}", '"{}"'])
def test_a_spreadsheet_may_quote_the_name_with_the_first_value(sdbench, cell):
    sdbench.ok("presets", "import", write("p.csv", '"soft: 0.75",' + ",".join(map(cell.format, range(25)))))
    assert list(sdbench.json("presets", "show", "soft")["weights"].values()) == [0.75, *range(25)]


def test_a_preset_with_two_lists_is_refused(sdbench):
    text = '{"format": "sdbench-presets", "version": 1, "presets": [{"name": "a", "weights": [0], "weights": [1]}]}'
    sdbench.fails("presets", "import", write("p.json", text), saying='"weights" is given twice')


@pytest.mark.parametrize("seed", [10**15, 1234567890123450, 2**53 - 1])
def test_a_long_seed_is_replayed(sdbench, abc, seed):
    sdbench.merge(A, B, "--seed", seed)
    assert f'"seed":{seed}' in models.metadata(OUT)["sdbench_recipe"]
    sdbench.ok("run", OUT, "-o", "again.safetensors")
    assert Path("again.safetensors").read_bytes() == Path(OUT).read_bytes()


def test_a_recipes_stray_keys_are_named(sdbench, abc):
    recipe = {"operation": "merge", "inputs": [A, B], "option": {"alpha": 1}, "alpha": 1}
    sdbench.ok("run", write("r.json", recipe), "-o", OUT, "--dry-run", "--allow", "unknown-key")
    assert '"option" is misspelt' in sdbench.said and '"alpha" is misspelt' in sdbench.said
    twice = json.dumps(recipe).replace('"option"', '"options": {}, "options"')
    sdbench.fails("run", write("r.json", twice), "-o", OUT, "--allow", "unknown-key", saying='"options" is given twice')


def test_a_bad_unicode_escape_does_not_end_the_text(sdbench, lora):
    text = json_job(output_path=OUT + r"\users").replace("\\\\", "\\")
    sdbench.fails("run", write("job.json", text), saying=r"line 1: a bad escape")
    sdbench.ok("run", write("job.json", json_job(name=r"C:\users é")))


def test_a_jobs_numbers_keep_their_last_bit(sdbench, lora):
    sdbench.ok("run", write("job.json", json_job(target_weight=0.1 + 0.2)))
    assert json.loads(models.metadata(OUT)["sdbench_recipe"])["options"]["target"] == 0.1 + 0.2


@pytest.mark.parametrize("path", [[47, 0, 97], [47, 353], [47, "a"], [47, 97.5]])
def test_a_path_of_bytes_holds_only_bytes(sdbench, path):
    write(os.environ["XDG_CONFIG_HOME"] + "/sdbench/settings.json", {"folders": [path]})
    sdbench.fails("settings", saying="must be a list of paths")


def test_the_last_of_a_repeated_metadata_key_counts(sdbench):
    header = b'{"__metadata__":{"trigger_words":"old","trigger_words":"new"},'
    header += b'"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    Path(IN).write_bytes(len(header).to_bytes(8, "little") + header + b"x")
    assert models.metadata(IN) == {"trigger_words": "new"}
    assert [trigger["word"] for trigger in sdbench.json("inspect", IN)["trigger_words"]] == ["new"]


@pytest.mark.parametrize("depth", [990, 100_000])
def test_deep_json_fits_a_workers_stack(sdbench, depth):
    header = b'{"__metadata__":{"deep":' + b"[" * depth + b"]" * depth + b"}}"
    for name in A, B:
        Path(name).write_bytes(len(header).to_bytes(8, "little") + header)
    assert sdbench.run("inspect", A, B) == (depth > 1000)
    assert sdbench.said.count("unreadable header" if depth > 1000 else "kept as JSON text") == 2


def test_yaml_merges_each_map_in_pyyamls_order(sdbench, lora):
    meta = "meta: {<<: {a: 1, b: 1, c: 1}, <<: [{b: 2}, {b: 3, c: 3}], c: 4}"
    sdbench.ok("run", write("job.yaml", JOB + meta))
    assert {k: models.metadata(OUT).get(k) for k in ("a", "b", "c", "<<")} == {"a": "1", "b": "2", "c": "4", "<<": None}


DEEP = "{a: " * 50 + "1" + "}" * 50
YAML = {
    "nul in a value": (r'meta: {a: "x\001"}', r"line 3 holds the escape \\0"),
    "nul in a key": (r'meta: {"x\001": a}', r"line 3 holds the escape \\0"),
    "control character": ("meta:\n  a: \x1b", "line 4 is not valid YAML"),
    "merge of no map": ("meta: {<<: defaults}", "line 3: << takes a map"),
    "deep value twice": (f"meta: [{DEEP}]\nmeta: [{DEEP}]", "meta must be a map"),
    "nested merges": ("x: " + "{<<: " * 60 + json.dumps(dict.fromkeys(range(1000))) + "}" * 60, "limit of values"),
    "anchors": ("x: [" + ",".join(f"&a{i} 1" for i in range(1001)) + "]", "limit of 1000 anchors"),
    "tag lines": ("...\n" + "".join(f"%TAG !{i}! a\n" for i in range(1001)) + "---", "limit of 1000 anchors"),
}


@pytest.mark.parametrize("case", YAML)
def test_odd_yaml(sdbench, lora, case):
    sdbench.fails("run", write("job.yaml", JOB + YAML[case][0]), saying=YAML[case][1])


def test_names_and_processes_do_not_multiply_a_jobs_text_without_end(sdbench, lora):
    process = json.dumps(PROCESS | {"replace_meta": True})
    start = f"job: mod\np: &p {process}\nconfig: {{name: {'n' * 255}, process: [{'*p,' * 100}]}}\n"
    for rest in f"meta: {{a: {'x' * 400_000}}}", f"meta: {{x: '{'[name]' * 150_000}'}}":
        sdbench.fails("run", write("job.yaml", start + rest), "--dry-run", saying="limit of 32 MiB of text")


@pytest.mark.parametrize("pattern", ["(^|$)" * 50, "(" * 6 + ".?" * 10 + ")+" * 6])
def test_a_costly_alpha_pattern_is_not_compiled(sdbench, pattern):
    tensors = {f"unet.mid_block.attentions.0.proj_in.lora_{side}.weight": np.ones((2, 2), "f4") for side in "AB"}
    save(IN, tensors, {"lora_adapter_metadata": json.dumps({"lora_alpha": 1, "alpha_pattern": {pattern: 2}})})
    assert "is not understood" in sdbench.json("inspect", IN)["modules"][0]["problem"]


def test_a_pickles_metadata_is_not_cut_short_in_silence(sdbench):
    report = sdbench.json("inspect", pickles.save("m.pt", {f"k{i}": i for i in range(4097)}))
    assert len(report["metadata"]) == 4096 and "first 4096 entries" in report["warnings"][0]


def test_a_group_of_parameters_is_not_searched_without_end(sdbench):
    group = dict.fromkeys(range(100)) | {"ess": 5}
    root = {"param_groups": [group, {"ess": 7}], "w": pickles.whole(np.ones(1, "f4"))}
    groups = sdbench.json("inspect", pickles.save("o.pt", root))["optimizer"]["groups"]
    assert [group["ess"] for group in groups] == [None, 7]
