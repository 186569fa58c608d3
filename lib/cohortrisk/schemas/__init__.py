"""Job specifications and the declared variables of stored datasets."""
