"""This module defines the mapping file, which says which column is which variable, in what unit or codes."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from cohortrisk.clinical.variables import VARIABLES, Coded, Measure
from cohortrisk.core.options import OneOrMore, Spec

UNDECIDED = "?"


def _as_text(value: Any) -> Any:
    """Turn back into text what YAML has read as a number or a truth value."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Answer = bool | Literal["?"] | None


class Column(Spec):
    column: Text = Field(description="The header in the table.")
    unit: str | None = Field(None, description="Of a measurement, such as mmol/L. Needed if it has several.")
    unit_column: Text | None = Field(None, description="The column that gives each row's unit.")
    fasting: Answer = Field(None, description="Confirms that a glucose was measured fasting. A draft asks this.")
    at_baseline: Answer = Field(None, description="Confirms that a diagnosis is not a later one. A draft asks this.")
    codes: dict[Text, Text] = Field({}, description="What each value in the table means, such as 1: M.")
    missing: Annotated[list[Text], OneOrMore] = Field([], description="Values that mean no answer, such as -9.")


def _check_measure(variable: Measure, given: Column) -> None:
    if given.codes:
        raise ValueError(f"{variable.name} is a measurement, so it has no codes. List values to ignore under missing")
    if given.unit_column == UNDECIDED:
        raise ValueError("name the column of its units under unit_column, or give one unit in its place")
    if given.unit is None and (len(variable.units) == 1 or given.unit_column):
        return
    if not variable.unit_named(given.unit or ""):
        stated = "" if given.unit in (None, UNDECIDED) else f", not {given.unit!r}"
        raise ValueError(f"give its unit: one of {', '.join(variable.units)}{stated}")


def _check_coded(variable: Coded, given: Column) -> None:
    if given.unit or given.unit_column:
        raise ValueError(f"{variable.name} has codes, and no unit. Remove it")
    for code, level in given.codes.items():
        if variable.level_named(level) is None:
            stated = "" if level == UNDECIDED else f", not {level!r}"
            raise ValueError(f"say what {code!r} means: {' or '.join(variable.levels)}{stated}")


def _check(name: str, given: Column) -> None:
    variable = VARIABLES.get(name)
    if variable is None:
        raise ValueError(f"is not a canonical variable; those are {', '.join(VARIABLES)}")
    if given.fasting not in (None, True):
        raise ValueError(
            "only fasting glucose can be used. If it is that, write fasting: yes; if not, delete the entry"
        )
    if given.at_baseline not in (None, True):
        raise ValueError(
            "if these people had diabetes at baseline, write at_baseline: yes; if it is the outcome, delete the entry"
        )
    if isinstance(variable, Measure):
        _check_measure(variable, given)
    else:
        _check_coded(variable, given)


class ClinicalMapping(Spec):
    """Columns with canonical names need no entry. Columns that are not named here are kept as they are."""

    description: str = Field("", description="Which table this is for.")
    sample_id: Text | None = Field(None, description="The column of ids, if it is not sample_id.")
    number_rows: str | None = Field(None, description="For a table with no ids: what goes before each row's number.")
    baseline_rows: dict[Text, Text] = Field(
        {}, description="For a table of visits: the value that marks the rows to keep, such as PERIOD: 1."
    )
    variables: dict[str, Column] = Field({}, description="The column of each canonical variable.")
    rename: dict[Text, Text] = Field({}, description="New names for other columns, such as the label.")
    drop: Annotated[list[Text], OneOrMore] = Field([], description="Columns to leave out of the store.")
    keep_others: bool = Field(True, description="Whether to store the columns that this file does not name.")

    @field_validator("variables")
    @classmethod
    def _are_canonical(cls, variables: dict[str, Column]) -> dict[str, Column]:
        problems: list[Any] = []
        for name, given in variables.items():
            try:
                _check(name, given)
            except ValueError as error:
                # Placed at its entry, so that the message can give the line.
                problems.append({"type": "value_error", "loc": (name,), "input": {}, "ctx": {"error": error}})
        if problems:
            raise ValidationError.from_exception_data(cls.__name__, problems)
        return variables

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.sample_id and self.number_rows is not None:
            raise ValueError("give sample_id or number_rows, not both")
        if self.sample_id == UNDECIDED:
            raise ValueError("sample_id is not settled. Give the column that names people, and not their visits")
        if self.number_rows == UNDECIDED:
            raise ValueError(
                "number_rows is not settled. If no person has two rows, give a prefix such as row-; "
                "if a column names people, write sample_id: COLUMN in its place"
            )
        if UNDECIDED in (*self.baseline_rows, *self.baseline_rows.values()):
            raise ValueError("baseline_rows is not settled. Give the column of visits, and its value at baseline")
        for name in self.rename.values():
            if name.lower() in (*VARIABLES, "sample_id"):
                raise ValueError(f"rename cannot make {name}, which would go unchecked. Give it its own entry")
        return self
