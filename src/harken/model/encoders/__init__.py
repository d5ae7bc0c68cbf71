"""Encoders: padded features and lengths in, frames and lengths out."""
