"""What a call is: the same from VCF text, plain gzip, BCF, many one-person files, VCF Zarr and a store."""

import gzip
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cohortrisk import InputError, import_genotypes, score
from helpers import DS, GP, ROOT, close, match_log, plink_sums, tool, write_vcf, write_weights
from test_formats import certain, write_bgen, write_vcf_zarr

TYPES = {"Integer": "DP MIN_DP GQ AD LAD LAA LA", "Float": "DS GP HDS AP AP1 AP2", "String": "FT LGT"}
NONE = np.nan


def declared(layout):
    return [
        f'##FORMAT=<ID={name},Number=.,Type={kind},Description="">'
        for kind, names in TYPES.items()
        for name in names.split()
        if name in layout.split(":")
    ]


@pytest.mark.parametrize(
    ("chrom", "alt", "layout", "calls", "expected"),
    [
        (1, "G", "GT:DP", "0/0:0 0/1:9 1/1:. 0/0:07 ./.:0", [NONE, 1, 2, 0, NONE]),
        (1, "G", "GT:AD", "0/0:0,0 0/1:3,4 1/1:0,1", [NONE, 1, 2]),
        (1, "G", "GT:AD:DP", "0/0:0,0:30 0/1:3,4:0 0/0:0,0:.", [0, 1, NONE]),
        (1, "G", "GT:GQ", "0/0:0 0/1:30", [NONE, 1]),
        (1, "G", "GT:DP:MIN_DP", "0/0:9:0 0/1:9:.", [NONE, 1]),
        (1, "G", "GT:FT", "0/1:PASS 0/1:LowGQ 1/1:. 1/1:a;b 1/1", [1, NONE, 2, NONE, 2]),
        (1, "G", "GT:DS:FT", "0/1:0.9:PASS 0/1:0.9:LowGQ", [0.9, NONE]),
        (1, "G", "GT:DS:DP", "0/1:0.9:0 0/0:0.1:3", [0.9, 0.1]),
        (1, "G", "GT:HDS", "0|1:0.25,0.5 0|0:0,0.125", [0.75, 0.125]),
        (1, "G", "GT:AP", "0|1:0.25,0.5 1|1:1,1", [0.75, 2]),
        (1, "T,G", "GT:AP1:AP2", "0|2:0.5,0.25:0,1 1|1:1,0:0.75,0.125", [1.25, 0.125]),
        (1, "G", "GT:GP", "0/1:10,0.9691,10 0/0:0,99,990 0/1:0.1,0.7,0.2", [1, 0, 1.1]),
        (1, "T,C,G", "LGT:LAA", "0/1:3 1/2:1,3 0/0:. 1/1:2 ./.:3", [1, 1, 0, 0, NONE]),
        (1, "T,G", "LGT:LA:LAD", "1/1:0,2:0,9 0/1:0,1:4,4 0/0:0:0", [2, 0, NONE]),
        ("X", "G", "GT:HDS", "1:0.75 0|1:0.25,0.5", [1.5, 0.75]),
        ("X", "G", "DS:HDS", "0.75:0.75 0.75:0.25,0.5", [1.5, 0.75]),
        ("X", "G", "GT:DS", ".:0.5 ./.:0.5", [1, 0.5]),
        ("Y", "G", "GT", "1 0 1/1", [1, 0, 1]),
        ("MT", "G", "GT:DS", "1:0.75 0/1:1", [0.75, 0.5]),
    ],
)
def test_every_reader_agrees_on_a_call(tmp_path, chrom, alt, layout, calls, expected):
    def written(name, samples, cells):
        return write_vcf(tmp_path / name, samples, [(chrom, 5, ".", "A", alt, cells, layout)], declared(layout))

    calls = calls.split()
    samples, model = [f"p{n}" for n in range(len(calls))], write_weights(tmp_path / "w.txt", [(chrom, 5, "G", "A", 1)])
    vcf, apart = (
        written("c.vcf", samples, calls),
        [written(f"{s}.vcf", [s], [c]) for s, c in zip(samples, calls, strict=True)],
    )
    tool("bcftools", "view", vcf, "-o", tmp_path / "c.bcf")
    (tmp_path / "c.vcf.gz").write_bytes(gzip.compress(vcf.read_bytes()))
    import_genotypes(vcf, tmp_path / "store")
    for source in (vcf, tmp_path / "c.vcf.gz", tmp_path / "c.bcf", apart, tmp_path / "store"):
        close(score(source, model)["w"], expected, 1e-4)


