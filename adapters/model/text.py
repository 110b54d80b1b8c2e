"""What a Python string can hold, and no command, file name or database column can."""

import re

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""A NUL, or half a surrogate pair."""
