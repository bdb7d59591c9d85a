"""Where a kernel's file stands among the user's packages."""

from pathlib import Path


def import_root(file: Path) -> Path:
    """The folder from which a file is imported: that above its outermost package, or its own."""
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    return folder
