"""Users' tables: files become frames (reading), cells become values (cells), and columns become inputs (encoding)."""
