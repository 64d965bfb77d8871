"""Checking gradient rules against central differences."""
