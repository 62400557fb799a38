"""Number notations. Each is rewritten in Python's syntax for a correctly rounding parser."""

import cmath
import re
from contextlib import suppress
from typing import NamedTuple

import fastnumbers

_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
_MISSING = re.compile(r"[-?.–—]?|n/?a|<na>|[-+]?nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_CURRENCY = re.compile(r"(?:US|R|A|C)?[$€£¥₹₩₽]|\b(?:USD|EUR|GBP|CHF|JPY)\b")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:[,\s'’]\d{3})+|(?:,\d\d)+,\d{3})(?=\.|$)")
_BOOLEANS = {"true": 1.0, "false": 0.0}


class Number(NamedTuple):
    value: complex
    unit: str = ""  # a currency sign, or %
    is_parenthesised: bool = False


def swap_decimal_marks(text: str) -> str:
    """Return `text` with its commas and points exchanged."""
    return text.encode().translate(_SWAPPED_MARKS).decode()  # `str.translate` is much slower.


def is_missing(cell: str) -> bool:
    """Return whether `cell` is blank, a missing-value marker or a spreadsheet's error value."""
    return _MISSING.fullmatch(cell.strip()) is not None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite number with either decimal mark."""
    return fastnumbers.check_float(cell) or bool(parse_number(cell, ".") or parse_number(cell, ","))


def parse_number(cell: str, decimal: str | None) -> Number | None:
    """Return the finite number in `cell`, or None. A `decimal` of None accepts no comma."""
    if decimal is None and "," in cell:
        return None
    text = swap_decimal_marks(cell) if decimal == "," else cell
    unit = ""
    if currency := _CURRENCY.search(text):
        before, after = text[: currency.start()].strip(), text[currency.end() :].strip()
        if before.strip("(+-−") and after.strip(")"):
            return None
        text, unit = before + after, currency[0]
    text = text.strip().lower().replace("−", "-")
    if text in _BOOLEANS:
        return Number(_BOOLEANS[text])
    is_parenthesised = text.startswith("(") and text.endswith(")")
    text = text[1:-1].strip() if is_parenthesised else text
    if text.endswith("%") and not unit:
        text, unit = text[:-1].rstrip(), "%"
    if grouped := _GROUPED.match(text):
        text = re.sub(r"[^-+\d]", "", grouped[0]) + text[grouped.end() :]
    text, number = text.replace("d", "e"), None  # Fortran's exponent
    if fastnumbers.check_float(text) and not (is_parenthesised and text[0] in "+-"):
        if unit == "%":  # Shifting the exponent rounds once; a division would round twice.
            mantissa, _, exponent = text.partition("e")
            text = f"{mantissa}e{float(exponent or 0) - 2:.0f}"
        value = fastnumbers.try_float(text, on_fail=cmath.nan)
        number = Number(-value if is_parenthesised else value, unit, is_parenthesised)
    elif not unit and re.fullmatch(r"[^_]*[\d.][ij]", text):
        with suppress(ValueError):
            number = Number(complex(re.sub(" ?([-+]) ?", r"\1", " ".join(text[:-1].split())) + "j"))
    return number if number and cmath.isfinite(number.value) else None
