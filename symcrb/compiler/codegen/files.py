"""Write generated files: all of them or none, and never over someone's own work."""

import os
from collections.abc import Mapping
from pathlib import Path

from symcrb.compiler.codegen.languages.language import MARK
from symcrb.errors import ModelError


def write(sources: Mapping[str, str], directory: str | os.PathLike, overwrite: bool) -> list[Path]:
    targets = {Path(directory, name): text for name, text in sources.items()}
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in targets}
    try:
        for path in targets:
            if path.is_dir():
                raise ModelError(f"cannot write {path}: it is a directory. Choose another name")
            if os.path.lexists(path) and not overwrite and not _is_generated(path):
                raise ModelError(
                    f"{path} exists, and symcrb did not generate it. Choose another name or "
                    "directory, or ask to overwrite it"
                )
        Path(directory).mkdir(parents=True, exist_ok=True)
        try:
            for path, draft in drafts.items():
                draft.write_text(targets[path] + "\n", encoding="ascii", newline="\n")
            for path, draft in drafts.items():
                if path.exists():  # Python's cache, Octave and make may tell files apart by seconds
                    later = max(draft.stat().st_mtime, path.stat().st_mtime + 1)
                    os.utime(draft, (later, later))
                draft.replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write in {directory}: {error.strerror}") from None
    return list(targets)


def _is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).rstrip().endswith(MARK.encode())
