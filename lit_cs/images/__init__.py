"""Image folders, and pretrained backbones."""
