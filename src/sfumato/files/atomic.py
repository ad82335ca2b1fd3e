"""Writing that either completes or leaves the earlier file as it was."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends well.

    It ends in the same suffixes. Nest several blocks, and no file is replaced until all are
    written.
    """
    given = Path(path).expanduser()
    if given.is_dir():
        raise ValueError(f"{given} is a folder; give the name of a file.")
    if given.exists() and not given.is_file():  # a pipe or a device cannot be replaced
        yield given
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {given.parent} does not exist.")
    temporary = target.with_name(f".{secrets.token_hex(6)}-{given.name[-100:]}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename is None or Path(error.filename) == temporary:
            error.filename = str(given)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def refuse_overwriting(inputs: Iterable[PathLike], outputs: Iterable[PathLike]) -> None:
    """Raise if an output is one of the inputs, under any name."""
    sources = [source for source in inputs if os.path.isfile(source)]
    for output in filter(os.path.isfile, outputs):
        if any(os.path.samefile(source, output) for source in sources):
            raise ValueError(f"The output {output} is also an input; choose another path.")
