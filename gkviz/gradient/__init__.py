"""Reverse-mode differentiation: the sweep, and the joint graph that it builds."""
