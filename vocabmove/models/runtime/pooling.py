"""How a sentence encoder makes one vector of a text's hidden states."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vocabmove.models.checkpoint.read import Checkpoint

if TYPE_CHECKING:
    from torch import Tensor

_POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
}


def pooling_of(source: Checkpoint) -> Callable[[Tensor], Tensor]:
    """The pooling that the model's own files name, or else the mean."""
    name = next((name for name in source.companions if name.endswith("Pooling/config.json")), None)
    config = source.files.optional_json(name) if name else {}
    modes = [config.get("pooling_mode"), *(key.split("_")[2] for key in config if _is_on(config, key))]
    return _POOLS[next((mode for mode in modes if isinstance(mode, str) and mode in _POOLS), "mean")]


def _is_on(config: dict[str, Any], key: str) -> bool:
    return key.startswith("pooling_mode_") and bool(config[key])
