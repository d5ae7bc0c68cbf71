"""Utterances, corpus readers, the feature cache and batches."""
