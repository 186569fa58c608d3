"""This package has the SNP network: its model, its training and its report."""
