"""This package joins clinical values and genotypes in one model. Only this kind of data imports others."""
