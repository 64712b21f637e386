"""Numbers and lists as people type them. Text that could mean two things is an error that shows both."""

import contextlib
import decimal
import re
from typing import Any

from jaxrl.errors import UsageError

_SUFFIXES = {"k": 3, "m": 6, "b": 9, "g": 9}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\s\u2019])\d{3}(?:(?P=mark)\d{3})*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", re.IGNORECASE)


def literal(text: str) -> Any:
    """A number, truth value or None if the text spells one; otherwise the text. `1e6` is a whole number."""
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    with contextlib.suppress(decimal.InvalidOperation, ValueError):
        number = decimal.Decimal(word)
        whole = number.is_finite() and number.adjusted() < 30 and number == number.to_integral() and "." not in word
        return int(number) if whole else float(number)
    return {"true": True, "false": False, "none": None}.get(word, text)


def whole_number(name: str, text: str) -> Any:
    """As `literal`, for a count, which may also be typed as `20k`, `1.5M` or `1,000,000`."""
    word = text.strip().lower()
    if grouped := _GROUPED.fullmatch(word):
        first, *groups = word.split(grouped["mark"])
        joined = "".join([first, *groups])
        if grouped["mark"] == "." and len(groups) == 1:
            raise UsageError(f"{name}: {text} could mean {joined} or {float(word):g}. Write it without the point.")
        if grouped["mark"] in ", " and not any(group.startswith("0") for group in groups):
            raise UsageError(f"{name} takes one number, and {text} could be a list. If it means {joined}, write that.")
        return literal(joined)
    if short := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmbg])", word):
        return literal(f"{decimal.Decimal(short[1]).scaleb(_SUFFIXES[short[2]]).normalize():f}")
    if isinstance(value := literal(text), str):
        raise UsageError(f"{name} must be a whole number, such as 20000, 20k or 2e4; got {text!r:.60}.")
    return value


def real_number(name: str, text: str) -> Any:
    """As `literal`, with an error that shows how to spell a number."""
    if isinstance(value := literal(text), str):
        like = " or ".join(readings(text)) or "0.001 or 1e-3"
        raise UsageError(f"{name} must be a number, such as {like}; got {text!r:.60}.")
    return value


def readings(text: str) -> list[str]:
    """The plain spellings of the numbers that text with separators or a suffix may stand for."""
    word = text.strip()
    found = [word.replace(",", ".")] if _DECIMAL_COMMA.fullmatch(word) else []
    if grouped := _GROUPED.fullmatch(word):
        found.append(word.replace(grouped["mark"], ""))
    if re.fullmatch(r"\d+(\.\d+)?[kKM]", word):
        found.append(str(whole_number("", word)))
    return found


def items(name: str, text: str) -> list[str]:
    """The values in `64,64` or `[64, 64]`. A comma inside inner brackets separates nothing."""
    word = text.strip()
    inner = bracketed[1] if (bracketed := re.fullmatch(r"[\[(]([^\[(]*|\s*[\[(].*)[\])]", word)) else word
    found = [x.strip() for x in re.findall(r"(?:[\[(][^\])]*[\])]|[^,])+", inner) if x.strip()]
    if odd := next((x for x in found[1:] if re.match(r"0\d", x)), None):
        raise UsageError(
            f"In {name}, a comma separates values, so {text!r:.60} would hold {odd}. Write each number without commas, "
            "as in 1024 or 0.001."
        )
    if re.fullmatch(r"[1-4],\d{3}", word):
        raise UsageError(f"{name}: {word} could be one value or two. Write {word.replace(',', '')} or [{word}].")
    return found
