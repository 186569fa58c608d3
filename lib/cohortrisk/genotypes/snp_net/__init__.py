"""The SNP network: its model, its training and its report."""
