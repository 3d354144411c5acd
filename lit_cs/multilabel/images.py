"""Several labels for each image of a folder. It needs `lit_cs.images`, which loads it."""

from lit_cs.images.kinds import ImageKind


class LabelledImages(ImageKind):
    fits_class_folders = False
