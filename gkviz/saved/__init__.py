"""The `.gkviz` format, which docs/file-format.md specifies."""
