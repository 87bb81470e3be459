"""Timings, side by side with peers."""
