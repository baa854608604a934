"""Loading a checkpoint with its own library, which is imported only when it is needed."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.runtime.languages import set_target_language
from vocabmove.models.runtime.quantised import loading_if_quantised
from vocabmove.models.runtime.wrappers import require_reads_text, wrapper_loader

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
# The generation settings that are kept: which tokens open and end a text, and which are never written.
TOKEN_SETTINGS = (
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "suppress_tokens",
)
LARGE_BYTES = 2e9  # of weights, from which a second copy in float32 is not worth its little speed
INSTALL = 'Install the `models` extra: pip install "vocabmove[models]".'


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
        raise VocabMoveError(f"Running a model needs torch and transformers. {INSTALL}")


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


@contextmanager
def within_memory() -> Iterator[None]:
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise VocabMoveError(
            "The model does not fit on its device. Try dtype='bfloat16' or another device=."
        ) from error


def task_of(source: Checkpoint) -> str | None:
    """A classifier's task, as in `TASKS`, or None for any other model."""
    names = source.config.get("architectures") or []
    return next((task for ending, task in TASKS.items() for name in names if ending in name), None)


def _loader(source: Checkpoint) -> str:
    names = source.config.get("architectures") or []
    if source.kind in ("sentence", "encoder") and any(name.endswith("T5EncoderModel") for name in names):
        return "AutoModelForTextEncoding"  # AutoModel would add a decoder
    loaders = LOADERS | {task: f"AutoModelFor{ending}" for ending, task in TASKS.items()}
    if loader := loaders.get(task_of(source) or source.kind):
        return loader
    raise VocabMoveError(f"A {names[0]} does not read text alone, so it cannot be run here.")


def load_network(source: Checkpoint, dtype: Any, device: Any = None) -> Any:
    """The transformers model. Each weight goes straight to the device, which by default is the CPU."""
    import transformers

    writes_as_wrapper = source.is_wrapper and source.kind in ("causal", "seq2seq")
    loader, more = (
        wrapper_loader(source) if writes_as_wrapper else (getattr(transformers, _loader(source)), {})
    )
    with loading_if_quantised(source), _loading("transformers"):
        network, report = loader.from_pretrained(
            source.files.folder,
            dtype=dtype,
            device_map=None if device is None or device.type == "cpu" else device,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **more,
        )
    uses_pooler = task_of(source) in ("sequence", "choice")
    if missing := sorted(name for name in report["missing_keys"] if uses_pooler or "pooler" not in name):
        with loading_if_quantised(source):
            raise VocabMoveError(
                f"The checkpoint lacks {missing[0]}, so it would run with random weights there."
            )
    network.config.use_cache = network.config.get_text_config().use_cache = False
    if writes_as_wrapper:
        require_reads_text(network, source)
    if network.can_generate():
        kept = {name: getattr(network.generation_config, name, None) for name in TOKEN_SETTINGS}
        network.generation_config = transformers.GenerationConfig(**kept)
    if source.kind == "seq2seq" and source.architecture.needs_tokenizer_class:
        set_target_language(network.generation_config, source)
    return network


def load_sentence_transformer(source: Checkpoint, dtype: Any, device: Any) -> Any:
    """Opening the checkpoint has already refused any module whose weights are a pickle."""
    try:
        from sentence_transformers import CrossEncoder, SentenceTransformer
    except ImportError:
        raise VocabMoveError(f"Running this model needs sentence-transformers. {INSTALL}") from None

    load_network(source, dtype)  # sentence-transformers does not say when weights are missing
    with _loading("sentence-transformers"):
        model = (CrossEncoder if task_of(source) else SentenceTransformer)(
            str(source.files.folder),
            device=str(device),
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs={"dtype": dtype, "use_safetensors": True},
        )
    if not source.has_own_tokenizer and len(model.tokenizer) != len(source.vocabulary):
        raise VocabMoveError(
            "sentence-transformers reads the tokenizer beside the weights, which is not the one in "
            f"tokenizer=. Save yours in {source.files.name}."
        )
    return model


@contextmanager
def _loading(library: str) -> Iterator[None]:
    try:
        with quiet(), within_memory():
            yield
    except VocabMoveError:
        raise
    except (OSError, ValueError, RuntimeError, KeyError, TypeError, ImportError) as error:
        raise VocabMoveError(f"{library} cannot load this model with its own code: {error}") from error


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
    """By default bfloat16 if the weights are stored so and it is no slower, or else float32."""
    import torch

    if name is not None:
        require_choice("dtype", name := str(name).removeprefix("torch."), DTYPES)
        return getattr(torch, name)
    if source.stored[source.layout.inputs[0]].dtype != "BF16":
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    is_fast = cpu_has_bfloat16() or (is_large(source) and upcasts(source, torch.bfloat16, device))
    return torch.bfloat16 if device.type == "cpu" and is_fast else torch.float32


def upcasts(source: Checkpoint, dtype: Any, device: Any) -> bool:
    """Whether 16-bit weights are computed with in float32. An untested type may use them in unknown ways."""
    import torch

    is_native = device.type != "cpu" or (dtype == torch.bfloat16 and cpu_has_bfloat16())
    return dtype.itemsize == 2 and not is_native and source.architecture.is_tested


def is_large(source: Checkpoint) -> bool:
    return sum(tensor.nbytes for tensor in source.stored.values()) > LARGE_BYTES


def cpu_has_bfloat16() -> bool:
    """Whether it has instructions that multiply in it: AMX, or AVX-512 BF16 as from AMD's Zen 4."""
    import torch

    return torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
