"""Running a checkpoint with torch. Every run has a float32 copy of its own, so no user's model changes."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.errors import VocabMoveError
from vocabmove.models.checkpoints.source import Source, open_source
from vocabmove.models.measuring.windows import UNSCORED, Window
from vocabmove.models.tables import Tables
from vocabmove.progress import track
from vocabmove.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    Hook = Callable[[Tensor], Tensor]

LOADERS = {
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
    "sentence": "AutoModel",
    "encoder": "AutoModel",
}
LONGEST_WINDOW = 1024
BATCH_TOKENS = 512


def can_run() -> bool:
    """Whether torch and transformers are installed."""
    try:
        return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    except (ImportError, ValueError):
        return False


def require_torch() -> None:
    if not can_run():
        raise VocabMoveError(
            "Running a model needs torch and transformers. "
            'Install the `models` extra: pip install "vocabmove[models]".'
        )


def open_runner(
    model: Any, *, tokenizer: Any = None, revision: str | None = None, device: str | None = None
) -> Runner:
    require_torch()
    return Runner(open_source(model, tokenizer=tokenizer, revision=revision), device)


class Runner:
    """A frozen model in evaluation mode. Its `kind` is causal, masked or sentence."""

    def __init__(self, source: Source, device: str | None = None) -> None:
        if source.kind not in LOADERS:
            raise VocabMoveError(
                f"This is a {source.kind} model, and only causal, masked and sentence models can be run. "
                "Measure it on its own task."
            )
        self.source, self.vocabulary = source, source.vocabulary
        self.kind = "sentence" if source.kind == "encoder" else source.kind
        self.device = _device(device)
        self.network = _load(source).to(self.device).eval().requires_grad_(False)
        self.embedding = self.network.get_input_embeddings()
        self.embedding.padding_idx = None  # it only blocks gradients, and may lie outside a new table
        self.head = None if self.kind == "sentence" else self.network.get_output_embeddings()
        self.positions = _positions(source, self.network)
        self.context = min(self.positions, LONGEST_WINDOW)
        self._pool = _POOLS[_pooling(source)]

    def require_kind(self, *kinds: str, job: str) -> None:
        if self.kind not in kinds:
            raise VocabMoveError(f"{job} needs a {' or '.join(kinds)} model, and this is a {self.kind} one.")

    def use(self, tables: Tables) -> None:
        """Swap in other tables."""
        from torch.nn import Parameter

        self.embedding.weight = Parameter(self.tensor(tables.input), requires_grad=False)
        if self.head is not None:
            self.head.weight = self.embedding.weight
            for name, table in (("weight", tables.output), ("bias", tables.bias)):
                if table is not None:
                    setattr(self.head, name, Parameter(self.tensor(table), requires_grad=False))

    def tensor(self, values: np.ndarray) -> Tensor:
        import torch

        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def losses(self, windows: Sequence[Window], before_head: Hook = lambda states: states) -> Tensor:
        """The loss in nats at each scored position, window after window."""
        from torch.nn.functional import cross_entropy

        logits, targets = self.logits(windows, before_head)
        return cross_entropy(logits, targets, reduction="none")

    def logits(
        self, windows: Sequence[Window], before_head: Hook = lambda states: states
    ) -> tuple[Tensor, Tensor]:
        """The logits and the targets of the scored positions. The head, which is costly, sees no others."""
        targets = self._padded([window.targets for window in windows], UNSCORED)
        scored, calls = targets != UNSCORED, []

        def select(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            calls.append(True)
            return before_head(inputs[0][scored])[None]

        assert self.head is not None
        with self.head.register_forward_pre_hook(select):
            logits = self._run([window.ids for window in windows]).logits
        return logits[0] if calls else logits[scored], targets[scored]

    def states(self, windows: Sequence[Window]) -> np.ndarray:
        """What the head reads at each scored position."""
        found = []

        def keep(states: Tensor) -> Tensor:
            found.append(states.detach().cpu().numpy())
            return states[:1]

        for batch in track(batches(windows), "Reading", unit="batch"):
            self.logits(batch, keep)
        return np.concatenate(found)

    def embed(self, readings: Sequence[Sequence[int]]) -> Tensor:
        """A unit vector for each reading, pooled as the model's own files say."""
        import torch

        states = self._run(readings).last_hidden_state
        pooled = torch.stack([self._pool(row[: len(ids)]) for row, ids in zip(states, readings, strict=True)])
        return torch.nn.functional.normalize(pooled, dim=1)

    def _run(self, readings: Sequence[Sequence[int]]) -> Any:
        ids = self._padded(readings, self.vocabulary.roles.get("pad", 0) if self.kind != "causal" else 0)
        mask = self._padded([[1] * len(reading) for reading in readings], 0)
        return self.network(input_ids=ids, attention_mask=mask)

    def _padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        import torch

        width = max(map(len, rows))
        return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.device)


def batches(windows: Sequence[Window], tokens: int = BATCH_TOKENS) -> list[list[Window]]:
    """Neighbouring windows, as many at a time as fit in `tokens` with their padding."""
    groups: list[list[Window]] = []
    width = 0
    for window in windows:
        width = max(width, len(window.ids))
        if not groups or width * (len(groups[-1]) + 1) > tokens:
            groups.append([])
            width = len(window.ids)
        groups[-1].append(window)
    return groups


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' bars and load reports, which are about weights that are not used here."""
    from transformers.utils import logging

    had_bars, level = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _load(source: Source) -> Any:
    import torch
    import transformers

    loader = getattr(transformers, LOADERS[source.kind])
    try:
        with quiet():
            network, report = loader.from_pretrained(
                source.files.folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise VocabMoveError(f"transformers cannot load this model with its own code: {error}") from error
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise VocabMoveError(f"The checkpoint lacks {missing[0]}, so it would run with random weights there.")
    network.config.use_cache = False
    return network


def _device(name: str | None) -> Any:
    import torch

    try:
        device = torch.device(name if name is not None else "cuda" if torch.cuda.is_available() else "cpu")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise VocabMoveError(f'device={name!r} cannot be used ({reason}). Try device="cpu".') from None
    return device


def _positions(source: Source, network: Any) -> int:
    positions = getattr(network.config, "max_position_embeddings", None) or LONGEST_WINDOW
    with suppress(AttributeError, TypeError):  # RoBERTa's positions begin after its padding id
        positions -= network.base_model.embeddings.position_embeddings.padding_idx + 1
    stated = source.files.read_json("sentence_bert_config.json") if source.kind == "sentence" else None
    return min(positions, (stated or {}).get("max_seq_length") or positions)


_POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
}


def _pooling(source: Source) -> str:
    name = next((name for name in source.companions if name.endswith("Pooling/config.json")), None)
    config = source.files.read_json(name) if name else {}
    modes = [config.get("pooling_mode"), *(key.split("_")[2] for key in config if _is_on(config, key))]
    return next((mode for mode in modes if isinstance(mode, str) and mode in _POOLS), "mean")


def _is_on(config: dict[str, Any], key: str) -> bool:
    return key.startswith("pooling_mode_") and bool(config[key])


def start_id(vocabulary: Vocabulary) -> int:
    """The token from which a causal model's text is scored."""
    for role in ("bos", "eos", "cls", "sep"):
        if role in vocabulary.roles:
            return vocabulary.roles[role]
    raise VocabMoveError(
        "The tokenizer names no start or end-of-text token to score from. Set its bos_token or eos_token."
    )
