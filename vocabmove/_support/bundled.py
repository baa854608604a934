"""Where the corpora and notebooks that ship with the package are."""

from pathlib import Path
from typing import Literal


def bundled_folder(name: Literal["data", "notebooks"]) -> Path:
    """Beside the package in a checkout, and inside it once installed from a wheel."""
    package = Path(__file__).resolve().parents[1]
    inside = package / name
    return inside if inside.is_dir() else package.parent / name
