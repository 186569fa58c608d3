"""How the variables of a cohort store are declared, and the one that every group has."""

from dataclasses import dataclass

STORE_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Variable:
    name: str
    dims: tuple[str, ...]
    dtype: str
    meaning: str


SAMPLE_ID = Variable("sample_id", ("samples",), "str", "The person's id.")
