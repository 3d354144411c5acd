"""Numbers and names, for people to read."""


def formatted(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.3e}"


def printable(text: str) -> str:
    """A control character in a user's text must not act on the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
