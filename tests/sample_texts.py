"""Model-written text in several scripts, with the spacing and symbols that trip tokenizers up."""

import argparse
import functools
from pathlib import Path

import vocabmove as vm

FOUR_WORDS = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
SCRIPTS = [
    "The ferry didn't leave at 7:45, so we walked the 12.5 km along the coast.",
    "L'été dernier, le phare a été repeint : ça a coûté 3 400 €.",
    "Über die Brücke fährt täglich eine Straßenbahn.",
    "Вчера паром не вышел в море из-за сильного ветра.",
    "Το πλοίο έφυγε νωρίς το πρωί.",
    "غادرت السفينة الميناء في الصباح الباكر.",
    "नाव सुबह जल्दी बंदरगाह से निकली।",
    "渡轮今天早上七点离开了港口。フェリーは朝早く出発しました。",
    "배는 아침 일찍 항구를 떠났다 🚢🌊",
    "def tide(hour):\n    if hour > 12:\n\t\treturn  'low'   # twice a day\n\n",
    "  leading and trailing spaces  ",
    "a</w> ##b <script>$$</script> 1234567",
]
TOKENIZERS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "EleutherAI/pythia-70m",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
CODE = Path(argparse.__file__).read_text().splitlines(keepends=True)
MIXED = CODE + SCRIPTS * 5

published = functools.cache(vm.load)


def train_sentencepiece(path, **options):
    import sentencepiece

    with open(path, "wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(MIXED),
            model_writer=model,
            vocab_size=900,
            minloglevel=2,
            num_threads=1,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(model_file=str(path))
