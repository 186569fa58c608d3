"""The size of a cohort and of the work on it, from metadata alone."""

from dataclasses import dataclass

from cohortrisk.readers.blocks import Encoding
from cohortrisk.store.genotypes import GenotypeStore
from cohortrisk.store.joined import JoinedGenotypes

# A process with its libraries loaded and a few blocks in hand.
BASE_MEMORY = 350 << 20
# One that has loaded torch too.
TRAINING_MEMORY = 750 << 20
# What a variant costs however few the people are, mostly in building its lookup table.
_WORK_PER_ROW = 1_000


@dataclass(frozen=True)
class Shape:
    people: int
    variants: int
    encoding: Encoding
    # How many blocks of people can be read apart, the work to decode a byte, and the bytes that hold all variants.
    blocks: int = 1
    cost: float = 1
    stored_bytes: int = 0

    @staticmethod
    def of(cohort: JoinedGenotypes) -> "Shape":
        counts = [file.approximate_rows(header) for file, header in zip(cohort.files, cohort.headers, strict=True)]
        genotypes = sum(count * len(header.ids) for count, header in zip(counts, cohort.headers, strict=True))
        everyone = len(cohort.samples) + cohort.left_out
        return Shape(
            len(cohort.samples),
            max(genotypes // everyone, 1),
            cohort.encoding,
            max(
                len(file.blocks) if isinstance(file, GenotypeStore) and not cohort.left_out else 1
                for file in cohort.files
            ),
            max(file.cost for file in cohort.files),
            sum(file.stored_bytes() for file in cohort.files),
        )

    def bytes_of(self, rows: int) -> int:
        return int(rows * self.people * self.encoding.bytes_per_genotype)

    def work(self, rows: int, passes: float = 0) -> float:
        """To read ``rows`` and make that many passes of the kernel over them."""
        return self.bytes_of(rows) * (self.cost + passes) + rows * self.blocks * _WORK_PER_ROW


@dataclass(frozen=True)
class Estimate:
    """What a step will need, in bytes. ``makes`` is the cohort that it writes, if any.

    Memory is within a factor of two of the peak, and is meant to be above it. ``scores`` are the numbers of people and
    of models whose scores it writes.
    """

    summary: str
    tasks: int = 0
    read: int = 0
    scratch: int = 0
    worker_memory: int = BASE_MEMORY
    driver_memory: int = BASE_MEMORY
    makes: Shape | None = None
    scores: tuple[int, int] = (0, 0)
