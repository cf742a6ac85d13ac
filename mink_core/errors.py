"""The exception that the commands report as a one-line message, without a traceback."""


class InputError(ValueError):
    """A file, option or configuration value from the user is invalid. The message names it and gives the cause."""
