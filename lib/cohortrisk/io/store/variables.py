"""This module says how the variables of a store are declared, and declares the one that every group has."""

from dataclasses import dataclass

STORE_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Variable:
    name: str
    dims: tuple[str, ...]
    dtype: str
    meaning: str


SAMPLE_ID = Variable("sample_id", ("samples",), "str", "The person's id.")
