"""Where a run keeps its files."""

import secrets
from datetime import datetime
from pathlib import Path

from lit_cs._util.files import require_local
from lit_cs.running.run import HPC_CHECKPOINTS


def folder_to_resume(ckpt_path: str | Path | None) -> Path | None:
    """The run whose last.ckpt this is. Going on from any other checkpoint would overwrite a run's later state."""
    if ckpt_path is None:
        return None
    path = Path(ckpt_path).expanduser().resolve()
    is_last = path.parts[-2:] == ("checkpoints", "last.ckpt") and (path.parents[1] / "config.yaml").is_file()
    return path.parents[1] if is_last else None


def put_away_hpc_checkpoints(folder: Path) -> None:
    """Under SLURM, Lightning would score one that it finds there, in place of the best model."""
    for path in folder.glob(HPC_CHECKPOINTS):
        path.replace(folder / "checkpoints" / path.name)


def new_folder(root: str | Path) -> Path:
    """A name that no other run has. `secrets` is used because `random` is seeded."""
    require_local(root)
    return Path(root).expanduser() / f"{datetime.now().astimezone():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"
