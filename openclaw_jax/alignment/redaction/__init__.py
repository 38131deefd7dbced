"""Taking passwords, tokens and keys out of text, and leaving the rest as it is.

A value is a secret because of the name beside it (`names.py`), because of its place in a URL, a
header or a command (`places.py`), or because of how it looks (`looks.py`). detect-secrets knows how
vendors' tokens look. Its other rules are made for source code, and miss most of what people write.
"""

import re
from typing import Any

from openclaw_jax.alignment.redaction import looks, names, places

HIDDEN = "[secret]"


def redacted(text: str) -> str:
    """The text, with `[secret]` in the place of each secret.

    >>> redacted("set DB_PASSWORD=hunter2, and fix the password form")
    'set DB_PASSWORD=[secret], and fix the password form'
    """
    parts, done, plain = [], 0, re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)
    for start, end in sorted([*names.spans(plain), *places.spans(plain), *looks.spans(plain)]):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join(parts) + text[done:]


def redacted_json(value: Any, name: str = "") -> Any:
    """JSON data without secrets. A value's key counts as its name."""
    if isinstance(value, dict):
        return {redacted(key): redacted_json(x, key) for key, x in value.items()}
    if isinstance(value, list):
        return [redacted_json(x, name) for x in value]
    if isinstance(value, str):
        is_named = name and redacted(f"{name}={value}").startswith(f"{name}={HIDDEN}")
        return HIDDEN if is_named else redacted(value)
    return value
