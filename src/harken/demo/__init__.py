"""A synthetic corpus and a tour of the toolkit on it."""
