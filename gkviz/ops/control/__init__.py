"""Branches and loops: their type rules, and the functions by which users write them."""
