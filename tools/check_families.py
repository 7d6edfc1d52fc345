"""Run by tools/lint: the families' files are tidy, and C code leaves naming the families to them.

That sdbench accepts the files, and that they match data/layouts, is for the tests.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

WIDTH = 130
FILES = sorted(Path("data/families").iterdir())
# Re-basin has to know which layers of a UNet share their units.
EXEMPT = ("src/family/", "src/model/units.c", "src/ops/merge/rebasin.c")


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f'"{repeated[0]}" is given twice')
    return dict(pairs)


def faults_of_file(path: Path) -> Iterator[str]:
    text = path.read_text()
    try:
        family = json.loads(text, object_pairs_hook=without_repeats)
    except ValueError as error:
        yield f"{path}: {error}"
        return
    if path.name != f"{family.get('id')}.json":
        yield f"{path}: the file must be named after its id"
    if not re.fullmatch(r"\d{4}(-\d\d){1,2}", str(family.get("released"))):
        yield f'{path}: "released" must be a date like 2025-08, which orders the families'
    if not Path("data/layouts", f"{path.stem}.tsv").exists():
        yield f"{path}: data/layouts has no table of its tensors"
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) > WIDTH:
            yield f"{path}:{number}: longer than {WIDTH} columns"


def families_in_code() -> Iterator[str]:
    ids = "|".join(path.stem for path in FILES)
    named = re.compile(rf'"({ids})"|\b(FAMILY|FITS)_({ids.upper()})\b')
    for path in sorted(path for folder in ("src", "ui", "gpu") for path in Path(folder).rglob("*.[ch]*")):
        if path.suffix in (".c", ".h", ".cu", ".cuh") and not str(path).startswith(EXEMPT):
            code = re.sub(r"/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n"), path.read_text(), flags=re.S)
            for number, line in enumerate(code.splitlines(), 1):
                if found := named.search(line):
                    yield f"{path}:{number}: {found[0]} names a family; put what it needs in the family's file"


if __name__ == "__main__":
    faults = [*(fault for path in FILES for fault in faults_of_file(path)), *families_in_code()]
    sys.exit("\n".join(faults) or None)
