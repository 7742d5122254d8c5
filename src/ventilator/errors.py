"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches

PLUGIN_HINT = " Or name its file with --plugin."


class UserError(Exception):
    """Something that the user can put right. The command line prints it without a traceback."""


class Diverged(UserError):
    """The loss stopped being finite."""


class OutOfTime(Exception):
    """The deadline passed. All progress is saved."""


def describe_unknown(kind: str, name: object, choices: Iterable[object], hint: str = "") -> UserError:
    names = list(map(str, choices))
    guess = "".join(f" Did you mean {close!r}?" for close in get_close_matches(str(name), names, n=1, cutoff=0.75))
    return UserError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(names)}.{hint}")


def explain_error(error: BaseException) -> str | None:
    """One line for a failure that is not a bug of ours; None for a bug, which keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    # torch reports exhausted memory as a RuntimeError, worded differently on each device.
    if isinstance(error, MemoryError) or any(s in str(error) for s in ("out of memory", "can't allocate memory")):
        return (
            "Out of memory. Finished work is kept: repeat the command with fewer --workers, "
            "or start a new run with a smaller --batch-size or --width."
        )
    return None
