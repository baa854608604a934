"""Reading a tokenizer.json. Published files differ in form, and this gives them one."""

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import engine
from vocabmove.tokenizer.fences import without_fences
from vocabmove.tokenizer.min_token import from_stored
from vocabmove.tokenizer.spec import Spec, added_token, ids_of


def canonical(raw: Spec) -> Spec:
    """One form for what published files write in several ways, and nothing that changes a token count."""
    if not (version := str(raw.get("version") or "1.0")).startswith("1."):
        raise VocabMoveError(
            f"This tokenizer.json has format {version:.10}, which only tokenizers 1 and later read. "
            "Load the file that it was made from, of format 1.0."
        )
    model = dict(raw["model"])
    vocab = model["vocab"]
    if "type" not in model:
        guesses = {"Unigram": isinstance(vocab, list), "BPE": "merges" in model}
        guesses |= {"WordPiece": "max_input_chars_per_word" in model, "WordLevel": True}
        model = {"type": next(kind for kind, fits in guesses.items() if fits), **model}
    raw = from_stored({**raw, "model": model})
    model, vocab = raw["model"], raw["model"]["vocab"]
    if model["type"] == "BPE":
        model["dropout"] = None
        model["merges"] = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]

    listed = list(raw.get("added_tokens") or [])
    if isinstance(vocab, dict):
        taken = set(vocab.values())
        if (
            len(taken) < len(vocab)
            or min(taken, default=0) < 0
            or max(taken, default=0) > 2 * len(vocab) + 1000
        ):
            raise VocabMoveError("The tokenizer's ids must be distinct and count up from 0, with few gaps.")
        # A gap still has a row in the model's table, so it gets a name.
        stated = {token["id"]: token["content"] for token in listed if token["content"] not in vocab}
        gaps = {
            stated.get(id, f"<|unused_{id}|>"): id for id in range(max(taken, default=0)) if id not in taken
        }
        listed += [added_token(name, id) for name, id in gaps.items() if id not in stated]
        model["vocab"] = vocab | gaps

    ids = ids_of({"model": model, "added_tokens": []}, (token["content"] for token in listed))
    added, size = [], len(model["vocab"])
    for token in listed:
        if token["content"] not in ids:  # the library numbers these in order, whatever the file says
            ids[token["content"]], size = size, size + 1
        added.append(added_token(token["content"], 0) | token | {"id": ids[token["content"]]})
    if not size:
        raise VocabMoveError("The tokenizer has no tokens.")
    spec = {**raw, "model": model, "added_tokens": added, "padding": None, "truncation": None}
    return without_fences(engine.with_defaults(spec))
