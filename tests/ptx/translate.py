"""Translates nvcc's PTX into C, one function for each kernel: translate.py IN.ptx OUT.c

Registers become variables, labels become gotos, and PTX's braces become C's. Anything unknown is an error."""

import re
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

from instructions import Unsupported, c_type, operand, translate_instruction

ENTRY = re.compile(r"(?:\.visible |\.weak )?\.entry (\w+)\((.*?)\)([^{]*)\{", re.S)
STATEMENT = re.compile(r"[{}]|[$\w]+:(?!:)|[^\s;{}][^;]*;")
VARIABLE = re.compile(
    r"(?:\.visible |\.weak )?(?P<extern>\.extern )?\.(?P<space>param|local|shared|global|const)"
    r"(?: \.align (?P<alignment>\d+))? \.[usbf](?P<bits>\d+)(?: \.ptr(?: \.\w+)? \.align \d+)?"
    r" (?P<name>[$\w]+)(?:\[(?P<length>\d*)\])?(?: = \{?(?P<values>[^}]*)\}?)?"
)
# Threads that wait for each other need a stack each.
SYNCHRONISES = re.compile(r"\bbar(rier)?\.|\.sync\b")
# A block that polls memory may be waiting for an earlier one, as CUB's scans do.
POLLS = re.compile(r"\bld\.(relaxed|acquire|volatile(?!\.shared))")


@dataclass
class Variable:
    space: str
    name: str
    size: int
    alignment: int
    dynamic: bool
    content: bytes


def parse_variable(text: str) -> Variable:
    match = VARIABLE.fullmatch(" ".join(text.split()))
    if not match:
        raise Unsupported(text)
    width = int(match["bits"]) // 8
    values = match["values"].split(",") if match["values"] else []
    numbers = (int(re.sub(r"^0[fd]", "0x", value.strip()), 0) % (1 << 8 * width) for value in values)
    content = b"".join(struct.pack("<Q", number)[:width] for number in numbers)
    size = 0 if match["extern"] else width * int(match["length"] or 1)
    return Variable(
        match["space"], match["name"], size, int(match["alignment"] or width), bool(match["extern"]), content
    )


@dataclass
class Layout:
    """Where a kernel's variables lie in its parameters, its block's shared memory and its thread's local memory."""

    sizes: dict[str, int] = field(default_factory=lambda: {"param": 0, "local": 0, "shared": 0})
    offsets: dict[str, int] = field(default_factory=dict)

    def place(self, variable: Variable) -> None:
        end = self.sizes[variable.space]
        self.offsets[variable.name] = end + -end % variable.alignment
        self.sizes[variable.space] = self.offsets[variable.name] + variable.size


def declare_registers(text: str) -> str:
    _, kind, names = text.split(None, 2)
    numbered = re.fullmatch(r"(.*)<(\d+)>", names)
    each = [f"{numbered[1]}{i}" for i in range(int(numbered[2]))] if numbered else names.split(",")
    unsigned = "pred" if kind == ".pred" else "b" + kind[2:]
    return f"{c_type(unsigned)} {', '.join(map(operand, each))};"


def translate_body(body: str, layout: Layout) -> list[str]:
    lines = []
    for statement in STATEMENT.findall(body):
        text = statement.removesuffix(";").strip()
        if statement in "{}":
            lines.append(statement)
        elif statement.endswith(":"):
            lines.append(f"{operand(statement[:-1])}:;")
        elif text.startswith(".reg"):
            lines.append(declare_registers(text))
        elif not text.startswith("."):
            lines.append(translate_instruction(text))
        elif not text.startswith(".pragma"):
            layout.place(parse_variable(text))
    return lines


def translate_kernel(entry: re.Match[str], body: str, shared: list[Variable]) -> tuple[str, str]:
    """The kernel's function, and its row in the table."""
    name, parameter_list, directives = entry.groups()
    layout = Layout()
    parameters = [parse_variable(text) for text in parameter_list.split(",") if text.strip()]
    for parameter in parameters:
        layout.place(parameter)
    lines = translate_body(body, layout)
    for variable in sorted(shared, key=lambda variable: variable.dynamic):
        if variable.name in body:
            layout.place(variable)
    start = [f"const uint64_t {operand(symbol)} = {offset};" for symbol, offset in layout.offsets.items()]
    if layout.sizes["local"]:
        start.append(f"LOCAL_MEMORY({layout.sizes['local']});")
    function = "\n".join([f"static void run_{name}(Thread *thread)", "{", *start, *lines, "}"])

    limit = re.search(r"\.maxntid (\d+)", directives)
    places = "".join(f"{{{layout.offsets[parameter.name]}, {parameter.size}}}, " for parameter in parameters)
    row = (
        f'{{.name = "{name}", .run = run_{name}, .max_threads = {limit[1] if limit else "MAX_BLOCK_THREADS"},'
        f" .synchronises = {int(bool(SYNCHRONISES.search(body)))}, .polls = {int(bool(POLLS.search(body)))},"
        f" .shared_size = {layout.sizes['shared']}, .parameters = {{{places}{{0}}}}}},"
    )
    return function, row


def split_module(source: str) -> tuple[list[tuple[re.Match[str], str]], list[Variable]]:
    """Each kernel's heading and body, and the variables outside them."""
    source = re.sub(r"//.*|^\s*\.(loc|file|version|target|address_size)\s.*", "", source, flags=re.M)
    source = re.sub(r"\.section\s+\.debug_\w+\s*\{.*?\}", "", source, flags=re.S)
    kernels, outside = [], ""
    while entry := ENTRY.search(source):
        depth = 1
        for brace in re.compile("[{}]").finditer(source, entry.end()):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                break
        kernels.append((entry, source[entry.end() : brace.start()]))
        outside += source[: entry.start()]
        source = source[brace.end() :]
    return kernels, [parse_variable(text) for text in (outside + source).split(";") if text.strip()]


def translate(source: str) -> str:
    kernels, variables = split_module(source)
    lines = ['#include "kernel.h"', "Span allocations[MAX_ALLOCATIONS] = {{0},"]
    in_memory = [variable for variable in variables if variable.space != "shared"]
    for variable in in_memory:
        lines.append(f"{{(char *)(uint8_t[{variable.size}]){{{', '.join(map(str, variable.content or [0]))}}},")
        lines.append(f" {variable.size}}},")
    lines.append("};")
    lines += [f"#define {operand(variable.name)} DEVICE_ADDRESS({i + 1})" for i, variable in enumerate(in_memory)]
    shared = [variable for variable in variables if variable.space == "shared"]
    translated = [translate_kernel(entry, body, shared) for entry, body in kernels]
    lines += [function for function, _ in translated]
    lines += ["const Kernel kernels[] = {", *(row for _, row in translated), "{0}};", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    _, ptx, output = sys.argv
    try:
        Path(output).write_text(translate(Path(ptx).read_text()))
    except Unsupported as problem:
        sys.exit(f"{ptx}: the translator does not know: {' '.join(str(problem).split())[:200]}")
