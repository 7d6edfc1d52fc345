"""One PTX instruction as a C statement. Registers hold bits, and kernel.h has the functions that are called here."""

import re
from collections.abc import Callable

TYPE = re.compile(r"pred|[usb](8|16|32|64)|f32|f64")
SPACES = ("global", "const", "shared", "local", "param")
LANE = "(thread->index % 32)"
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"thread->{name}[{i}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for i, axis in enumerate("xyz")
    },
    "%laneid": LANE,
    "%warpid": "(thread->index / 32)",
    "%lanemask_lt": f"((1U << {LANE}) - 1)",
    "%lanemask_le": f"((2U << {LANE}) - 1)",
    "%lanemask_gt": f"(-(2U << {LANE}))",
    "%lanemask_ge": f"(-(1U << {LANE}))",
    "WARP_SZ": "32",
}
COMPARISONS = dict(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=", lo="<", ls="<=", hi=">", hs=">=")
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
# With one thread running at a time, these change nothing.
ORDERINGS = "relaxed acquire release acq_rel volatile weak cta gpu sys nc ca cg cs cv lu wb wt"


class Unsupported(Exception):
    pass


def c_type(kind: str) -> str:
    if not TYPE.fullmatch(kind):
        raise Unsupported(kind)
    return "bool" if kind == "pred" else f"{'' if kind[0] == 's' else 'u'}int{kind[1:]}_t"


def operand(text: str) -> str:
    """A register, symbol or constant, as bits."""
    text = text.strip()
    if text in SPECIAL_REGISTERS:
        return SPECIAL_REGISTERS[text]
    if text.startswith("!"):
        return "!" + operand(text[1:])
    if re.fullmatch(r"0[fF][0-9A-Fa-f]{8}|0[dD][0-9A-Fa-f]{16}", text):
        return f"0x{text[2:]}ULL"
    if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", text):
        return f"({text.rstrip('U')}ULL)"
    if not re.fullmatch(r"%?[$\w]+", text):
        raise Unsupported(text)
    return "v_" + text.replace("%", "r_").replace("$", "_")


def value_of(bits: str, kind: str) -> str:
    return f"{kind}_of_bits({bits})" if kind[0] == "f" else f"(({c_type(kind)}){bits})"


def bits_of(value: str, kind: str) -> str:
    """Every float result passes through the function that chooses its NaN."""
    return f"{kind}_result({value})" if kind[0] == "f" else f"({c_type(kind)})({value})"


class Instruction:
    def __init__(self, text: str) -> None:
        self.text = text
        name, _, rest = " ".join(text.split()).partition(" ")
        self.name, *words = name.split(".")
        self.types = [word for word in words if TYPE.fullmatch(word)]
        self.modifiers = [word for word in words if word not in self.types]
        self.operands = [found.strip() for found in re.findall(r"\{[^}]*\}|[^,\s][^,]*", rest)]
        self.type = self.types[-1] if self.types else "b32"
        self.is_float = self.type[0] == "f"
        self.width = 1 if self.type == "pred" else int(self.type[1:])
        self.space = next((word for word in words if word in SPACES), "generic")

    def require(self, condition: object) -> None:
        if not condition:
            raise Unsupported(self.text)

    def bits(self, index: int) -> str:
        return operand(self.operands[index])

    def value(self, index: int, kind: str = "") -> str:
        return value_of(self.bits(index), kind or self.type)

    def vector(self, index: int) -> list[str]:
        return [operand(name) for name in self.operands[index].strip("{}").split(",")]

    def result(self, value: str, kind: str = "") -> str:
        return f"{self.bits(0)} = {bits_of(value, kind or self.type)};"

    def pointer(self, index: int, count: int = 1) -> str:
        """Declares `at`, once the access is checked."""
        base, _, offset = self.operands[index].strip("[]").partition("+")
        address = f"{operand(base)} + ({offset or 0}LL)"
        size = count * self.width // 8
        access = "ACCESS_WRITE" if self.name == "st" else "ACCESS_READ"
        if self.space in ("global", "const"):
            call = f"global_at({address}, {size}, {access})"
        else:
            call = f"{self.space}_at(thread, {address}, {size}{', ' + access if self.space == 'generic' else ''})"
        return f"{c_type(self.type)} *at = {call};"


Translator = Callable[[Instruction], str]
TRANSLATORS: dict[str, tuple[Translator, set[str]]] = {}


def translates(names: str, modifiers: str = "") -> Callable[[Translator], Translator]:
    """An instruction with any other modifier, such as .ftz or .approx, is refused."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names.split(), (translator, set(modifiers.split()))))
        return translator

    return register


def translate_instruction(text: str) -> str:
    if guarded := re.fullmatch(r"@(\S+)\s+(.*)", text, re.S):
        return f"if ({operand(guarded[1])}) {{ {translate_instruction(guarded[2])} }}"
    instruction = Instruction(text)
    instruction.require(instruction.name in TRANSLATORS)
    translator, known = TRANSLATORS[instruction.name]
    instruction.require(set(instruction.modifiers) <= known)
    return translator(instruction)


@translates("bra", "uni")
def branch(i: Instruction) -> str:
    return f"goto {i.bits(0)};"


@translates("ret exit", "uni")
def leave(_: Instruction) -> str:
    return "return;"


@translates("trap")
def trap(_: Instruction) -> str:
    return 'runtime_abort("a trap");'


@translates("membar fence nanosleep", ORDERINGS + " gl sc")
def nothing(_: Instruction) -> str:
    return ""


@translates("ld st", " ".join([*SPACES, ORDERINGS, "v2 v4"]))
def load_or_store(i: Instruction) -> str:
    loads = i.name == "ld"
    registers = list(enumerate(i.vector(0 if loads else 1)))
    moves = [f"{name} = at[{k}];" if loads else f"at[{k}] = {name};" for k, name in registers if name != operand("_")]
    return f"{{ {i.pointer(1 if loads else 0, len(registers))} {' '.join(moves)} }}"


@translates("atom red", f"global shared {ORDERINGS} add and or xor min max exch cas")
def atomic(i: Instruction) -> str:
    first = 1 if i.name == "atom" else 0
    kind, old, given = i.modifiers[-1], value_of("old", i.type), i.value(first + 1)
    if kind in OPERATORS:
        new = f"{old} {OPERATORS[kind]} {given}" + (' + fault_is("miscounts")' if kind == "add" else "")
    elif kind == "cas":
        new = f"{old} == {given} ? {i.value(first + 2)} : {old}"
    else:
        new = given if kind == "exch" else f"{old} {'<' if kind == 'min' else '>'} {given} ? {old} : {given}"
    returned = f"{i.bits(0)} = old;" if i.name == "atom" else ""
    return f"{{ {i.pointer(first)} {c_type(i.type)} old = *at; *at = {bits_of(new, i.type)}; {returned} }}"


@translates("mov")
def move(i: Instruction) -> str:
    """With a list on either side, it splits or joins."""
    to, source = i.vector(0), i.vector(1)
    part = i.width // max(len(to), len(source))
    if len(source) > 1:
        return f"{to[0]} = {' | '.join(f'(uint64_t)(uint{part}_t){x} << {k * part}' for k, x in enumerate(source))};"
    return " ".join(f"{name} = {source[0]} >> {k * part};" for k, name in enumerate(to) if name != operand("_"))


@translates("cvta", " ".join([*SPACES, "to"]))
def convert_address(i: Instruction) -> str:
    window = "0" if i.space in ("global", "const") else f"WINDOW(SPACE_{i.space.upper()})"
    return f"{i.bits(0)} = {i.bits(1)} {'-' if 'to' in i.modifiers else '+'} {window};"


@translates("cvt", "rn rni rzi rmi rpi")
def convert(i: Instruction) -> str:
    i.require(len(i.types) == 2)
    to, value = i.types[0], i.value(1)
    whole = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
    if i.modifiers and i.modifiers[0] in whole:
        value = f"{whole[i.modifiers[0]]}({value})"
    if i.is_float and to[0] != "f":
        limits = (f"INT{to[1:]}_MIN", f"INT{to[1:]}_MAX") if to[0] == "s" else ("0", f"UINT{to[1:]}_MAX")
        for_nan = f"1ULL << {int(to[1:]) - 1}" if "64" in (i.type[1:], to[1:]) else "0"
        value = f"saturated({value}, {limits[0]}, {limits[1]}, {for_nan})"
    return i.result(value, to)


@translates("selp")
def select(i: Instruction) -> str:
    return f"{i.bits(0)} = {i.bits(3)} ? {i.bits(1)} : {i.bits(2)};"


@translates("setp", " ".join([*COMPARISONS, "equ neu ltu leu gtu geu nan num and or xor"]))
def compare(i: Instruction) -> str:
    kind, a, b = i.modifiers[0], i.value(1), i.value(2)
    unordered = f"isunordered({a}, {b})"
    if kind in ("nan", "num"):
        truth = unordered if kind == "nan" else "!" + unordered
    else:
        truth = f"{a} {COMPARISONS[kind[:2]]} {b}"
        if i.is_float:
            truth = f"{unordered} || {truth}" if kind.endswith("u") else f"!{unordered} && {truth}"
    if len(i.modifiers) > 1:
        truth = f"({truth}) {OPERATORS[i.modifiers[1]]} {i.bits(3)}"
    return i.result(truth, "pred")


@translates("add sub div rem and or xor", "rn")
def arithmetic(i: Instruction) -> str:
    return i.result(f"{i.value(1)} {OPERATORS[i.name]} {i.value(2)}")


@translates("mul mad", "rn lo hi wide")
def multiply(i: Instruction) -> str:
    if i.is_float:
        # The assembler may fuse a product that names no rounding, so its result cannot be told from the PTX.
        i.require(i.name == "mul" and i.modifiers == ["rn"])
        return arithmetic(i)
    to = f"{i.type[0]}{2 * i.width}" if "wide" in i.modifiers else i.type
    product = f"(__int128){i.value(1)} * {i.value(2)}" + (f" >> {i.width}" if "hi" in i.modifiers else "")
    return i.result(f"({product}) + {i.value(3, to)}" if i.name == "mad" else product, to)


@translates("fma sqrt", "rn")
def rounded_function(i: Instruction) -> str:
    arguments = ", ".join(i.value(k) for k in range(1, len(i.operands)))
    return i.result(f"{'root' if i.name == 'sqrt' else 'fma'}{'f' if i.width == 32 else ''}({arguments})")


@translates("rcp", "rn")
def reciprocal(i: Instruction) -> str:
    return i.result(f"1 / {i.value(1)}")


@translates("min max")
def extreme(i: Instruction) -> str:
    a, b = i.value(1), i.value(2)
    return i.result(
        f"float_{i.name}({a}, {b})" if i.is_float else f"{a} {'<' if i.name == 'min' else '>'} {b} ? {a} : {b}"
    )


@translates("abs neg not")
def unary(i: Instruction) -> str:
    if i.name == "abs":
        return i.result(f"{'fabs' if i.is_float else 'llabs'}({i.value(1)})")
    return i.result(("-" if i.name == "neg" else "!" if i.type == "pred" else "~") + i.value(1))


@translates("copysign")
def copy_sign(i: Instruction) -> str:
    """The sign is the first operand's, even where that is a NaN."""
    sign = f"(1ULL << {i.width - 1})"
    return f"{i.bits(0)} = ({i.bits(1)} & {sign}) | ({i.bits(2)} & ~{sign});"


@translates("shl shr")
def shift(i: Instruction) -> str:
    """Unlike C's, it may go past the width."""
    amount = f"MIN({i.value(2, 'u32')}, {i.width})"
    return i.result(f"(__int128){i.value(1)} {'<<' if i.name == 'shl' else '>>'} {amount}")


@translates("popc clz")
def count_bits(i: Instruction) -> str:
    if i.name == "popc":
        return i.result(f"__builtin_popcountll({i.value(1)})", "u32")
    return i.result(f"{i.value(1)} ? __builtin_clzll({i.value(1)}) - {64 - i.width} : {i.width}", "u32")


@translates("brev bfe bfi bmsk prmt", "clamp")
def rearrange_bits(i: Instruction) -> str:
    whole = dict(bfe="bit_field", bfi="bits_inserted")
    words = dict(brev="bits_reversed", bmsk="bit_mask", prmt="bytes_permuted")
    i.require(i.type[0] != "s" and (i.name in whole or i.width == 32))
    return i.result(f"{(whole | words)[i.name]}({', '.join(i.value(k) for k in range(1, len(i.operands)))})")


@translates("bar barrier", "sync aligned cta warp red and or popc")
def barrier(i: Instruction) -> str:
    if "warp" in i.modifiers:
        return f"warp_exchange(thread, {i.bits(0)}, 0);"
    if "red" not in i.modifiers:
        i.require(i.operands == ["0"])
        return "block_count(thread, true);"
    i.require(len(i.operands) == 3 and i.operands[1] == "0")
    if "and" in i.modifiers:
        return i.result(f"!block_count(thread, !{i.bits(2)})")
    return i.result(f"block_count(thread, {i.bits(2)})")


@translates("shfl", "sync up down bfly idx")
def shuffle(i: Instruction) -> str:
    to, _, in_range = i.operands[0].partition("|")
    i.require(len(i.operands) == 5)
    source = f"shuffle_source(thread, SHUFFLE_{i.modifiers[-1].upper()}, {i.bits(2)}, {i.bits(3)})"
    flag = f"{operand(in_range)} = lane >= 0;" if in_range else ""
    return f"{{ int lane = {source}; {operand(to)} = warp_read(thread, {i.bits(4)}, {i.bits(1)}, lane); {flag} }}"


@translates("vote", "sync ballot all any")
def vote(i: Instruction) -> str:
    i.require(len(i.operands) == 3)
    if "all" in i.modifiers:
        return i.result(f"!warp_match(thread, {i.bits(2)}, {i.value(1, 'pred')}, false)")
    return i.result(f"warp_match(thread, {i.bits(2)}, {i.value(1, 'pred')}, true)")


@translates("match", "sync any")
def match_any(i: Instruction) -> str:
    return i.result(f"warp_match(thread, {i.bits(2)}, {i.value(1)}, {i.value(1)})", "b32")


@translates("activemask")
def active_mask(i: Instruction) -> str:
    """Since Volta, no two threads need to be in step."""
    return i.result(f"1U << {LANE}")
