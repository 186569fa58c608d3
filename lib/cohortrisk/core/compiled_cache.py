"""This module finds a place for numba's cache where the install and the home folder are both read-only."""

import os
import stat
import sys
from pathlib import Path

_VARIABLE = "NUMBA_CACHE_DIR"


def _can_make(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.access(nearest, os.W_OK) and nearest.is_dir()


def _private_folder() -> Path:
    """Give a folder in which nobody else can write, since the cache holds code that is run."""
    import tempfile

    folder = Path(tempfile.gettempdir(), f"cohortrisk-numba-{os.getuid()}")
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))


def provide_cache() -> None:
    """Point numba at a private temporary folder, if none of the places that it tries can be written."""
    chosen = os.environ.get(_VARIABLE, "")
    # A worker inherits the variable from another host, where the folder may be someone else's.
    inherited = Path(chosen).name.startswith("cohortrisk-numba-")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    places = [Path(__file__).with_name("__pycache__"), *(Path(each).absolute() for each in (home, chosen) if each)]
    if inherited or not any(map(_can_make, places)):
        os.environ[_VARIABLE] = str(_private_folder())
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
