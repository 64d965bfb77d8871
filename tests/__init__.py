"""A regular package, since IPython 7 puts another one called `tests` on a kernel's path."""
