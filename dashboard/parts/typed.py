"""Numbers as users type them, which is as the pages and the terminal print them."""

import re

# Such as 7, -1, 42,820 or 107.325. At most 18 digits fit numpy's integers.
NUMBER = r"-?(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,18})(?:\.\d+)?|-?\.\d+"

_NOUN = re.compile(r"^\s*(▼\s*)?(call|step|index|ranks?)?\s*", re.IGNORECASE)


def without_noun(text: str) -> str:
    """A text without the word that is printed before a number, as in "call 14"."""
    return _NOUN.sub("", text).strip()


def to_number(text: str) -> float:
    """The value of a text that matches NUMBER."""
    return float(text.replace(",", ""))


def whole_number(text: str) -> int | None:
    """The count in a text such as "42,820" or "step 7"; None if it holds none."""
    digits = without_noun(text)
    if not re.fullmatch(NUMBER, digits):
        return None
    digits = digits.replace(",", "")
    if not digits.isdecimal():
        return None
    return int(digits)