def test_in_a_callers_file_of_one_person_filter_is_the_calls_own(tmp_path):
    records = [(1, n, ".", "A", "G", "0/1:30", "GT:DP") for n in range(1, 5)]
    lines = write_vcf(
        tmp_path / "c.vcf", "a", records, [*declared("DP"), "##FILTER=<ID=LowGQX>", "##FILTER=<ID=RefCall>"]
    )
    text = lines.read_text()
    for name in ("PASS", "LowGQX", "RefCall"):
        text = text.replace("G\t.\t.\t", f"G\t.\t{name}\t", 1)
    lines.write_text(text)
    tool("bcftools", "view", lines, "-o", tmp_path / "c.bcf")
    for name in ("c.vcf", "c.bcf"):
        close(import_genotypes(tmp_path / name, tmp_path / f"{name}.zarr").call_dosage[:, 0], [1, NONE, 1, 1])


def test_hard_calls_never_stand_in_for_dosages_in_silence(tmp_path):
    records = [(1, 5, ".", "A", "G", "0/1:0.9 0/1:.", "GT:DS"), (1, 9, ".", "A", "G", "1/1 ./.")]
    model = write_weights(tmp_path / "w.txt", [(1, 5, "G", "A", 1), (1, 9, "G", "A", 1)])
    notes = score(write_vcf(tmp_path / "c.vcf", "ab", records, [DS]), model).attrs["run"]["notes"]
    assert "2 genotypes have no dosage in a file of dosages, so their hard calls were used." in notes
    with pytest.raises(InputError, match="has DS, which the header does not declare"):
        score(write_vcf(tmp_path / "c.vcf", "ab", records), model)
    percent = write_vcf(tmp_path / "c.vcf", "ab", [(1, 5, ".", "A", "G", "0/1:30,40,30 0/1:20,60,20", "GT:GP")], [GP])
    with pytest.raises(InputError, match="neither probabilities nor Phred-scaled"):
        import_genotypes(percent, tmp_path / "store")


def test_haploid_calls_count_as_in_plink2_from_every_format(tmp_path):
    calls = {"X": "1 0 0/1", "Y": "1 0 .", "MT": "1 0 1"}
    records = [(chrom, 9_000_000 + n, f"{chrom}{n}", "A", "G", each) for chrom, each in calls.items() for n in (0, 1)]
    vcf, sexes = write_vcf(tmp_path / "c.vcf", "abc", records), tmp_path / "sex.txt"
    sexes.write_text("#IID SEX\na 1\nb 1\nc 2\n")
    table = pd.DataFrame(
        {"rsID": [r[2] for r in records], "effect_allele": list("GA") * 3, "effect_weight": 3.0 ** np.arange(6)}
    )
    for kind in ("bed", "pgen"):
        tool("plink2", "--vcf", vcf, "--update-sex", sexes, f"--make-{kind}", "--out", tmp_path / kind)
    tool(
        "plink2",
        "--pfile",
        tmp_path / "pgen",
        "--export",
        "bgen-1.2",
        "ref-first",
        "id-paste=iid",
        "--out",
        tmp_path / "c",
    )
    tool("bcftools", "view", vcf, "-o", tmp_path / "c.bcf")
    import_genotypes(vcf, tmp_path / "store")
    expected, model = (
        plink_sums(tmp_path, ["--pfile", tmp_path / "pgen"], table, "--bad-freqs"),
        write_weights(tmp_path / "w.txt", table),
    )
    for name in ("c.vcf", "c.bcf", "bed.bed", "pgen.pgen", "c.bgen", "store"):
        close(score(tmp_path / name, model)["w"], expected)
        once = {} if name == "store" else {"haploid_copies": 1}
        close(score(tmp_path / name, model, **once)["w"], expected - ([1, 3, 0] if once else 0))


