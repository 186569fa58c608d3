"""Scoring files and tables as people save them, and the PGS Catalog."""

import gzip
import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError, score
from cohortrisk.genotypes.models.haplotype_tables import builtin_table
from helpers import SHARED, Cohort, cli, close, shared, tool, write_weights

CLEAN = "rsID,effect_allele,other_allele,effect_weight\nrs1,A,G,0.125\nrs2,C,T,-1.5\nrs3,G,T,2e-3\n"
TABS = CLEAN.replace(",", "\t")


@pytest.fixture
def three(tmp_path):
    variants = pd.DataFrame(
        {"chrom": "1", "position": [5, 1234567, 9], "id": ["rs1", "rs2", "rs3"], "ref": list("GTT"), "alt": list("ACG")}
    )
    return Cohort(list("abc"), variants, np.eye(3)).vcf(tmp_path / "c.vcf")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        TABS,
        CLEAN.rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        TABS.replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n") + ",,,\n,,,\n",
        "Table 2: the effect_allele and weight of each SNP,,,\n\n" + CLEAN,
        CLEAN.upper(),
        CLEAN.lower().replace("effect_allele", "Effect Allele"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
        CLEAN.replace("-1.5", "\N{MINUS SIGN}1.5"),
        TABS.replace("effect_weight", "effect_weight\tlocus_name"),
        "SNP A1 A2 BETA\n" + CLEAN.split("\n", 1)[1].replace(",", " "),
        'chr,pos,effect_allele,weight\n1,5,A,0.125\nchr1,"1,234,567",C,-1.5\n1,9.0,G,0.002\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_files_result(three, tmp_path, text):
    (tmp_path / "w.csv").write_text(text, newline="")
    close(score(three, tmp_path / "w.csv")["w"], [0.125, -1.5, 0.002])


def test_spreadsheets_parquet_and_gzip(three, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    table = pd.read_csv(tmp_path / "clean.csv")
    with pd.ExcelWriter(tmp_path / "w.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="notes", index=False)
        table.to_excel(book, startrow=2, startcol=1, index=False)
    table.to_parquet(tmp_path / "w.parquet")
    (tmp_path / "w.txt").write_bytes(gzip.compress(TABS.encode()))
    for name in ("w.xlsx", "w.parquet", "w.txt"):
        close(score(three, tmp_path / name)["w"], [0.125, -1.5, 0.002])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "names no column such as .*begins with nothing"),
        (CLEAN.split("\n")[0].encode() + b"\n", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(TABS.encode())[:-12], "cut short"),
        (CLEAN[:-8].encode(), "line 4: has 2 cells where 4 are expected. The file looks cut short"),
        (b"#variants_number=9\n" + CLEAN[:-4].encode(), "line 5: the file ends here"),
        (CLEAN.replace("0.125", "0,125").encode(), "line 2: has 5 cells"),
        (b"SNP,A1,beta\nrs1,A,\nrs2,C,NA\n", "no row can be scored"),
        (CLEAN.replace("0.125", "inf").encode(), "line 2: effect_weight is infinite"),
        (CLEAN.replace("rs2", '"rs2').encode(), "line 3"),
        (b"rsID\tA1\tbeta\nrs1\tA\t1,250\n", "decimal comma or a thousands separator"),
        (b"chr,pos,A1,beta\n1,1.23E+06,A,1\n", "a spreadsheet has rounded it"),
        (CLEAN.replace("effect_weight", "mine").encode(), "no column .effect_weight.*--weight-column"),
        (b"SNP,A1,beta,weight\nrs1,A,1,2\n", "could each be the weight"),
        (b"SNP,A1,beta,BETA\nrs1,A,1,2\n", "2 columns named"),
        (b"SNP,A1,beta,beta\nrs1,A,1,2\n", "2 columns named"),
        (b"SNP,A1,beta\n,A,1\n,C,1\n", "no row can be scored"),
        (b"SNP,A1,beta,is_dominant\nrs1,A,1,maybe\n", "line 2: is_dominant is 'maybe'"),
        (b"SNP,A1,beta,is_dominant,is_recessive\nrs1,A,1,TRUE,True\n", "more than one of"),
        (b"SNP,A1,dosage_0_weight,dosage_1_weight,dosage_2_weight\nrs1,A,1,,2\n", "only some"),
        (b"SNP,A1,beta,EAF\nrs1,A,1,35\n", "from 0 to 1"),
        (b"score,SNP,A1,beta\nT1,rs1,A,1\n,rs2,C,1\n", "line 3: has no score"),
        (b"SNP,A1,beta\nrs1,A,0\n", "no row has a weight"),
        (b"x" * (1 << 24) + b"\n", "characters long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_rightly_is_refused_with_its_place(three, tmp_path, content, message):
    (tmp_path / "w.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        score(three, tmp_path / "w.csv")


WITH_DIPLOTYPES = ("PGS000021.txt.gz", "complex_variants_PGS000021.txt")
REFUSED = {
    "PGS000024.txt.gz": "mis-sorted.*--model t1d-grs2",
}


@pytest.mark.parametrize("path", sorted(SHARED.glob("data/pgs/*/*")), ids=lambda path: path.name)
def test_every_catalog_file_scores_as_a_slow_twin_reads_it_or_is_refused(path, tmp_path):
    if path.name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[path.name]):
            cohortrisk.inspect(path)
        return
    if path.name in WITH_DIPLOTYPES:
        rows = pd.read_csv(path, sep="\t", comment="#").query("not is_diplotype and rsID.notna()")
        ref = rows["effect_allele"].map({"A": "G", "G": "A", "C": "T", "T": "C"}).dropna()
        snps = pd.DataFrame({"chrom": "1", "position": ref.index + 1, "id": rows["rsID"][ref.index], "ref": ref})
        vcf = Cohort(["a"], snps.assign(alt=rows["effect_allele"]), np.ones((len(snps), 1))).vcf(tmp_path / "c.vcf")
        with pytest.raises(InputError, match=r"such as haplotypes, diplotypes.*t1d-grs1.*unscorable"):
            score(vcf, path)
        return
    names = {
        "snp": "rsID",
        "coded.allele": "effect_allele",
        "coef": "effect_weight",
        "coded.freq": "allelefrequency_effect",
    }
    rows = pd.read_csv(path, sep="\t", comment="#", dtype=str).rename(
        columns=names | dict.fromkeys(["noncoded.allele", "reference_allele"], "other_allele")
    )
    rows["chrom"], rows["position"] = (
        rows.get("hm_chr", rows.get("chr_name", "1")),
        rows.get("hm_pos", rows.get("chr_position", rows.index + 1)),
    )
    rows["id"] = rows.get("rsID", ".")
    rows = rows.fillna({"id": "."}).dropna(subset="position")
    variants = rows.rename(columns={"other_allele": "ref", "effect_allele": "alt"})[
        ["chrom", "position", "id", "ref", "alt"]
    ]
    variants = variants.drop_duplicates(["chrom", "position"])
    copies = np.random.default_rng(0).integers(3, size=(len(variants), 6))
    expected = np.zeros(6)
    for row in rows.to_dict("records"):
        [number] = np.flatnonzero((variants["chrom"] == row["chrom"]) & (variants["position"] == row["position"]))
        steps = (
            [0, 1, 1]
            if str(row.get("is_dominant")).upper() == "TRUE"
            else [0, 0, 1]
            if str(row.get("is_recessive")).upper() == "TRUE"
            else [0, 1, 2]
        )
        values = [float(row.get(f"dosage_{n}_weight") or steps[n] * float(row["effect_weight"])) for n in range(3)]
        expected += np.array(values)[
            copies[number] if variants["alt"].iloc[number] == row["effect_allele"] else 2 - copies[number]
        ]
    scores = score(
        Cohort(list("abcdef"), variants, copies.astype(float)).vcf(tmp_path / "c.vcf"), path, ambiguous="keep"
    )
    close(scores.iloc[:, 1], expected)
    assert scores.columns[1] == (path.name[:9] if path.name.startswith("PGS") else path.stem)


def test_a_position_column_may_name_its_build():
    model = shared("data/genotypes/dosage/minimac4_small.weights.csv")
    vcf = model.with_name("minimac4_small.vcf")
    assert cohortrisk.inspect(model)["builds"] == ["GRCh37"]
    stated = tool("bcftools", "query", "-i", 'POS=61795 || POS=63231 || POS=63244 && ALT="C"', "-f", "[%DS ]\n", vcf)
    # The second and third effect alleles are REF.
    close(score(vcf, model)["minimac4_small"], [1, -1, -1] @ np.loadtxt(stated.splitlines()) + 4)


def test_the_mis_sorted_grs2_weights_are_refused_in_a_plain_table_too(tmp_path):
    tags = builtin_table("t1d-grs2", "haplotypes").merge(builtin_table("t1d-grs2", "variants"), on="id")
    for columns in (["id"], ["chrom", "position"]):
        table = tags.rename(columns={"position_grch37": "position"})[[*columns, "effect_allele"]]
        assert cohortrisk.inspect(write_weights(tmp_path / "right.txt", table.assign(beta=tags["beta"])))["rows"] == 14
        with pytest.raises(InputError, match="mis-sorted"):
            cohortrisk.inspect(write_weights(tmp_path / "printed.txt", table.assign(beta=tags["printed_beta"])))


def test_an_ancestry_picks_a_frequency_column(tmp_path, cohort):
    table = cohort.weights().assign(allelefrequency_effect_European=0.2, allelefrequency_effect_African=0.7)
    vcf, model = cohort.vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table)
    close(score(vcf, model, ancestry="african")["w"], cohort.slow_scores(table.assign(allelefrequency_effect=0.7)))
    close(score(vcf, model)["w"], cohort.slow_scores(table))
    with pytest.raises(InputError, match="'European', 'African'"):
        score(vcf, model, ancestry="Asian")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def test_a_download_outlasts_a_passing_failure_and_its_licence_is_recorded(tmp_path, cohort, monkeypatch):
    licence = "CC BY-NC-ND 4.0, for research only; see https://example.org/terms?of=use"
    header = ["#pgs_id=PGS000123", f"#license={licence}"]
    content = gzip.compress(write_weights(tmp_path / "w.txt", cohort.weights(), header=header).read_bytes())
    failures = [503] * 5

    class Handler(QuietHandler):
        def do_GET(self):
            self.send_response(failures.pop() if failures else 200)
            self.end_headers()
            self.wfile.write(hashlib.md5(content).hexdigest().encode() if self.path.endswith(".md5") else content)

    monkeypatch.setattr("cohortrisk.genotypes.weights.catalog._PAUSE_SECONDS", (0, 0, 0))
    vcf = cohort.vcf(tmp_path / "c.vcf")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("COHORTRISK_CATALOG_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("COHORTRISK_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match=r"in 4 tries .*answers 503.*Try again later"):
            score(vcf, "PGS000123", build="GRCh38")
        score(vcf, "PGS000123", build="GRCh38", out=tmp_path / "run")
        server.shutdown()
    assert cohortrisk.inspect(tmp_path / "run")["models"]["PGS000123"]["license"] == licence


@pytest.mark.slow
def test_a_catalog_id_is_fetched_checked_and_cached(tmp_path, cohort, monkeypatch):
    text = write_weights(tmp_path / "w.txt", cohort.weights(), header=["#pgs_id=PGS000123"]).read_bytes()
    published = tmp_path / "site/PGS000123/ScoringFiles/Harmonized/PGS000123_hmPOS_GRCh38.txt.gz"
    published.parent.mkdir(parents=True)
    content = gzip.compress(text)
    published.with_suffix(".gz.md5").write_text(f"{hashlib.md5(content).hexdigest()}  {published.name}\n")
    published.write_bytes(content[:-1])
    command = ["score", cohort.vcf(tmp_path / "c.vcf"), "--out", tmp_path / "run", "--model"]
    with http.server.HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "site")) as server:
        monkeypatch.setenv("COHORTRISK_CATALOG_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("COHORTRISK_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "Pass --build" in cli(*command, "PGS000123", code=2).stderr
        assert "answers 404" in cli(*command, "PGS000124", "--build", "GRCh38", code=2).stderr
        assert "checksum" in cli(*command, "PGS000123", "--build", "GRCh38", code=2).stderr
        assert not list(tmp_path.glob("cache/pgs/*"))
        published.write_bytes(content)
        cli(*command, "PGS000123", "--build", "GRCh38")
        server.shutdown()
    monkeypatch.setattr("cohortrisk.genotypes.weights.catalog._PAUSE_SECONDS", ())
    close(score(tmp_path / "c.vcf", "PGS000123", build="GRCh38")["PGS000123"], cohort.slow_scores(cohort.weights()))
    next(tmp_path.glob("cache/pgs/*.gz")).write_bytes(gzip.compress(text[:-40]))
    with pytest.raises(InputError, match="cannot download"):
        score(tmp_path / "c.vcf", "PGS000123", build="GRCh38")
