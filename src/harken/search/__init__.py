"""Scorers and the beam. Nothing here knows about audio."""
