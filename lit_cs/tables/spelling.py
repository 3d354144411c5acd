"""What one file has shown of how it is written. Its chunks share this, so that all are read alike."""

from dataclasses import dataclass, field

from lit_cs.errors import note
from lit_cs.tables.names import Wanted


@dataclass(kw_only=True)
class Spelling:
    wanted: Wanted = field(default_factory=Wanted)
    has_semicolons: bool = False
    """Where those separate the cells, 1.234 often means 1234."""
    source: str | None = None
    """The file's name in notes. None for no notes, as for the records of a service."""
    marks: dict[str, str] = field(default_factory=dict)
    """For each column that has shown any, its decimal mark and then its thousands mark."""
    date_formats: dict[str, str] = field(default_factory=dict)
    decimals_shown: set[str] | None = None
    """The decimal marks that any columns prove, once that has been asked."""
    _told: set[str] = field(default_factory=set)

    def tell(self, topic: str, cure: str) -> None:
        """Say how something is read, once for each topic."""
        if self.source and topic not in self._told:
            self._told.add(topic)
            note(f"{self.source}: {cure}")
