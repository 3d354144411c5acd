"""What a fork server imports, so that each of its processes can start a `fit` at once."""

from lit_cs.cli import module_of

module_of("fit")
