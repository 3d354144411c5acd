"""Tables: files and frames, their columns, free text, the table networks, the blend and totals."""
