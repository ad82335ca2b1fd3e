"""Writing that either completes or leaves the earlier files as they were."""

import errno
import os
import secrets
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes. It becomes `path` if all ends well."""
    with replacing_together([path]) as (temporary,):
        yield temporary


@contextmanager
def replacing_together(
    paths: Sequence[PathLike], stale: Sequence[PathLike] = ()
) -> Iterator[list[Path]]:
    """Yield a temporary path for each path. Either all take their places, or none does.

    `stale` names files of an earlier run that this one does not write. They go at the same time.
    """
    given = [Path(path).expanduser() for path in paths]
    with _unwinding_on_termination(), ExitStack() as stack:
        staged = [stack.enter_context(_temporary_for(path)) for path in given]
        yield staged
        moves = {old.resolve(): new for old, new in zip(given, staged, strict=True) if old != new}
        for temporary in moves.values():
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        if stale or len(moves) > 1:
            _swap(moves, [Path(path).expanduser() for path in stale])
        else:
            for target, temporary in moves.items():
                temporary.replace(target)


@contextmanager
def _temporary_for(given: Path) -> Iterator[Path]:
    mode = None  # from one look, since another run may be swapping the file
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = given.stat().st_mode
    if mode and stat.S_ISDIR(mode):
        raise ValueError(f"{given} is a folder; give the name of a file.")
    if mode and not stat.S_ISREG(mode):  # a pipe or a device cannot be replaced
        yield given
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {given.parent} does not exist.")
    if mode and not mode & 0o222:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(given))
    temporary = _hidden_beside(target, given.name)
    try:
        temporary.touch(exist_ok=False)
        if mode:
            temporary.chmod(stat.S_IMODE(mode))
        yield temporary
    except OSError as error:
        if error.filename is None or Path(error.filename) == temporary:
            error.filename = str(given)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _hidden_beside(target: Path, name: str) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}-{name[-100:]}")


def _swap(moves: dict[Path, Path], leftovers: list[Path]) -> None:
    """The earlier files step aside first, which a locked one refuses, and return on a failure."""
    aside = {path: _hidden_beside(path, path.name) for path in [*moves, *leftovers]}
    with _one_writer(next(iter(aside)).parent):
        try:
            for path in filter(Path.is_file, aside):
                path.replace(aside[path])
            for target, temporary in moves.items():
                temporary.replace(target)
        except BaseException:
            for path, earlier in aside.items():
                if earlier.exists():
                    earlier.replace(path)
                elif path in moves and not moves[path].exists():
                    path.unlink()
            raise
        with ExitStack() as stack:  # goes on through an interruption
            for earlier in aside.values():
                stack.callback(earlier.unlink, missing_ok=True)


@contextmanager
def _one_writer(folder: Path) -> Iterator[None]:
    """Two runs that end at once take turns, where the file system can lock a folder."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """By default these signals end the process on the spot, and temporary files would stay."""
    with ExitStack() as stack:
        for name in (
            ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
        ):
            if (number := getattr(signal, name, None)) and signal.getsignal(
                number
            ) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def refuse_overwriting(inputs: Iterable[PathLike], outputs: Iterable[PathLike]) -> None:
    """Raise if an output is one of the inputs, under any name."""
    sources = [source for source in inputs if os.path.isfile(source)]
    for output in filter(os.path.isfile, outputs):
        if any(os.path.samefile(source, output) for source in sources):
            raise ValueError(f"The output {output} is also an input; choose another path.")
