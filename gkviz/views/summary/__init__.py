"""The Summary view: a table of modules beside the picture."""
