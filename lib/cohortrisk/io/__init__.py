"""This package reads and writes what all kinds of data share: tables, labels and the store."""