def test_quality_is_that_of_the_scored_alt(tmp_path):
    header = ['##INFO=<ID=R2,Number=A,Type=Float,Description="">']
    vcf = write_vcf(tmp_path / "c.vcf", "ab", [(1, 5, ".", "A", "G,C", "0/1 1/2", "GT", "R2=0.9,0.1")], header)
    model = write_weights(tmp_path / "w.txt", [(1, 5, "G", "A", 1), (1, 5, "C", "A", 1)])
    tool("bcftools", "view", vcf, "-o", tmp_path / "c.bcf")
    tool("plink2", "--vcf", vcf, "--make-pgen", "--out", tmp_path / "c")
    import_genotypes(vcf, tmp_path / "store")
    for name in ("c.vcf", "c.bcf", "c.pgen", "store"):
        score(tmp_path / name, model, min_quality=0.3, min_coverage=0.4, out=tmp_path / f"{name}.run")
        assert list(match_log(tmp_path / f"{name}.run")["outcome"]) == ["matched", "low_quality"]


def test_chromosome_0x_negative_positions_and_zipped_vcf_zarr(tmp_path, cohort):
    cohort.variants["chrom"] = "X"
    table = cohort.weights().drop(columns="rsID")
    model, expected = write_weights(tmp_path / "w.txt", table), cohort.slow_scores(cohort.weights())
    folder = write_vcf_zarr(tmp_path / "c.vcz", cohort, 3)
    for name, places in (("inside", (folder,)), ("beside", (tmp_path, "c.vcz"))):
        close(score(shutil.make_archive(tmp_path / f"{name}.vcz", "zip", *places), model)["w"], expected)
    cohort.variants["chrom"] = "0X"
    close(score(write_bgen(tmp_path / "c.bgen", cohort, certain(cohort)), model)["w"], expected)
    model = write_weights(tmp_path / "w.txt", cohort.weights())
    expected, cohort.variants.loc[0, "position"] = cohort.slow_scores(cohort.weights()[1:]), -1000
    close(score(cohort.bed(tmp_path / "c.bed"), model)["w"], expected)


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text + b"\n\n", None),
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), None),
        (
            lambda text: text.replace(b"\n##contig", b"\n##source=Troms\xf8\n##contig").replace(
                b".\tGT", b"A=\xf8\tGT"
            ),
            None,
        ),
        (lambda text: text + text, "header line among its records"),
        (lambda text: text.replace(b"\tp1\t", b"\tBj\xf6rn\t"), "name is not UTF-8"),
        (lambda text: text.replace(b"\tp1\t", b"\t"), "calls for 60 people, but the header names 59"),
        (lambda text: text.replace(b"\tp1\t", b"\tp1\tp61\t"), "calls for 60 people, but the header names 61"),
    ],
)
def test_text_as_people_save_it(tmp_path, cohort, weights, packing, change, message):
    (path := tmp_path / "d.vcf.gz").write_bytes(packing(change(cohort.vcf(tmp_path / "c.vcf").read_bytes())))
    if message:
        with pytest.raises(InputError, match=message):
            score(path, weights)
    else:
        close(score(path, weights)["w"], cohort.slow_scores(cohort.weights()))


@pytest.mark.slow
def test_no_mutated_file_gives_a_signal_a_hang_or_a_traceback(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "tests/mutations.py", tmp_path, "0", "45"], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-3000:]
    scored, refused = map(int, done.stdout.split()[-2:])
    assert scored > 30 and refused > 100
