"""Files that a command is about to write."""

from pathlib import Path

from symcrb.errors import ModelError


def require_writable(model: Path, *targets: Path | None) -> None:
    """Find out before the long computation, and leave every file as it is."""
    named = [target for target in targets if target is not None]
    if len({target.resolve() for target in named}) < len(named):
        raise ModelError(f"two outputs would both be written to {named[0]}: give each its own file")
    for target in named:
        existed = target.exists()
        if target.suffix == ".py" or (existed and target.samefile(model)):
            raise ModelError(f"refusing to write to {target}: a model file is never overwritten")
        if target.is_fifo():  # opening and closing it would end its reader
            continue
        try:
            target.open("a").close()
        except OSError as error:
            raise ModelError(f"cannot write {target}: {error.strerror}") from None
        if not existed:
            target.resolve().unlink()
