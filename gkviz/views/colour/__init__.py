"""Colouring a picture by a number for each op."""
