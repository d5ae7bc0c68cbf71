"""Heads: each gives a loss, the likelihood of a text, and a scorer for search."""
