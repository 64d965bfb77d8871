"""Measuring a run: its times, its memory and its values."""
