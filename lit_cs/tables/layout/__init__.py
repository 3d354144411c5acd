"""How a file is laid out: which row is the header, and which rows are data. `rows.laid_out` decides it."""
