"""Numbers and names, for people to read."""


def formatted(value: float) -> str:
    """Four decimals under 10, and fewer as the number grows."""
    size = abs(value)
    if not (size == 0 or 1e-3 <= size < 1e13):
        return f"{value:.3e}"
    decimals = next((decimals for limit, decimals in ((10, 4), (1000, 2)) if size < limit), 0)
    return f"{value:z,.{decimals}f}"


def printable(text: str) -> str:
    """A control character in a user's text must not act on the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
