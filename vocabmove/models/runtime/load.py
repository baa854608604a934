"""Loading a checkpoint with torch and transformers, which are imported only when they are needed."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove.models.checkpoint.read import Checkpoint

DTYPES = ("float32", "bfloat16", "float16")
LOADERS = {
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
    "sentence": "AutoModel",
    "encoder": "AutoModel",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
# What a classifier chooses: a label for a text or a pair, a label for each token, a span, or one of several.
TASKS = {
    "SequenceClassification": "sequence",
    "TokenClassification": "token",
    "QuestionAnswering": "span",
    "MultipleChoice": "choice",
}


def can_run() -> bool:
    """Whether torch and transformers are installed, so that a model can be run.

    >>> models.can_run()
    True
    """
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


def task_of(source: Checkpoint) -> str | None:
    """A classifier's task, as in `TASKS`, or None for any other model."""
    ending = _task_ending(source)
    return TASKS[ending] if ending else None


def _task_ending(source: Checkpoint) -> str | None:
    names = source.config.get("architectures") or []
    return next((ending for ending in TASKS for name in names if ending in name), None)


def _loader(source: Checkpoint) -> str:
    names = source.config.get("architectures") or []
    if source.kind in ("sentence", "encoder") and any(name.endswith("T5EncoderModel") for name in names):
        return "AutoModelForTextEncoding"  # AutoModel would add a decoder
    if source.kind in LOADERS:
        return LOADERS[source.kind]
    if ending := _task_ending(source):
        return f"AutoModelFor{ending}"
    raise VocabMoveError(f"A {names[0]} does not read text alone, so it cannot be run here.")


def load_network(source: Checkpoint, device: Any, dtype: Any) -> Any:
    import torch
    import transformers

    loader = getattr(transformers, _loader(source))
    try:
        with quiet():
            network, report = loader.from_pretrained(
                source.files.folder,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise VocabMoveError(f"transformers cannot load this model with its own code: {error}") from error
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise VocabMoveError(f"The checkpoint lacks {missing[0]}, so it would run with random weights there.")
    network.config.use_cache = False
    try:
        return network.to(device).eval().requires_grad_(False)
    except torch.OutOfMemoryError as error:
        raise VocabMoveError(
            f"The model does not fit on {device}. Try dtype='bfloat16' or another device=."
        ) from error


def choose_device(name: str | None) -> Any:
    import torch

    try:
        device = torch.device(name if name is not None else "cuda" if torch.cuda.is_available() else "cpu")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise VocabMoveError(f'device={name!r} cannot be used ({reason}). Try device="cpu".') from None
    return device


def choose_dtype(source: Checkpoint, name: object, device: Any) -> Any:
    """By default bfloat16 if the weights are stored so and the device is faster in it, or else float32."""
    import torch

    if name is not None:
        require_choice("dtype", name := str(name).removeprefix("torch."), DTYPES)
        return getattr(torch, name)
    if source.stored[source.layout.inputs[0]].dtype != "BF16":
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_amx_tile_supported() else torch.float32
