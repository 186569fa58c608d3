"""Clinical tables into the store: formats, units, codes, joins and what is refused."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import yaml

import cohortrisk
from cohortrisk import InputError
from cohortrisk.clinical.formats import sources as clinical_sources
from cohortrisk.io import table as table_reader
from helpers import ROOT, cli, close, shared

PEOPLE = pd.DataFrame(
    {
        "sample_id": ["007", "7", "1e3", "NA"],
        "glucose_mg_dl": [90, 101.5, np.nan, 140],
        "age": [30, 45, 60, 52],
        "sex": ["M", "female", "", "F"],
        "smoking": [0, 2, 1, np.nan],
        "family": ["01", "01", "2", ""],
        "case": [0, 1, 0, 1],
    }
)


@pytest.fixture
def imported(tmp_path):
    """Imports tables, each a frame or a file's text, with a mapping if one is given."""

    def run(*tables, mapping=None, **options):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False))
        if mapping is not None:
            options["mapping"] = tmp_path / "mapping.yaml"
            options["mapping"].write_text(mapping if isinstance(mapping, str) else json.dumps(mapping))
        return cohortrisk.import_clinical(paths, tmp_path / "store", overwrite=True, **options).load()

    return run


def check_people(dataset):
    assert list(dataset.sample_id.values) == ["007", "7", "1e3", "NA"]
    assert list(dataset.sex.values) == ["M", "F", "", "F"]
    assert list(dataset.family.values) == ["01", "01", "2", ""]
    for name in ("glucose_mg_dl", "age", "smoking", "case"):
        close(dataset[name], PEOPLE[name])


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx", "european.csv"])
def test_every_format_gives_the_same_store(tmp_path, name):
    path = tmp_path / name
    if name == "european.csv":
        text = PEOPLE.rename(columns={"age": " Age "}).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
        path.write_bytes(f"\ufeffExport of ages\r\n\r\n{text};;;;;;\r\n".encode())
    else:
        {".parquet": PEOPLE.to_parquet, ".xlsx": PEOPLE.to_excel}.get(path.suffix, PEOPLE.to_csv)(path, index=False)
    cli("import", "clinical", path, "--to", tmp_path / "store")
    check_people(cohortrisk.open_cohort(tmp_path / "store"))


def test_a_markdown_fence_is_not_a_person(imported):
    check_people(imported(f"```csv\n{PEOPLE.to_csv(index=False)}```\n"))
    check_people(imported(f"```\n{PEOPLE.assign(simulated=True).to_csv(index=False)}```"))


def test_batches_and_chunks_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "_CELLS_IN_A_BATCH", 7)
    monkeypatch.setattr(clinical_sources, "_CELLS_AT_ONCE", 8)
    monkeypatch.setattr("cohortrisk.io.store.groups.PEOPLE_PER_CHUNK", 3)
    PEOPLE.to_parquet(tmp_path / "t.parquet")
    assert len(list(table_reader.table_batches(tmp_path / "t.parquet", expect=()))) == 4
    dataset = cohortrisk.import_clinical(tmp_path / "t.parquet", tmp_path / "store")
    assert dataset.age.chunks == ((2, 2),)
    check_people(dataset)


