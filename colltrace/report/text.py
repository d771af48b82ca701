"""Keeping text from a trace from acting on a terminal."""


def plain(text: str) -> str:
    """Spell out control characters, line breaks and direction marks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
