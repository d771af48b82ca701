"""Keeping text from a trace from acting on the terminal, page or viewer that shows it."""


def plain(text: str) -> str:
    r"""The text with its control characters, line breaks and direction marks spelled out: \x1b."""
    if text.isprintable():
        return text
    return "".join(map(_spelled, text))


def _spelled(char: str) -> str:
    """A character itself if it prints, or else its escape in Python."""
    if char.isprintable():
        return char
    return ascii(char)[1:-1]