@pytest.mark.parametrize(
    ("name", "unit", "given", "stored"),
    [
        ("glucose_mg_dl", "mmol/L", 7.0, 126.1),
        ("triglycerides_mg_dl", "mmol/l", 1.7, 150.6),
        ("hba1c_pct", "mmol/mol", 53, 7.0),
        ("creatinine_mg_dl", "\N{MICRO SIGN}mol/L", 88.4, 1.0),
        ("wbc_per_ul", "1000/uL", 6.5, 6500),
        ("wbc_per_ul", "x10^9/L", 6.5, 6500),
        ("waist_cm", "inches", 40, 101.6),
    ],
)
def test_units_convert(imported, name, unit, given, stored):
    dataset = imported(f"sample_id,x\na,{given}\n", mapping={"variables": {name: {"column": "x", "unit": unit}}})
    close(dataset[name], [stored], 0.05)
    assert "x" not in dataset


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("sample_id,glucose_mg_dl\na,5.1\nb,6.2\n", "glucose_mg_dl has a median of 5.65.*looks like mmol/L"),
        ("sample_id,glucose_mg_dl\na,12.5\n", "implausible for glucose_mg_dl in mg/dL"),
        (
            "sample_id,glucose_mg_dl\na,90\nb,95\nc,5.4\n",
            "line 4: glucose_mg_dl is 5.4, which looks like mmol/L.*mix units",
        ),
        ("sample_id,triglycerides_mg_dl\na,1.2\nb,2\n", "looks like mmol/L"),
        ("sample_id,hba1c_pct\na,38\n", "looks like mmol/mol"),
        ("sample_id,wbc_per_ul\na,6.1\n", "looks like 1000/uL"),
        ("sample_id,creatinine_mg_dl\na,70\n", "looks like umol/L"),
        ("sample_id,age,bmi\na,40,-9\n", "line 2: bmi is -9"),
        ("sample_id,age\na,forty\n", "line 2: age is 'forty'"),
        ("sample_id,age\na,40\nb,41\na,42\n", "4: repeats the sample id 'a'"),
        ("sample_id,age\n,40\n", "line 2: has no sample id"),
        ("sample_id,age\n", "no rows"),
        ("sample_id,age,Age\na,40,41\n", "2 columns named"),
        ("sample_id,age,note,note\na,40,x,y\n", "2 columns named"),
        ("sample_id,height\na,180\n", "none of the clinical variables"),
        ("sample_id,age,sex\na,40,1\nb,40,2\n", "'sex' has '1', '2', which is not among F, M"),
        ('sample_id,note,age\na,"stray,40\nb,fine,41\n', "line 2.*Close its quotation mark"),
        ("sample_id,age\na,\uff14\uff10\n", "not a number"),
    ],
)
def test_what_cannot_be_right_is_refused_by_name(imported, tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        imported(table)
    assert not (tmp_path / "store/clinical").exists()


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("variables:\n  glucose_mg_dl: {column: g}", "line 2, variables.glucose_mg_dl: give its unit"),
        ("variables:\n  glucose_mg_dl: {column: g, unit: g/L}", "mg/dL, mmol/L, not 'g/L'"),
        ("variables:\n  glucose_mg_dl: {column: g, unit: mmol/L}", "g has a median of 95.*looks like mg/dL"),
        ("variables:\n  glucose: {column: g}", "not a canonical variable"),
        ("variables:\n  bmi: {column: weight}", "no column 'weight'"),
        ("variables:\n  sex: {column: s, codes: {1: M}}", "line 3: s is '2', which is not a known code for sex"),
        ("variables:\n  sex: {column: s, codes: {1: M, 2: W}}", "say what '2' means: F or M, not 'W'"),
        ("variables:\n  smoking: {column: s, codes: {1: never}}", "s is '2', which is not a known code"),
        ("rename: {g: glucose_mg_dl}", "would go unchecked"),
    ],
)
def test_a_wrong_mapping_is_refused(imported, mapping, message):
    with pytest.raises(InputError, match=message):
        imported("sample_id,g,s\na,90,1\nb,100,2\n", mapping=mapping)


def test_codes_missing_values_and_other_columns(imported):
    mapping = """
    sample_id: who
    variables:
      hypertension: {column: htn, codes: {1: yes, 2: no}, missing: 9}
      smoking: {column: smokes, codes: {yes: current, no: never}}
      sbp: {column: pressure, unit: mmHg, missing: [-9, refused]}
    rename: {DM 0/1: diabetes}
    drop: name
    """
    table = "who,htn,smokes,pressure,sbp,DM 0/1,name,alcohol\na,1,Yes,120,1,0,x,none\nb,2.0,no,-9,2,1,y,\n"
    dataset = imported(table + "c,9,,refused,3,,z,heavy\n", mapping=mapping)
    assert set(dataset) == {"hypertension", "smoking", "sbp", "sbp as given", "diabetes", "alcohol"}
    nan = np.nan
    expected = {"hypertension": [1, 0, nan], "smoking": [2, 0, nan], "sbp": [120, nan, nan], "alcohol": [0, nan, 3]}
    for name, values in expected.items():
        close(dataset[name], values)


