"""Units in each row, pressures in their order, and the questions that a drafted mapping asks."""

import numpy as np
import pandas as pd
import pytest
import yaml

import cohortrisk
from cohortrisk import InputError
from helpers import close

HEALTHY = pd.DataFrame({"sample_id": range(300), "glucose_mg_dl": 90.0, "sbp": 120.0, "dbp": 80.0})


@pytest.fixture
def imported(tmp_path):
    def run(table, mapping=None, **options):
        (tmp_path / "t.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        if mapping is not None:
            options["mapping"] = tmp_path / "mapping.yaml"
            options["mapping"].write_text(mapping)
        return cohortrisk.import_clinical(tmp_path / "t.csv", tmp_path / "store", overwrite=True, **options).load()

    return run


@pytest.mark.parametrize(
    ("header", "mapping"),
    [
        ("glucose_mg_dl,glucose_unit", None),
        ("glucose_mg_dl,Glucose Units", None),
        ("glucose_mg_dl,unit_of_glucose_mg_dl", None),
        ("glucose_mg_dl,unit", None),
        ("glucose_mg_dl,Einheit", None),
        ("LBORRES,LBORRESU", "variables: {glucose_mg_dl: {column: LBORRES, unit: mg/dL}}"),
        ("lab7,lab7Unit", "variables: {glucose_mg_dl: {column: lab7, unit: mg/dL}}"),
        ("lab7,u", "variables: {glucose_mg_dl: {column: lab7, unit_column: u}}"),
    ],
)
def test_each_row_is_read_in_its_own_unit(imported, header, mapping):
    dataset = imported(f"sample_id,{header}\na,5.4,mM\nb,15.1,MMOL/l\nc,98,mg%\nd,,\ne,NA,unknown\n", mapping)
    # Glucose has 180.16 grams in a mole.
    close(dataset.glucose_mg_dl, [5.4 * 18.016, 15.1 * 18.016, 98, np.nan, np.nan], 0.03)
    assert list(dataset) == ["glucose_mg_dl"]


def test_other_measures_have_their_own_columns_of_units(imported):
    header = "sample_id,hba1c_pct,hba1c_unit,sbp,dbp,bp_unit,follow_up_glucose_mg_dl,follow_up_glucose_unit"
    rows = "a,53,mmol/mol,16,10,kPa,7,mmol/L,ward 3,cm\nb,5.5,%,130,85,mm[Hg],99,,ward 4,in\n"
    dataset = imported(f"{header},unit,height_unit\n{rows}")
    close([dataset.hba1c_pct, dataset.sbp, dataset.dbp], [[7, 5.5], [120, 130], [75, 85]], 0.02)
    close(dataset.follow_up_glucose_mg_dl, [126.1, 99], 0.02)
    assert list(dataset.unit.values) == ["ward 3", "ward 4"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"glucose_mg_dl": [15.1] + [90] * 299}, "line 2: glucose_mg_dl is 15.1, which looks like mmol/L.*mix units"),
        ({"glucose_mg_dl": [5.4] + [90] * 299}, "mix units"),
        ({"glucose_mg_dl": [15.1] + [90] * 299, "glucose_unit": "mg/dL"}, "mix units"),
        ({"hba1c_pct": [75] + [5.5] * 299}, "hba1c_pct is 75, which looks like mmol/mol"),
        ({"triglycerides_mg_dl": [1.7] + [150] * 299}, "is 1.7, which looks like mmol/L"),
        ({"waist_cm": [32] + [90] * 299}, "is 32, which looks like inches"),
        ({"waist_cm": [38] * 9 + [90] * 291}, "9 of the 300 values of waist_cm look like another unit"),
        ({"alt_u_l": [0.4] * 9 + [25] * 291}, "mix units"),
        ({"glucose_unit": "mmol/L"}, "median of 90.*looks like mg/dL"),
        ({"glucose_unit": ["g/L"] + ["mg/dL"] * 299}, "line 2: glucose_unit is 'g/L', which is not a unit"),
        ({"triglycerides_mg_dl": 150, "unit": "mg/dL"}, "unit could give the units of"),
        ({"sbp": 80, "dbp": 120}, r"dbp \(120\) is above sbp \(80\), as in 300 of 300 rows"),
        ({"sbp": [80] * 9 + [120] * 291, "dbp": [120] * 9 + [80] * 291}, "swapped"),
    ],
)
def test_mixed_units_and_swapped_pressures_are_no_strays(imported, columns, message):
    with pytest.raises(InputError, match=message):
        imported(HEALTHY.assign(**columns), implausible="missing")


def test_a_few_inverted_pressures_among_many_are_blanked(imported):
    table = HEALTHY.assign(sbp=[89] * 2 + [120] * 298, dbp=[91] * 2 + [80] * 298)
    dataset = imported(table)
    close([dataset.sbp[1:3], dataset.dbp[1:3]], [[np.nan, 120], [np.nan, 80]])
    with pytest.raises(InputError, match=r"line 2: dbp.*2 of 5 rows.*swapped"):
        imported(table[:5])


def test_a_glucose_whose_row_says_it_was_not_fasting_is_left_out(imported):
    table = "sample_id,glucose_mg_dl,Fasting\na,90,yes\nb,140,No\nc,95,\nd,150,non-fasting\n"
    close(imported(table).glucose_mg_dl, [90, np.nan, 95, np.nan])
    with pytest.raises(InputError, match="line 3: Fasting is '2'"):
        imported(table.replace("No", "2"))
    close(imported(table, "drop: Fasting").glucose_mg_dl, [90, 140, 95, 150])


