"""This package does what spans all kinds of data in a store: it describes, imputes and purges."""
