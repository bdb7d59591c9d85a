"""Words and figures that the reports share."""

import os


def printable(text: str, keep_lines: bool = False) -> str:
    """A user's text, with whatever could steer a terminal or a CI log spelt out."""
    if keep_lines:
        return "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    # GitHub Actions obeys these wherever a line of its log starts with one, or holds the other.
    if text.lstrip().startswith("::"):
        text = text.replace("::", "\\::", 1)
    return text.replace("##[", "##\\[")


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.00995 else 1}f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_path(path: str) -> str:
    """From the current folder, if it lies within that."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def versions(libraries: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in libraries.items())
