"""Tiny models that have learned a made-up language, so that better rows really give a lower loss."""

import functools
import random
import tempfile
from pathlib import Path

from tiny_models import SIZES, save_tokenizer

import vocabmove as vm

STEMS = {"baker": ["fold", "roll", "knead"], "clerk": ["file", "sign", "read"], "farmer": ["plant", "water"]}
THINGS = {"baker": ["dough", "pastry"], "clerk": ["report", "letter"], "farmer": ["barley", "meadow"]}
ENDINGS = {"today": "s", "yesterday": "ed", "always": "ing"}
# The old vocabulary knows stems and endings, but no word that joins them.
OLD_WORDS = 2 * "".join(
    f" {word}"
    for word in ["the", *STEMS, *ENDINGS, *sum(STEMS.values(), []), *sum(THINGS.values(), [])]  # noqa: RUF017
)
ARCHITECTURES = {
    "gpt2": ("AutoModelForCausalLM", "gpt"),
    "llama": ("AutoModelForCausalLM", "chat"),
    "bert": ("AutoModelForMaskedLM", "bert"),
}
_home = tempfile.TemporaryDirectory(prefix="learned-models-")


def sentences(count, seed=0):
    """The ending of the verb follows from the first word, so only context can choose among its forms."""
    draw, lines = random.Random(seed), []
    for _ in range(count):
        when, who = draw.choice(list(ENDINGS)), draw.choice(list(STEMS))
        verb = draw.choice(STEMS[who]) + ENDINGS[when]
        lines.append(f" {when} the {who} {verb} the {draw.choice(THINGS[who])}.")
    return lines


CORPUS = sentences(1200)
HELD_OUT = ["".join(sentences(3, seed)) for seed in range(1, 25)]


@functools.cache
def learned(model_type):
    """The folder of a model trained for a second or two. Tests must not change it."""
    import torch
    import transformers

    auto, style = ARCHITECTURES[model_type]
    folder = Path(_home.name, model_type)
    size, ids = save_tokenizer(folder, style, OLD_WORDS)
    names = ["hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings"]
    sizes = {name: SIZES[name] for name in names} | {"intermediate_size": 64, "vocab_size": size}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **sizes, **ids, tie_word_embeddings=True)
    model = getattr(transformers, auto).from_config(config).eval()
    vocabulary = vm.load(folder)
    stream = torch.tensor(vocabulary.encode("".join(CORPUS)))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        batch = stream[torch.randint(len(stream) - 64, (4, 1)) + torch.arange(64)]
        batch[:, 0] = vocabulary.roles.get("bos", vocabulary.roles.get("cls"))
        hidden = torch.rand(batch.shape) < 0.2 if style == "bert" else None
        inputs = batch if hidden is None else batch.masked_fill(hidden, vocabulary.roles["mask"])
        optimiser.zero_grad()
        model(inputs, labels=batch if hidden is None else batch.masked_fill(~hidden, -100)).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    return folder


@functools.cache
def whole_words(model_type):
    return vm.extend(learned(model_type), CORPUS, add=25)


@functools.cache
def moved(model_type, method):
    from vocabmove import models

    output = Path(_home.name, f"{model_type}-{method}")
    return models.move_model(learned(model_type), whole_words(model_type), output, CORPUS, method)


@functools.cache
def encoder():
    """The masked model's body, as a sentence encoder that pools by the mean."""
    import transformers

    folder = Path(_home.name, "encoder")
    transformers.AutoModel.from_pretrained(learned("bert")).save_pretrained(folder)
    save_tokenizer(folder, "bert", OLD_WORDS)
    return folder
