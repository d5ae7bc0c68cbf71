"""Lattices, and speed-ups that depend on the device."""
