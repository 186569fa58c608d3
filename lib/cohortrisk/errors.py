"""The errors that a user is meant to read."""


class CohortriskError(Exception):
    """A failure with a complete message, which the command line prints without a traceback."""


class InputError(CohortriskError):
    """Bad input. The message names the file, the place, the cause and the remedy."""
