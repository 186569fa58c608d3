"""Reading and writing what all kinds of data share: tables, labels and the store."""
