"""What spans all kinds of data in a store: describing it, imputing and purging."""
