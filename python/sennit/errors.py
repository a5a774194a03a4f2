"""The exception that every part of Sennit raises."""

from collections.abc import Iterable


class Error(RuntimeError):
    """A failure, or a refused call.

    Attributes:
        cause: What kind it is, such as "disagreement", "dead" or "invalid_argument".
        ranks: The ranks at fault, numbered as in the message.
    """

    def __init__(self, message: str, cause: str = "system", ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.cause = cause
        self.ranks = list(ranks)
