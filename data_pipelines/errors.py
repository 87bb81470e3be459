"""The error for anything that the user, and not the program, must put right."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class FileError(InputError):
    """Bad input, in a message that starts with the file's name."""


def one_line(error: BaseException) -> str:
    """The cause of an error, fit to follow a file's name."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    text = getattr(error, "detail", None) or text  # libvips leads with the call that failed.
    return (
        " ".join(dict.fromkeys(map(str.strip, text.splitlines()))).strip() or type(error).__name__
    )


@contextlib.contextmanager
def errors_naming(path: object, failure: str = "failed", *kinds: type[Exception]) -> Iterator[None]:
    """Names the file in an `InputError` that names none yet, and in exceptions of `kinds`."""
    caught: tuple[type[Exception], ...] = (MemoryError, *kinds)
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    except caught as error:
        raise FileError(f"{path}: {failure}: {one_line(error)}") from error


@contextlib.contextmanager
def missing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into the command that installs the library."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not extra:
            raise
        raise InputError(f"{purpose} needs a library: pip install 'cfm-jax[{extra}]'") from error
