"""Refusing inherited options that a method cannot honour."""

import operator
from typing import Any

from splat_core.errors import UserError


def refuse(config: Any, reason: str, **required: Any) -> None:
    """Each keyword names an option and the only value it may have; write `a__b` for the nested option `a.b`."""
    for name, value in required.items():
        path = name.replace("__", ".")
        if (given := operator.attrgetter(path)(config)) != value:
            raise UserError(f"The option {path.replace('_', '-')} {given} is not supported by this method. {reason}")
