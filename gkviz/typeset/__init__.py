"""A graph's nodes as formulas, in text, MathML and LaTeX, and the tape that lists them."""
