"""What each PTX instruction that only computes means, as a C expression of `a`, `b`, `c`, `d`."""

import re

_TYPE = re.compile(r"[subf](8|16|32|64)|pred")
_ROUNDINGS = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_TO_WHOLE = {"rzi": "trunc", "rni": "rint", "rmi": "floor", "rpi": "ceil"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY = {
    "mov": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "neg": "-a",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "selp": "c ? a : b",
}
_FLOAT = {
    "abs": "fabs{f}(a)",
    "div": "a / b",
    "fma": "fma{f}(a, b, c)",
    "min": "fmin{f}(a, b)",
    "max": "fmax{f}(a, b)",
    "sqrt": "sqrt{f}(a)",
    "rsqrt": "1 / sqrt{f}(a)",
    "rcp": "1 / a",
    "ex2": "exp2{f}(a)",
    "lg2": "log2{f}(a)",
    "sin": "sin{f}(a)",
    "cos": "cos{f}(a)",
    "copysign": "copysign{f}(b, a)",
}
_INTEGER = {
    "abs": "a < 0 ? -a : a",
    "not": "~a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "div": "b ? ({wide})a / b : -1",
    "rem": "b ? ({wide})a % b : -1",
    "mad": "a * b + c",
    "mul.hi": "({wide})a * b >> {bits}",
    "mad.hi": "(({wide})a * b >> {bits}) + c",
    "mul.wide": "({wide})a * b",
    "mad.wide": "({wide})a * b + c",
    "shl": "b < {bits} ? (u64)a << b : 0",
    "shr": "({wide})a >> (b < {bits} ? b : {bits})",
    "popc": "__builtin_popcountll(a)",
    "clz": "a ? __builtin_clzll(a) - (64 - {bits}) : {bits}",
    "brev": "reversed(a, {bits})",
    "bfind": "a ? 63 - __builtin_clzll(a) : -1",
    "bfind.shiftamt": "a ? __builtin_clzll(a) - (64 - {bits}) : -1",
    "bfe": "c ? ({wide})((u128)(a >> b) << (2 * {bits} - c)) >> (2 * {bits} - c) : 0",
    "bfi": "b ^ ((b ^ (u64)a << c) & (((u128)1 << d) - 1) << c)",
    "prmt": "permute((u64)b << 32 | a, c)",
    "shf.l": "((u64)b << 32 | a) << (c & 31) >> 32",
    "shf.r": "((u64)b << 32 | a) >> (c & 31)",
}
# Operands whose type is not the instruction's.
_OWN_TYPES = {
    "selp": {2: "pred"},
    "shl": {1: "u32"},
    "shr": {1: "u32"},
    "bfe": {1: "u32", 2: "u32"},
    "bfi": {2: "u32", 3: "u32"},
}


def meaning(opcode):
    """The result's type, the types of up to four operands, and the expression."""
    name, *parts = opcode.split(".")
    kinds = [part for part in parts if _TYPE.fullmatch(part)]
    result, kind = kinds[0], kinds[-1]
    operands = [_OWN_TYPES.get(name, {}).get(place, kind) for place in range(4)]
    if name == "cvt":
        text = _conversion(parts, result, kind)
    elif name == "setp" and len(parts) == 2 + ("ftz" in parts):
        result, text = "pred", _comparison(parts[0], kind)
    elif name == "testp":
        result, text = "pred", {"finite": "isfinite(a)", "infinite": "isinf(a)"}[parts[0]]
    elif "cc" in parts or name in ("addc", "subc", "madc"):
        text = _carrying(name, parts, int(kind[1:]))
    elif kind == "pred":
        text = {**_ANY, "not": "!a"}[name]
    elif kind[0] == "f":
        text = {**_ANY, **_FLOAT}[name].format(f="f" * (kind == "f32"))
    else:
        bits, table = int(kind[1:]), {**_ANY, **_INTEGER}
        wide = f"{'s' if kind[0] == 's' else 'u'}{2 * bits}"
        if {"sat", "clamp"} & set(parts):
            raise KeyError(opcode)
        text = table.get(f"{name}.{parts[0]}") or table[name]
        text = text.format(bits=bits, wide=wide)
        if "wide" in parts:
            result = operands[2] = wide
    if "sat" in parts:
        text = f"fmin(fmax({text}, 0), 1)"
    for mode in _ROUNDINGS.keys() & parts:
        text = f"ROUNDED({_ROUNDINGS[mode]}, {result}, {text})"
    if "ftz" in parts and result[0] == "f":
        text = "FLUSHED({})".format(re.sub(r"\b[abc]\b", r"FLUSHED(\g<0>)", text))
    return result, operands, text


def _carrying(name, parts, bits):
    a, b, c = (f"(u128)(u{bits}){letter}" for letter in "abc")
    product = f"(u{bits})({a} * {b} >> {bits * ('hi' in parts)})"
    total = {"add": f"{a} + {b}", "sub": f"{a} - {b}", "mad": f"{product} + {c}"}[name[:3]]
    total += {"addc": " + t->carry", "subc": " - t->carry", "madc": " + t->carry"}.get(name, "")
    return f"carried(t, {total}, {bits})" if "cc" in parts else total


def _comparison(relation, kind):
    if kind[0] != "f":
        return f"a {_RELATIONS[relation]} b"
    if relation in ("nan", "num"):
        return "!" * (relation == "num") + "isunordered(a, b)"
    if relation.endswith("u"):
        return f"isunordered(a, b) || a {_RELATIONS[relation[:2]]} b"
    return f"!isunordered(a, b) && a {_RELATIONS[relation]} b"


def _conversion(parts, result, source):
    whole = next((f"{_TO_WHOLE[part]}(a)" for part in parts if part in _TO_WHOLE), "a")
    if source[0] != "f" or result[0] == "f":
        return f"({result}){whole}"
    bits = int(result[1:]) - (result[0] == "s")
    least = f"-0x1p{bits}" if result[0] == "s" else "0"
    most, within = f"({result}){2**bits - 1}ULL", f"({result})fmax({whole}, {least})"
    nan = f"({result})(1ULL << {int(result[1:]) - 1})" if "64" in source + result else "0"
    return f"a != a ? {nan} : {whole} >= 0x1p{bits} ? {most} : {within}"
