"""Tells a damaged file from storage that has failed. Only what is known to mean damage counts as damage."""

import errno
import re

import yaml

from ifr_jax.errors import UserError

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_PARSERS_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError, yaml.YAMLError)
# tensorstore raises a ValueError for everything, which begins with a status and ends with any code from below.
_BAD_CONTENT = ("DATA_LOSS", "NOT_FOUND", "OUT_OF_RANGE", "INVALID_ARGUMENT", "FAILED_PRECONDITION")
_NO_SUCH_BYTES = (*_ABSENT, 404, 416)


class Damaged(UserError):
    """The storage answered, and a file is missing or is not what was written."""


def shows_damage(error: Exception) -> bool:
    if isinstance(error, OSError):
        return isinstance(error, FileNotFoundError) or error.errno in _ABSENT
    status = re.match(r"([A-Z_]{7,}): ", str(error))
    codes = re.findall(r"(?:os_error_code|http_response_code)='(\d+)'", str(error))
    answered = (not status or status[1] in _BAD_CONTENT) and all(int(code) in _NO_SUCH_BYTES for code in codes)
    return answered and isinstance(error, _PARSERS_ERRORS)
