"""The refusal that every reader shares."""


class FormatError(ValueError):
    """Raised for bytes that break their format, before any size that they state is allocated."""


def require_format(condition: object, message: str) -> None:
    if not condition:
        raise FormatError(message)
