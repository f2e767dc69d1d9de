class UserError(ValueError):
    """A mistake that the user can mend. Its message names the file or key, and the remedy."""

    status = 2  # that the command exits with


class Outage(UserError):
    """A bucket or another host has failed. It is nobody's mistake, so the launchers try again."""

    status = 1


def exit_status(error: Exception) -> int:
    return error.status if isinstance(error, UserError) else 2 if isinstance(error, OSError) else 1
