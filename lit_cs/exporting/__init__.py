"""The `export` command: models that run without lit_cs."""
