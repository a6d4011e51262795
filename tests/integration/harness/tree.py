"""Where things are, and a copy of the build that any user can run."""

import os
import shutil
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("UROCE_BUILD_DIR", SOURCE / "build")).resolve()
# Outside material, such as other implementations' captures. It may be absent.
SHARED = SOURCE.parent / "shared"


def _copy_missing(path: Path, copy: Path) -> None:
    """An earlier test may have asked for a part of the folder, and may still be running it."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        for entry in path.iterdir():
            _copy_missing(entry, copy / entry.name)
    elif not (copy.exists() or copy.is_symlink()):
        shutil.copy(path, copy, follow_symlinks=False)


class Stage:
    """Holds copies of the build's files, because the checkout may be closed to other users."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._added: set[Path] = set()
        self.uroce = self.add(BUILD / "bin/uroce")
        self.add(BUILD / "lib/uroce")

    def add(self, path: Path) -> Path:
        """Copies a file or folder of the build or the checkout, once, and returns the copy."""
        if path.is_relative_to(BUILD):
            copy = self.folder / path.relative_to(BUILD)
        else:
            copy = self.folder / "source" / path.relative_to(SOURCE)
        if path not in self._added:
            self._added.add(path)
            _copy_missing(path.resolve(), copy)
            for entry in [self.folder, *self.folder.rglob("*")]:
                if not entry.is_symlink():
                    entry.chmod(0o755)
        return copy
