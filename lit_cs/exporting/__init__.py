"""Models that run without lit_cs. Only cli/export.py uses this package, so a fork can delete both."""
