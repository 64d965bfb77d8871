"""Telling what a file is, opening it within limits, and writing one safely."""
