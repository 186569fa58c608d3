"""One reader for each format of genotype file."""
