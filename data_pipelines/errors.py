"""The error for anything that the user, and not the program, must put right."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def one_line(error: BaseException) -> str:
    """The cause of an error, fit to follow a file's name."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__
