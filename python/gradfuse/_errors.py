"""What the package raises."""


class Error(Exception):
    """The base of all that follow."""


class InvalidError(Error, ValueError):
    """A model, an input or an argument is wrong."""


class DTypeError(InvalidError, TypeError):
    """An input is no array, or has another dtype than the model's."""


class LimitError(Error, RuntimeError):
    """Something is past a stated limit, or does not fit in memory."""


class UnsupportedError(Error, RuntimeError):
    """An op, a format or a device is not available."""


class InternalError(Error, RuntimeError):
    """A bug in gradfuse."""
