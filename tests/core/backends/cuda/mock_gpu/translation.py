"""Turns PTX into C. A thread is a function that returns where it has to wait, and is resumed."""

import re

from tests.core.backends.cuda.mock_gpu.arithmetic import meaning

_REGIONS = {"shared": "SHARED", "local": "LOCAL", "const": "CONSTANT"}
_FUNCTION = re.compile(
    r"\.(entry|func)\s+(?:\(([^)]*)\))?\s*([\w$]+)\s*\(([^)]*)\)[^{;]*\{(.*?)\n\}\n(?!\s*[\w@{}])",
    re.DOTALL,
)
_VARIABLE = re.compile(
    r"\.(global|const|shared|local) \.align (\d+) \.\w(\d+)\s+([\w$]+)"
    r"(?:\[(\d+)\])?(?: = \{?(.*?)\}?)?;"
)
_SPECIAL = {"%laneid": "t->id % 32", "WARP_SZ": "32"} | {
    f"%{name}.{axis}": f"{'t->' * (name == 'tid')}{name}[{place}]"
    for name in ("tid", "ntid", "ctaid", "nctaid")
    for place, axis in enumerate("xyz")
}
_SOURCE_LANES = {"idx": "{} % 32", "bfly": "lane ^ {}", "down": "lane + {}", "up": "lane - {}"}


def to_c(ptx):
    return _Translation(re.sub(r"\s*//.*", "", ptx) + "\n").source()


