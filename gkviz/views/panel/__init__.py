"""The HTML around a picture: cards, controls, tables and charts."""
