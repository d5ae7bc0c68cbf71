"""Words, vocabularies and error rates."""
