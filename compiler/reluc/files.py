"""Writing files so that they appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reluc_core.errors import RelucError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Refuse a path that cannot become a file, before any work is spent on it."""
    path = Path(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise RelucError(f"cannot write {path}: it is not a plain file; name a file instead")
    if not os.path.isdir(path.parent):
        raise RelucError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    return path


@contextmanager
def staged(*paths: PathLike) -> Iterator[list[Path]]:
    """Yield a draft path for each path, and move the drafts into place if the block succeeds.

    A draft has the final name, in a private folder beside it. Anything else written to that
    folder, such as a model's external data, moves too.
    """
    finals = [check_writable(path) for path in paths]
    try:
        with ExitStack() as cleanup:
            drafts = []
            for final in finals:
                folder = tempfile.TemporaryDirectory(prefix=".reluc-", dir=final.resolve().parent)
                drafts.append(Path(cleanup.enter_context(folder), final.name))
            yield drafts
            moves = [
                (file, (final.parent / file.name).resolve())
                for draft, final in zip(drafts, finals, strict=True)
                # A model goes after its external data, so that it never points at nothing.
                for file in sorted(draft.parent.iterdir(), key=draft.__eq__)
                if file.is_file()
            ]
            for file, final in moves:
                _settle(file, final)
            for file, final in moves:
                os.replace(file, final)
    except OSError as error:
        names = ", ".join(map(str, finals))
        raise RelucError(
            f"cannot write {names}: {error.strerror or error}; fix that or choose another place"
        ) from error


def _settle(draft: Path, final: Path) -> None:
    """Get the draft onto the disk, where lack of room shows, with the mode of what it replaces."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if final.exists():
        shutil.copymode(final, draft)
