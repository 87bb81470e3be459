"""Scores and experiments, by the protocols of the two papers."""
