"""The error that users can act on."""


class AdventrtError(Exception):
    """Bad input, or something missing on this machine. The message names the cause and the fix."""


def reason(error: BaseException) -> str:
    """The first line of a library's error, short enough to quote in ours."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return str(text).strip().splitlines()[0][:240]
