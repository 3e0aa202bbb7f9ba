"""The one exception that the commands show as a short message, without a traceback."""

MISTAKE = "error: "  # Starts its message, in a terminal and in a job's log.


class InputError(ValueError):
    """Something the user can put right. The message names the file, key or column."""
