"""This module knows which HLA alleles there can be, and so what a name without colons means.

Alleles are numbered in the order of their discovery. The figures are from IPD-IMGT/HLA 3.58 (Barker et al. 2023,
Nucleic Acids Research 51:D948).
"""

import re

# For each gene, the highest second field in each allele group.
_HIGHEST = {
    "A": {1: 470, 2: 1194, 3: 497, 11: 480, 23: 147, 24: 642, 25: 92, 26: 252, 29: 198, 30: 232, 31: 234, 32: 190,
          33: 274, 34: 34, 36: 15, 43: 3, 66: 49, 68: 323, 69: 9, 74: 51, 80: 10},
    "B": {7: 517, 8: 326, 13: 202, 14: 134, 15: 719, 18: 250, 27: 283, 35: 621, 37: 113, 38: 173, 39: 226, 40: 596,
          41: 87, 42: 38, 44: 546, 45: 36, 46: 102, 47: 13, 48: 64, 49: 87, 50: 79, 51: 416, 52: 127, 53: 80, 54: 50,
          55: 141, 56: 101, 57: 185, 58: 156, 59: 12, 67: 7, 73: 5, 78: 10, 81: 15, 82: 4, 83: 1},
    "C": {1: 279, 2: 250, 3: 697, 4: 532, 5: 302, 6: 394, 7: 1163, 8: 294, 12: 427, 14: 166, 15: 289, 16: 223, 17: 81,
          18: 22},
    "E": {1: 151},
    "F": {1: 21},
    "G": {1: 57},
    "DRA": {1: 17},
    "DRB1": {1: 154, 3: 218, 4: 389, 7: 163, 8: 131, 9: 60, 10: 46, 11: 338, 12: 113, 13: 363, 14: 269, 15: 233,
          16: 79},
    "DRB3": {1: 130, 2: 212, 3: 76},
    "DRB4": {1: 188, 2: 1, 3: 1},
    "DRB5": {1: 142, 2: 39},
    "DQA1": {1: 172, 2: 47, 3: 81, 4: 25, 5: 117, 6: 11},
    "DQB1": {2: 238, 3: 565, 4: 104, 5: 352, 6: 519},
    "DPA1": {1: 221, 2: 146, 3: 19, 4: 7},
    "DMA": {1: 9},
    "DMB": {1: 9},
    "DOA": {1: 17},
    "DOB": {1: 18},
}  # fmt: skip
# DPB1 has no groups: each new protein takes the next first field.
_HIGHEST["DPB1"] = dict.fromkeys(range(1, 1730), 1) | {2: 2, 4: 2}
# Later releases add alleles. A group can grow by this factor and this many before its names are doubted.
_GROWTH, _NEW_ALLELES, _LAST_DPB1 = 1.5, 30, 3_000


class AlleleError(ValueError):
    """This error states a cause and a remedy. ``gene`` is set where only the allele's name is at fault."""

    gene: str | None = None


def _is_known(gene: str, fields: list[str]) -> bool:
    if not all(re.fullmatch(r"0[1-9]|[1-9]\d+", field) for field in fields):
        return False
    return gene not in _HIGHEST or int(fields[1]) <= _HIGHEST[gene].get(int(fields[0]), 0)


def require_possible(gene: str, fields: tuple[str, ...]) -> None:
    """Raise unless the allele is known, or could have been named since."""
    if gene not in _HIGHEST:
        return
    group, protein = int(fields[0]), int(fields[1]) if len(fields) > 1 else 1
    if group not in _HIGHEST[gene] and not (gene == "DPB1" and group <= _LAST_DPB1):
        raise AlleleError(f"{gene} has no allele group {fields[0]}. Correct it, or leave it empty")
    highest = _HIGHEST[gene].get(group, 1)
    if protein > (highest + 1 if gene == "DPB1" else _GROWTH * highest + _NEW_ALLELES):
        last = f"{gene}*{fields[0]}:{highest:02}"
        raise AlleleError(f"the known alleles of that group end at {last}. Correct it, or leave it empty")


def _five_digits(gene: str, digits: str) -> list[str]:
    """Read a six-digit name that lost its zero, a name from before 2002, or a current one without its colon."""
    zero_lost = ["0" + digits[0], digits[1:3], digits[3:]]
    # The commonest alleles have this shape, and its other readings are all rare.
    if digits[1] == digits[3] == "0" and _is_known(gene, zero_lost):
        return zero_lost
    readings = [[digits[:2], digits[2:4], "0" + digits[4]], [digits[:2], digits[2:]], [digits[:3], digits[3:]]]
    known = [fields for fields in readings if _is_known(gene, fields)]
    if _is_known(gene, zero_lost) and (digits[3] == "0" or not known):
        known.append(zero_lost)
    if len(known) > 1:
        raise AlleleError(f"that could be {' or '.join(':'.join(fields) for fields in known)}. Write it with colons")
    if not known:
        raise AlleleError(f"no allele of {gene} has those digits. Write it with colons, or leave it empty")
    return known[0]


def with_colons(gene: str, digits: str) -> str:
    """Put colons into a name of three or more digits. An odd count may mean that a spreadsheet dropped a zero."""
    if len(digits) == 5:
        return ":".join(_five_digits(gene, digits))
    return ":".join(re.findall(r"\d\d", digits.zfill(len(digits) + len(digits) % 2)))
