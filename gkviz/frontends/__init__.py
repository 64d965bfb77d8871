"""Reading models that other frameworks made."""