class _Translation:
    def __init__(self, ptx):
        self.registers, self.symbols, self.constants = {}, {}, bytearray()
        self.sizes = {"shared": 0, "local": 0}
        for declaration in _VARIABLE.findall(ptx):
            self._declare(*declaration)
        self.functions = {found[2]: found for found in _FUNCTION.findall(ptx)}
        self.labels, self.waits = 0, False

    def source(self):
        lines = []
        for kind, _, name, declared, body in self.functions.values():
            self.function, self.is_entry = name, kind == "entry"
            self.parameters = _names(declared)
            lines.append("start:;" if self.is_entry else f"{name}:;")
            body = re.sub(r"^\s*\.loc\b.*|^\s*[{}]\s*$", "", body, flags=re.MULTILINE)
            lines += map(self._statement, re.sub(r"(\$\w+:)", r"\1;", body).split(";"))
        cases = "".join(f"case {n}: goto resume{n};" for n in range(1, self.labels + 1))
        return "\n".join(
            [
                f"#define REGISTERS {len(self.registers)}",
                *(f"#define {key.upper()}_BYTES {size}" for key, size in self.sizes.items()),
                f"#define WAITS {int(self.waits)}",
                f"static unsigned char constants[] = {{{','.join(map(str, self.constants))}}};",
                '#include "machine.h"',
                "static void resume(Thread *t) {",
                "register Register *x = t->registers; register void *p;",
                f"dispatch: switch (t->label) {{ case 0: goto start; {cases} }}",
                *lines,
                "}",
            ]
        )

    def _declare(self, space, alignment, bits, name, count, values):
        size = int(bits) // 8
        if space in self.sizes:
            self.symbols[name] = start = -(-self.sizes[space] // int(alignment)) * int(alignment)
            self.sizes[space] = start + size * int(count or 1)
        elif values:
            self.constants += bytes(-len(self.constants) % 16)
            region = "((u64)CONSTANT << REGION_SHIFT) + " * (space == "global")
            self.symbols[name] = f"({region}{len(self.constants)})"
            given = b"".join(int(one).to_bytes(size, "little") for one in values.split(","))
            self.constants += given.ljust(size * int(count or 1), b"\0")

    def _statement(self, text):
        text = " ".join(text.split()).lstrip("{} ")
        if not text or text.startswith("."):
            return ""
        if text.endswith(":"):
            return f"{self.function}{text};"
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
        operands = re.findall(r"\{.*?\}|\(.*?\)|[^, ]+", rest)
        name, *parts = opcode.split(".")
        try:
            special = getattr(self, f"_do_{name}", None)
            code = special(parts, *operands) if special else self._compute(opcode, *operands)
        except (KeyError, IndexError) as error:
            raise NotImplementedError(f"the mock GPU lacks `{text}`") from error
        return f"if ({self._read(guard, 'pred')}) {{ {code} }}" if guard else f"{{ {code} }}"

    def _slot(self, name, function=None):
        key = function or self.function, name
        return f"x[{self.registers.setdefault(key, len(self.registers))}]"

    def _read(self, text, kind):
        if text.startswith("!"):
            return f"!{self._read(text[1:], kind)}"
        if text in _SPECIAL or text in self.symbols:
            bits = _SPECIAL.get(text) or self.symbols[text]
        elif text[:2].lower() in ("0f", "0d"):
            bits = f"0x{text[2:]}ULL"
        elif re.match(r"-?\d", text):
            bits = f"{text.rstrip('U')}ULL"
        else:
            return f"{self._slot(text)}.{kind}"
        return f"(Register){{{bits}}}.{kind}" if kind[0] == "f" else f"(({kind})({bits}))"

    def _write(self, name, kind, value):
        """An integer fills the register, since a narrow load may be read as a wider number."""
        return f"{self._slot(name)}.{kind if kind[0] == 'f' else 'u64'} = ({kind})({value});"

    def _compute(self, opcode, destination, *operands):
        result, kinds, expression = meaning(opcode)
        values = dict(zip("abcd", map(self._read, operands, kinds), strict=False))
        filled = re.sub(r"\b[abcd]\b", lambda letter: values[letter[0]], expression)
        return self._write(destination, result, filled)

    def _do_mov(self, parts, destination, source):
        pieces = _list(destination) if "{" in destination else _list(source)
        if len(pieces) == 1:
            return self._compute(f"mov.{parts[0]}", destination, source)
        bits = int(parts[0][1:]) // len(pieces)
        if "{" in source:
            placed = (
                f"(u64){self._read(p, f'u{bits}')} << {n * bits}" for n, p in enumerate(pieces)
            )
            return self._write(destination, "u64", " | ".join(placed))
        writes = (self._write(p, f"u{bits}", f"a >> {n * bits}") for n, p in enumerate(pieces))
        return f"u64 a = {self._read(source, 'u64')};" + "".join(writes)

    def _do_cvta(self, parts, destination, source):
        region = _REGIONS.get(parts[-2], 0)
        moved = f"{self._read(source, 'u64')} {'-' if 'to' in parts else '+'} "
        return self._write(destination, "u64", f"{moved}((u64){region} << REGION_SHIFT)")

    def _pointer(self, parts, place, count, writes):
        base, _, offset = place.strip("[]").partition("+")
        offset, kind = int(offset or 0), parts[-1]
        if "param" in parts and self.is_entry and base in self.parameters:
            bytes_ = f"parameters[{self.parameters.index(base)}] + {offset}"
        elif "param" in parts:
            bytes_ = f"(u8 *)&{self._slot(f'{base}+{offset // 8}')} + {offset % 8}"
        else:
            region = next((_REGIONS[part] for part in parts if part in _REGIONS), None)
            address = f"{self._read(base, 'u64')} + {offset}"
            if region:
                address = f"((u64){region} << REGION_SHIFT) + (u32)({address})"
            bytes_ = f"at(t, {address}, {count} * sizeof({kind}), {writes})"
        return f"p = {bytes_};"

    def _do_ld(self, parts, destination, place):
        names = _list(destination)
        loads = (
            self._write(name, parts[-1], f"(({parts[-1]} *)p)[{n}]") for n, name in enumerate(names)
        )
        return self._pointer(parts, place, len(names), 0) + "".join(loads)

    def _do_st(self, parts, place, source):
        names = _list(source)
        stores = (
            f"(({parts[-1]} *)p)[{n}] = {self._read(name, parts[-1])};"
            for n, name in enumerate(names)
        )
        return self._pointer(parts, place, len(names), 1) + "".join(stores)

    def _do_bra(self, parts, label):
        return f"goto {self.function}{label};"

    def _do_trap(self, parts):
        return "longjmp(fault, TRAP);"

    def _do_ret(self, parts):
        if self.is_entry:
            return "t->state = ENDED; return;"
        return f"t->label = {self._slot('caller')}.u32; goto dispatch;"

    def _do_call(self, parts, results, name, arguments):
        _, returned, _, declared, _ = self.functions[name]

        def pairs(ours, theirs):
            for own, other in zip(_list(ours), _names(theirs), strict=True):
                yield self._slot(f"{own}+0"), self._slot(f"{other}+0", name)

        self.labels += 1
        before = "".join(f"{theirs} = {ours};" for ours, theirs in pairs(arguments, declared))
        after = "".join(f"{ours} = {theirs};" for ours, theirs in pairs(results, returned))
        jump = f"{self._slot('caller', name)}.u32 = {self.labels}; goto {name};"
        return f"{before} {jump} resume{self.labels}:; {after}"

    def _wait(self, state):
        self.labels, self.waits = self.labels + 1, True
        return f"t->state = {state}; t->label = {self.labels}; return; resume{self.labels}:;"

    def _meet_warp(self, offer, mask):
        return f"t->offer = {offer}; t->mask = {self._read(mask, 'u32')}; {self._wait('IN_WARP')}"

    def _do_bar(self, parts, operand):
        return self._meet_warp(0, operand) if "warp" in parts else self._wait("AT_BARRIER")

    def _do_shfl(self, parts, destinations, value, choice, clamp, mask):
        destination, _, valid = destinations.partition("|")
        source = _SOURCE_LANES[parts[1]].format(self._read(choice, "u32"))
        return (
            self._meet_warp(self._read(value, "u32"), mask)
            + f"u32 lane = t->id % 32, source = {source};"
            + self._write(destination, "u32", "offer_of(t, source < 32 ? source : lane)")
            + self._write(valid, "pred", "source < 32")
        )

    def _do_vote(self, parts, destination, vote, mask):
        outcome = {"ballot": "ballot(t)", "any": "ballot(t) != 0"}[parts[1]]
        wait = self._meet_warp(self._read(vote, "pred"), mask)
        return wait + self._write(destination, "u32", outcome)


def _list(text):
    return re.findall(r"[^{}(), ]+", text)


def _names(declared):
    return [one.split()[-1] for one in declared.split(",") if one.strip()]
