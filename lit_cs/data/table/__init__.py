"""Users' tables: files become frames (reading), cells become values (cells, numbers, dates), and those inputs."""
