"""From a file's bytes to a grid of cells. What the rows of a grid mean is for `lit_cs.tables.layout` to say."""
