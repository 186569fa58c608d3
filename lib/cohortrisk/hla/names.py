"""This module brings HLA allele names to one spelling.

A call is ``UNTYPED``, ``ABSENT``, an allele or group such as ``DRB1*04:01:01G``, or several of those joined by ``/``.
"""

import re
from functools import lru_cache

from cohortrisk.hla.allele_ranges import AlleleError, require_possible, with_colons
from cohortrisk.io.table import NO_VALUE

UNTYPED, ABSENT = "", "absent"
DRB345, SECOND_DRB_GENES = "DRB345", ("DRB3", "DRB4", "DRB5")
GENES = (
    *("DRB1", DRB345, *SECOND_DRB_GENES, "DQA1", "DQB1", "DPA1", "DPB1"),
    *("A", "B", "C", "DRA", "DMA", "DMB", "DOA", "DOB", "E", "F", "G", "H", "J", "K", "L", "V"),
)
# The genes that models use. A bad name at any other is left untyped.
USED_GENES = GENES[: GENES.index("A")]
# Pseudogenes and neighbours, which typing programs report too, and which are not kept.
OTHER_GENES = r"D[PQR][AB]\d|[N-Z]|MIC[A-E]|TAP[12]|HFE|KIR\w+"
GENE_PATTERN = "|".join(sorted(GENES, key=len, reverse=True))
_UNTYPED_WORDS = {*NO_VALUE, "-", "--", "?", "0", "-9", "00:00", "0000"}
_UNTYPED_WORDS |= {"x", "nt", "unknown", "untyped", "not typed", "blank"}
_ABSENT_WORDS = {"absent", "abs", "not present", "np", "nnnn", "99:01", "9901"}
_NAMED_GENE = re.compile(rf"(?:HLA[-_ ]?)?({GENE_PATTERN}|CW)(?:[*_ ]+|(?=\d\d))(.*)")
_MINUTES_IN_A_DAY = 24 * 60


def _from_spreadsheet_time(text: str) -> str:
    """Restore a name such as 02:01 that a spreadsheet saved as the time 2:01:00, or as a fraction of a day."""
    if re.fullmatch(r"\d+[.,]\d{4,}", text):
        minutes = float(text.replace(",", ".")) * _MINUTES_IN_A_DAY
        if abs(minutes - round(minutes)) < 1e-6:
            return "{:02}:{:02}".format(*divmod(round(minutes), 60))
    if re.fullmatch(r"\d+[.,]\d+|.* (AM|PM)|.*DAYS?,.*", text):
        raise AlleleError("a spreadsheet seems to have made a time or a number of it. Save the column as text")
    return re.sub(r"^(\d+:\d+):00$", r"\1", text)


@lru_cache(maxsize=1 << 16)
def _allele(gene: str, digits: str) -> str:
    import mhcgnomes

    digits = _from_spreadsheet_time(digits)
    # A code of letters stands for a list that cannot be looked up offline, so it says only the first field.
    digits = re.sub(r"(?:(?::?XX)+|(?<=\d)SG|\*+)$|^\*", "", digits)
    digits = re.sub(r"^(\d+):[A-Z]{2,5}$|^(\d\d)[A-Z]{2,5}$", r"\1\2", digits)
    if found := re.fullmatch(r"(\d{3,})([A-Z]?)", digits):
        digits = with_colons(gene, found[1]) + found[2]
    parsed = re.fullmatch(r"[\d:]+[A-Z]?", digits) and mhcgnomes.parse(f"HLA-{gene}*{digits}", raise_on_error=False)
    if not isinstance(parsed, mhcgnomes.Allele) or not all(
        re.fullmatch(r"0[1-9]|[1-9]\d+", f) for f in parsed.allele_fields
    ):
        raise AlleleError("that is no HLA allele. Write it as in DRB1*04:01")
    require_possible(gene, parsed.allele_fields)
    return f"{gene}*{':'.join(parsed.allele_fields)}{''.join(parsed.annotations)}"


def parse_call(text: str, gene: str | None) -> tuple[str | None, str]:
    """Give the gene and the call of one cell. ``gene`` is what its column or row says, if anything."""
    # pandas writes a column of whole numbers that has gaps as 301.0.
    text = re.sub(r"^(\d{3,}|0|-9)[.,]0$", r"\1", text.strip().upper())
    if text.lower() in NO_VALUE:
        return gene, UNTYPED
    if re.fullmatch(r"(HLA-)?DRBX\*N+", text):
        # The GL string standard's name for a haplotype that has none of DRB3, DRB4 and DRB5.
        text, gene = ABSENT, gene or DRB345
    elif gene is None and not _NAMED_GENE.fullmatch(text) and re.match(rf"(HLA-)?({OTHER_GENES})\*", text):
        return None, UNTYPED
    members: list[str] = []
    named = gene
    for member in re.split(r"\s*[/;|]\s*|(?<=[\dGP])\s+(?=\*?\d+:|[A-Z]+\d?\*|HLA)", text):
        if found := _NAMED_GENE.fullmatch(member):
            named, member = found[1].removesuffix("W"), found[2]
            if gene not in (None, named) and not (gene == DRB345 and named in SECOND_DRB_GENES):
                raise AlleleError(f"that is an allele of {named}, where {gene} is expected. Check the columns")
        if member.lower() in _UNTYPED_WORDS or not member.strip("*:"):
            return gene or named, UNTYPED
        if member.lower() in _ABSENT_WORDS and (named in (DRB345, *SECOND_DRB_GENES) or not member[0].isdigit()):
            if named not in (DRB345, *SECOND_DRB_GENES):
                raise AlleleError("only DRB3, DRB4 and DRB5 can be absent. Leave an untyped allele empty")
            return gene or named, ABSENT
        if named == DRB345 and (found := re.fullmatch(r"([345])\*(.+)", member)):
            named, member = f"DRB{found[1]}", found[2]
        if named in (None, DRB345):
            raise AlleleError("its gene is not named. Write it as in DRB4*01:03")
        # In 04:01/02, the 02 takes the place of the last field.
        if members and re.fullmatch(r"\d{2,3}[A-Z]?", member) and ":" in members[-1]:
            member = f"{members[-1].split('*')[1].rsplit(':', 1)[0]}:{member}"
        try:
            members.append(_allele(named, member))
        except AlleleError as error:
            error.gene = named
            raise
    return gene or named, "/".join(dict.fromkeys(members))


def split_gl_string(text: str) -> list[str]:
    """Split a GL string into calls. Phase is dropped, and a choice of genotypes becomes a choice for each allele."""
    cells: list[str] = []
    for block in re.sub(r"^hla#[^#]*#", "", text.strip()).split("^"):
        slots: dict[str, list[list[str]]] = {}
        for genotype in block.split("|"):
            by_gene: dict[str, list[str]] = {}
            for cell in re.split(r"[+~]", genotype):
                by_gene.setdefault(cell.split("*")[0].strip(), []).append(cell.strip())
            for gene, pair in by_gene.items():
                known = slots.setdefault(gene, [])
                if len(pair) == len(known) == 2 and (pair[0] in known[1] or pair[1] in known[0]):
                    pair.reverse()
                known += [[] for _ in pair[len(known) :]]
                for slot, cell in zip(known, pair, strict=False):
                    slot.append(cell)
        cells += ["/".join(dict.fromkeys(slot)) for known in slots.values() for slot in known]
    return cells
