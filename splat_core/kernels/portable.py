"""Arithmetic that is written once, as plain functions, and compiled by both Numba and Triton.

Such a function takes numbers and tuples of them. It may use operators, `if` on a flag, numeric constants, other such
functions, and the primitives here. It has no early return, and joins conditions with `&`.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import torch

Scalar: TypeAlias = Any
"""A value for each of several Gaussians: lanes in Numba, and a block in Triton. A plain number may stand in."""

# A dialect swaps these for its own. Left as they are, they let the arithmetic run on tensors.
absolute: Any = torch.abs
ceil: Any = torch.ceil
floor: Any = torch.floor
log: Any = torch.log
sqrt: Any = torch.sqrt
where: Any = torch.where
# What these two make of NaN differs between the compilers, so nothing may count on it.
maximum: Any = torch.maximum
minimum: Any = torch.minimum
PRIMITIVES = ("absolute", "ceil", "floor", "log", "sqrt", "where", "maximum", "minimum")


class Dialect:
    """Hands plain functions to one compiler, each as a copy whose global names mean what that compiler needs."""

    def __init__(self, compile_helper: Callable[..., Any], primitives: Mapping[Any, Any]) -> None:
        self._compile_helper, self._primitives = compile_helper, primitives
        self._helpers: dict[Any, Any] = {}
        self._scopes: dict[str, dict[str, Any]] = {}

    def __call__(self, function: Any) -> Any:
        """The compiled function, for kernels to call."""
        if function not in self._helpers:
            self._helpers[function] = self._compile_helper(self.translated(function))
        return self._helpers[function]

    def translated(self, function: Any) -> Any:
        """Whatever it calls must be defined by now."""
        known = function.__globals__
        if function.__module__ not in self._scopes:
            self._scopes[function.__module__] = {"__name__": function.__module__} | self.first_scope(known)
        scope = self._scopes[function.__module__]
        scope.update({name: self.meaning(known[name]) for name in function.__code__.co_names if name in known})
        return FunctionType(function.__code__, scope)

    def first_scope(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """Names that the compiler needs beyond those that a module's functions read."""
        return {}

    def meaning(self, value: Any) -> Any:
        value = self._primitives.get(value, value) if callable(value) else value
        return self(value) if isinstance(value, FunctionType) else value
