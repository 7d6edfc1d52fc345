"""Writes and reads PyTorch's files with Python's own pickle and zipfile, and stand-ins for torch's names."""

import collections
import io
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
from models import Raw

CLASSES = {
    "F16": "Half",
    "BF16": "BFloat16",
    "F32": "Float",
    "F64": "Double",
    "I64": "Long",
    "U8": "Byte",
    "BOOL": "Bool",
}
RECENT = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def named(path):
    """A class that pickles as this global."""
    module, name = path.rsplit(".", 1)
    for depth in range(module.count(".") + 1):
        parent = module.rsplit(".", depth)[0]
        sys.modules.setdefault(parent, types.ModuleType(parent))
    return vars(sys.modules[module]).setdefault(name, type(name, (), {"__module__": module}))


class Call:
    def __init__(self, path, *args, state=None):
        self.reduced = (named(path), args, state)

    def __reduce__(self):
        return self.reduced


class Storage:
    def __init__(self, tensor):
        self.raw = Raw.of(tensor)
        self.count = int(np.prod(self.raw.shape))


def view(storage, offset, shape, strides):
    args = (storage, offset, tuple(shape), tuple(strides), False, collections.OrderedDict())
    if storage.raw.dtype in RECENT:
        return Call("torch._utils._rebuild_tensor_v3", *args, named("torch." + RECENT[storage.raw.dtype]))
    return Call("torch._utils._rebuild_tensor_v2", *args)


def whole(tensor):
    shape = Raw.of(tensor).shape
    return view(Storage(tensor), 0, shape, [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))])


def dumps(root, protocol, legacy):
    storages, out = {}, io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, Storage):
                return None
            key, dtype = storages.setdefault(value, str(len(storages))), value.raw.dtype
            kind = "torch.storage.UntypedStorage" if dtype in RECENT else f"torch.{CLASSES[dtype]}Storage"
            return ("storage", named(kind), key, "cuda:0", value.count, *[None] * legacy)

    Pickler(out, protocol).dump(root)
    return out.getvalue(), {key: storage for storage, key in storages.items()}


def save_zip(path, pickled, storages=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickled, compression)
        for key, storage in (storages or {}).items():
            archive.writestr(f"model/data/{key}", storage.raw.data)
        archive.writestr("model/version", "3\n")
    return path


def save(path, root, protocol=2, legacy=False):
    pickled, storages = dumps(root, protocol, legacy)
    if not legacy:
        return save_zip(path, pickled, storages)
    keys = sorted(storages, reverse=True)
    before = b"".join(
        pickle.dumps(value, protocol) for value in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    )
    data = b"".join(storages[key].count.to_bytes(8, "little") + storages[key].raw.data for key in keys)
    Path(path).write_bytes(before + pickled + pickle.dumps(keys, protocol) + data)
    return path


def load(path):
    """Allows no global but those of a plain state dict, and checks every checksum."""
    archive = zipfile.ZipFile(path)
    assert archive.testzip() is None
    dtypes = {f"{name}Storage": dtype for dtype, name in CLASSES.items()} | {name: d for d, name in RECENT.items()}

    def rebuild(storage, offset, shape, strides, _grad, _hooks, dtype=None):
        assert offset == 0 and strides == tuple(int(np.prod(np.maximum(shape[i + 1 :], 1))) for i in range(len(shape)))
        return Raw(dtype or storage[0], shape, storage[1])

    class Unpickler(pickle.Unpickler):
        def find_class(self, _, name):
            known = {"OrderedDict": collections.OrderedDict, "UntypedStorage": None} | dtypes
            return rebuild if name.startswith("_rebuild_tensor_v") else known[name]

        def persistent_load(self, value):
            return value[1], archive.read(f"archive/data/{value[2]}")

    return Unpickler(archive.open("archive/data.pkl")).load()
