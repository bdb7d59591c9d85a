"""Where a kernel's file stands among the user's packages."""

from pathlib import Path


def import_root(file: Path) -> Path:
    """The folder above its outermost package, or its own if it is in none."""
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    return folder
