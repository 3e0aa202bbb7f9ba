"""The one exception that the commands show as a short message, without a traceback."""


class InputError(ValueError):
    """Something the user can put right. The message names the file, key or column."""
