"""What a folder of images does differently for each kind of target."""

from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Target


class ImageKind:
    """A folder's choices for classes. Another kind of target names its subclass under "images" in `extensions`."""

    fits_class_folders = True
    """Whether the folder that holds an image can give its target. If not, a labels file must."""


def image_kind(target: type[Target]) -> type[ImageKind] | None:
    """The class for this kind of target, or None if a folder of images cannot give it."""
    stock: dict[type, type[ImageKind] | None] = {Classes: ImageKind, Target: None}
    return for_kind(target, "images", stock)
