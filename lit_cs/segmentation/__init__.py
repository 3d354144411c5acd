"""A class for each pixel. It rests on `lit_cs.images`."""