@pytest.mark.parametrize(
    ("header", "fasting", "fed"),
    [("non_fasting", 0, 1), ("Glucose type", "Fasting", "Random"), ("fasting_hours", 8, 2)],
)
def test_other_ways_to_say_who_was_fasting(imported, header, fasting, fed):
    close(imported(f"sample_id,glucose_mg_dl,{header}\na,90,{fasting}\nb,140,{fed}\n").glucose_mg_dl, [90, np.nan])


def test_a_glucose_that_is_very_low_in_one_unit_and_very_high_in_the_other_gives_no_risk(imported, tmp_path):
    table = HEALTHY[:9].assign(glucose_mg_dl=[21, 33] + [90] * 7, age=50, bmi=25, sex="F", triglycerides_mg_dl=99)
    close(imported(table).glucose_mg_dl[:3], [np.nan, np.nan, 90])
    outcomes = cohortrisk.score(tmp_path / "store", "t2d-clinical")["t2d-clinical_outcome"]
    assert list(outcomes[:3]) == ["too_much_missing", "too_much_missing", "scored"]


@pytest.mark.parametrize(("header", "value"), [("glucose_unit", "mg/dL"), ("fasting", "no")])
def test_a_column_that_describes_another_tables_values_is_not_passed_over(tmp_path, header, value):
    (tmp_path / "a.csv").write_text("sample_id,glucose_mg_dl\na,90\n")
    (tmp_path / "b.csv").write_text(f"sample_id,{header}\na,{value}\n")
    with pytest.raises(InputError, match=f"{header} seems to describe glucose_mg_dl"):
        cohortrisk.import_clinical([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "store")


@pytest.mark.parametrize(("baseline", "later"), [("010", "8"), ("2020-01-01", "2021-01-01"), ("1:30", "90")])
def test_a_mappings_values_are_read_as_they_are_typed(imported, baseline, later):
    table = f"sample_id,visit,age\na,{later},60\na,{baseline},50\n"
    close(imported(table, f"baseline_rows:\n  visit: {baseline}\n").age, [50])


def test_diabetes_that_is_known_at_baseline_is_asked_about(imported, tmp_path):
    draft = yaml.safe_load(drafted(imported, tmp_path, "sample_id,age,diabetes,known_diabetes\na,50,1,0\nb,60,1,1\n"))
    assert draft["variables"]["diabetes_at_baseline"]["column"] == "known_diabetes"


def drafted(imported, tmp_path, table):
    with pytest.raises(InputError, match="A draft is now in"):
        imported(table)
    return (tmp_path / "store.mapping.yaml").read_text()


VISITS = """RANDID,AGE,SYSBP,DIABP,CURSMOKE,DIABETES,GLUCOSE,PERIOD
2448,39,106,70,0,0,77,1
2448,52,121,66,0,1,192,3
6238,52,105,69.5,0,0,86,2
6238,46,121,81,1,1,76,1
"""


def test_a_draft_for_a_table_of_visits_asks_each_question_until_it_is_answered(imported, tmp_path):
    draft = drafted(imported, tmp_path, VISITS)
    proposed = yaml.safe_load(draft)
    assert (proposed["sample_id"], proposed["baseline_rows"]) == ("RANDID", {"PERIOD": "?"})
    answers = {
        'fasting: "?"': ("only fasting glucose", "fasting: yes"),
        '{"0": "?", "1": "?"}': ("say what '0' means", "{0: never, 1: current}"),
        'at_baseline: "?"': ("if it is the outcome", "at_baseline: yes"),
        '"PERIOD": "?"': ("baseline_rows is not settled", "PERIOD: 1"),
    }
    for question, (message, answer) in answers.items():
        with pytest.raises(InputError, match=message):
            imported(VISITS, draft)
        draft = draft.replace(question, answer)
    dataset = imported(VISITS, draft)
    assert list(dataset.sample_id.values) == ["2448", "6238"]
    stored = dataset[["age", "sbp", "dbp", "smoking", "diabetes_at_baseline", "glucose_mg_dl"]].to_array()
    close(stored, [[39, 46], [106, 121], [70, 81], [0, 2], [0, 1], [77, 76]])
    for wrong, message in ((("fasting: yes", "fasting: no"), "delete the entry"), (("D: 1", "D: 0"), "no row has")):
        with pytest.raises(InputError, match=message):
            imported(VISITS, draft.replace(*wrong))


@pytest.mark.parametrize(
    ("header", "expected", "message"),
    [
        ("n,m", {"number_rows": "?"}, "number_rows is not settled"),
        ("Visit ID,m", {"sample_id": "?"}, "sample_id is not settled"),
        ("Record ID,PatientID", {"sample_id": "PatientID", "baseline_rows": {"?": "?"}}, "baseline_rows is not"),
        ("id,RANDID", {"sample_id": "RANDID", "baseline_rows": {"?": "?"}}, "baseline_rows is not"),
    ],
)
def test_a_draft_never_decides_that_rows_are_people(imported, tmp_path, header, expected, message):
    table = f"{header},SystolicBP,FPG,FPG unit,Random glucose\n1,7,120,5.5,mmol/L,140\n2,7,130,99,mg/dL,150\n"
    draft = drafted(imported, tmp_path, table)
    assert yaml.safe_load(draft) == expected | {
        "variables": {
            "glucose_mg_dl": {"column": "FPG", "unit_column": "FPG unit"},
            "sbp": {"column": "SystolicBP", "unit": "mmHg"},
        }
    }
    with pytest.raises(InputError, match=message):
        imported(table, draft)