def test_a_note_with_line_breaks_stays_one_cell(imported):
    table = 'sample_id,note,age\na,"seen twice,\n\n""well""",40\nb,5\'10" tall,41\n'
    dataset = imported(table)
    assert list(dataset.note.values) == ['seen twice,\n\n"well"', "5'10\" tall"]
    close(dataset.age, [40, 41])
    with pytest.raises(InputError, match="line 6: age is 400"):
        imported(table + "c,,400\n")


def test_strays_can_be_blanked_unless_they_are_many(imported, tmp_path):
    table = pd.DataFrame({"sample_id": range(300), "glucose_mg_dl": [0, 9999, *[90] * 298]})
    table.to_csv(tmp_path / "t.csv", index=False)
    said = cli("import", "clinical", tmp_path / "t.csv", "--to", tmp_path / "s", "--implausible", "missing").stderr
    assert "1 zeros in glucose_mg_dl" in said and "1 impossible values of glucose_mg_dl" in said
    close(cohortrisk.open_cohort(tmp_path / "s").glucose_mg_dl[:3], [np.nan, np.nan, 90])
    with pytest.raises(InputError, match="30 of the 300 values"):
        imported(table.assign(glucose_mg_dl=[1] * 30 + [90] * 270), implausible="missing")


def test_tables_join_by_id_whether_they_add_people_or_columns(imported):
    dataset = imported(
        "sample_id,age\na,30\nb,40\n", "sample_id,bmi,x\nb,25,u\nc,30,v\n", "sample_id,age\nc,50\nb,40\n"
    )
    assert list(dataset.sample_id.values) == ["a", "b", "c"] and list(dataset.x.values) == ["", "u", "v"]
    close([dataset.age, dataset.bmi], [[30, 40, 50], [np.nan, 25, 30]])
    for second, message in (
        ("sample_id,age\n01,31\n", "gives '01' 31.0 for age, and an earlier table gives 30.0"),
        ("sample_id,bmi\n1,25\n", "dropped leading zeros"),
        ("sample_id,bmi\np1,25\n", "no sample id in common"),
    ):
        with pytest.raises(InputError, match=message):
            imported("sample_id,age\n01,30\n", second)


def test_a_draft_is_written_once_and_leaves_open_what_it_cannot_know(tmp_path):
    table, draft = tmp_path / "t.csv", tmp_path / "store.mapping.yaml"
    table.write_text('Patient ID,FPG_final,FPG,"Sex (1=M)",HbA1c (mmol/mol)\na,7.5,5.1,1,38\nb,5,5.5,2,40\n')
    command = "import", "clinical", table, "--to", tmp_path / "store"
    assert str(draft) in cli(*command, code=2).stderr
    assert yaml.safe_load(draft.read_text()) == {
        "sample_id": "Patient ID",
        "variables": {
            "glucose_mg_dl": {"column": "FPG", "unit": "mmol/L"},
            "hba1c_pct": {"column": "HbA1c (mmol/mol)", "unit": "mmol/mol"},
            "sex": {"column": "Sex (1=M)", "codes": {"1": "?", "2": "?"}},
        },
    }
    with pytest.raises(InputError, match="say what '1' means"):
        cohortrisk.import_clinical(table, tmp_path / "store", mapping=draft)
    draft.write_text(edited := draft.read_text().replace('"?"', "M", 1).replace('"?"', "F"))
    with pytest.raises(InputError, match="is there already"):
        cohortrisk.import_clinical(table, tmp_path / "store")
    assert draft.read_text() == edited
    assert list(cohortrisk.import_clinical(table, tmp_path / "store", mapping=draft).sex.values) == ["M", "F"]


