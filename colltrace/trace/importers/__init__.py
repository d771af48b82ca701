"""Reading other tools' files as a trace. Each folder is one importer; registry.py lists them."""
