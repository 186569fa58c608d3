"""The parts of `screen`: whom it rests on, the cuts and yields, and what is assumed."""