def test_nhanes_transport_files_give_the_values_of_its_joined_table(tmp_path):
    sources = sorted(shared("data/clinical/nhanes_2017_2018").iterdir())
    with pytest.raises(InputError, match="draft"):
        cohortrisk.import_clinical(sources, tmp_path / "store")
    draft = tmp_path / "store.mapping.yaml"
    draft.write_text(draft.read_text().replace('"?"', "M", 1).replace('"?"', "F"))
    dataset = cohortrisk.import_clinical(sources, tmp_path / "store", mapping=draft)
    joined = pd.read_csv(shared("data/clinical/nhanes_2007_2018_18vars.csv"), dtype={"seqn": "str"})
    joined = joined[joined["cycle_start"] == 2017]
    ours = dataset.sel(sample_id=list(joined["seqn"]))
    close([ours.glucose_mg_dl, ours.hba1c_pct, ours.age], joined[["fasting_glucose_mg_dl", "hba1c_pct", "age"]].T)
    assert list(ours.sex.values) == list(joined["sex"])
    assert np.nanmin(dataset.age) == 0
    whole = sources[-1].read_bytes()
    for content in (whole[:-1000], whole[:-160], gzip.compress(whole)[:-500], whole[:400]):
        (tmp_path / "cut.xpt").write_bytes(content)
        with pytest.raises(InputError, match="not a whole SAS transport file"):
            table_reader.read_table(tmp_path / "cut.xpt", expect=["SEQN"])


def test_the_draft_for_nagala_names_the_shipped_mappings_columns(tmp_path):
    with pytest.raises(InputError, match="draft"):
        cohortrisk.import_clinical(shared("data/clinical/nagala_okamura2019.csv"), tmp_path / "n")
    drafted, shipped = (
        {
            name: (entry["column"], entry.get("unit"))
            for name, entry in yaml.safe_load(path.read_text())["variables"].items()
        }
        for path in (tmp_path / "n.mapping.yaml", ROOT / "jobs/mappings/nagala.yaml")
    )
    assert drafted == shipped | {"bmi": (shipped["bmi"][0], "kg/m2")}


def test_purge_deletes_people_and_damage_is_noticed(imported, tmp_path):
    imported(PEOPLE.assign(sample_id=["a", "withdrawn", "c", "d"]))
    store = tmp_path / "store"
    (tmp_path / "gone.txt").write_text("withdrawn\n")
    left = cohortrisk.purge(store, tmp_path / "gone.txt")
    close(left.age, [30, 60, 52])
    assert list(left.family.values) == ["01", "2", ""]
    assert not any(b"withdrawn" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    (store / "clinical/age/c/0").unlink()
    with pytest.raises(InputError, match="is missing"):
        cohortrisk.open_cohort(store).age.load()


def test_a_refused_import_leaves_no_copy_of_the_table(imported, tmp_path):
    check_people(imported(PEOPLE))
    with pytest.raises(InputError, match="repeats"):
        imported(PEOPLE.assign(sample_id="twice"))
    check_people(cohortrisk.open_cohort(tmp_path / "store"))
    assert not list((tmp_path / "store").rglob("*.parquet"))


def test_impute_stores_filled_values_with_masks(imported, tmp_path):
    imported(PEOPLE.assign(triglycerides_mg_dl=[50, 200, np.nan, 100]))
    filled = cohortrisk.impute(tmp_path / "store", out=tmp_path / "own")
    close(filled.glucose_mg_dl, [90, 101.5, 110.5, 140])
    close([filled.triglycerides_mg_dl, filled.sex_male], [[50, 200, 100, 100], [1, 0, 1 / 3, 0]])
    close([filled.glucose_mg_dl_mask, filled.diabetic_range], [[0, 0, 1, 0], [0, 0, 0, 1]])
    (tmp_path / "one.txt").write_text("1e3\n")
    alone, together = (
        cohortrisk.impute(tmp_path / "store", out=tmp_path / name, models="t2d-clinical", **options)
        for name, options in (("alone", {"keep": tmp_path / "one.txt"}), ("together", {}))
    )
    assert list(alone.sample_id.values) == ["1e3"] and together.bmi_mask.all()
    close(alone.glucose_mg_dl, together.glucose_mg_dl[2:3])
    assert 85 < float(alone.glucose_mg_dl[0]) < 92
