"""The model card of a written folder. It may be published, so it counts tokens and never names one."""

from collections.abc import Iterator
from typing import Any

from vocabmove.models.checkpoint.plan import FolderPlan
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.record import changed_body

_AUTO_CLASSES = {
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "speech": "AutoModelForSpeechSeq2Seq",
}
_TASKS = ("SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice")
_PIPELINES = {
    "causal": "text-generation",
    "masked": "fill-mask",
    "sentence": "sentence-similarity",
    "speech": "automatic-speech-recognition",
}


def model_card(plan: FolderPlan, record: dict[str, Any], *, is_untied: bool) -> str:
    from huggingface_hub import ModelCard, ModelCardData

    base, kind = plan.licence.base_model, plan.source.kind
    metadata = ModelCardData(
        base_model=base,
        library_name="sentence-transformers" if kind == "sentence" else "transformers",
        pipeline_tag=_pipeline(plan.source),
        tags=["vocabmove"],
        **plan.licence.metadata,
    )
    origin = f"[{base}](https://huggingface.co/{base})" if base else "a model that was not read from the Hub"
    changes = [*_history(record), *_differences(plan, record, is_untied)]
    sections = [
        f"# {base.rpartition('/')[2] if base else 'A model'}, adapted with vocabmove",
        f"This model is derived from {origin}. That model's limits apply, and its scores may not.",
        "## What changed",
        "\n".join(f"- {change}" for change in changes),
        "`vocabmove.json` has the full record.",
        "## How to load it",
        f"```python\n{_example(plan)}\n```",
        "## Licence",
        _licence(plan),
    ]
    return str(ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n"))


def _history(record: dict[str, Any]) -> Iterator[str]:
    """A sentence for each move and calibration, oldest first."""
    if isinstance(record.get("earlier"), dict):
        yield from _history(record["earlier"])
    training = record.get("calibration") or record.get("training") or {}
    trained = f" on {training.get('tokens', 0):,} tokens of text"
    trained += ", which was interrupted" * bool(training.get("interrupted"))
    if "calibration" in record:
        yield f"The embeddings were trained further{trained}."
    elif tokens := record.get("tokens"):
        sentence = f"The vocabulary went from {tokens['old']:,} to {tokens['new']:,} tokens"
        sentence += (
            f": {tokens['added']:,} added, {tokens['dropped']:,} dropped." if "added" in tokens else "."
        )
        if tokens.get("added", True):
            how = f"trained{trained}" if training and training.get("improved") is not False else "not trained"
            sentence += f" The new embeddings were {how} (method `{record.get('method')}`)."
        yield sentence


def _differences(plan: FolderPlan, record: dict[str, Any], is_untied: bool) -> Iterator[str]:
    if is_untied:
        yield "The LM head is no longer tied to the embedding matrix."
    if plan.positions:
        yield "The position embeddings were shifted to follow the padding id."
    if plan.read_only:
        yield f"The model reads {len(plan.read_only):,} of its tokens and never writes them."
    if "body" in record or changed_body(plan.source.files):
        yield "Training merged a low-rank change into the weights of the layers."
    else:
        yield "The weights outside the embeddings and the LM head are unchanged."


def _pipeline(source: Checkpoint) -> str | None:
    if source.is_wrapper and source.kind == "causal":
        return "image-text-to-text" if "vision_config" in source.config else None
    return _PIPELINES.get(source.kind)


def _example(plan: FolderPlan) -> str:
    name = 'name = "..."  # this repository, or its folder'
    trust = ", trust_remote_code=True" * plan.source.has_remote_code
    if plan.source.kind == "sentence":
        return (
            f"from sentence_transformers import SentenceTransformer\n\n{name}\n"
            f"model = SentenceTransformer(name{trust})"
        )
    classes = " ".join(plan.config.get("architectures") or ())
    by_task = (f"AutoModelFor{task}" for task in _TASKS if task in classes)
    auto = _AUTO_CLASSES.get(plan.source.kind) or next(by_task, "AutoModel")
    if plan.source.is_wrapper and classes.isidentifier() and not trust:
        auto = classes
    reader = "Processor" if plan.source.has_processor else "Tokenizer"
    return (
        f"from transformers import {auto}, Auto{reader}\n\n{name}\n"
        f"{reader.lower()} = Auto{reader}.from_pretrained(name)  # the original's may give other ids\n"
        f"model = {auto}.from_pretrained(name{trust})"
    )


def _licence(plan: FolderPlan) -> str:
    metadata, files = plan.licence.metadata, plan.licence.files
    name = metadata.get("license_name") or metadata.get("license")
    text = (
        f"The original's licence applies: {', '.join(map(str, name)) if isinstance(name, list) else name}."
        if name
        else "The original has no card that names its licence. Check its terms before you share this model."
    )
    return text + (f" See {', '.join(f'`{file}`' for file in sorted(files))}." if files else "")
