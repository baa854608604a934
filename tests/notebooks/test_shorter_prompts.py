import json
import runpy
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from learned_models import CORPUS, learned
from tiny_models import read_json

import vocabmove as vm
from vocabmove._support.bundled import bundled_folder

NOTEBOOK = "19_shorter_prompts"


def test_the_bundled_requests_are_what_their_script_composes_and_hold_none_of_the_task():
    data = bundled_folder("data")
    composed = runpy.run_path(str(data / "compose_support.py"))["compose"]()
    assert "".join(vm.read_corpus("support_requests")) == composed and not set("{|}") & set(composed)
    examples = map(json.loads, (data / "support_task.jsonl").read_text().splitlines())
    assert not any(example["prompt"].split("\n")[0] in composed for example in examples)


@pytest.mark.models
def test_a_users_prompts_and_task(run_notebook, tmp_path, capsys):
    (tmp_path / "prompts.txt").write_text("\n".join(map("".join, pairwise(CORPUS[:400]))))
    asked = [line.strip(" .").rsplit(" ", 1) for line in CORPUS[-12:]]
    pd.DataFrame(asked, columns=["Frage", "Antwort"]).to_csv(tmp_path / "task.csv", index=False)
    files = {
        "corpus": "prompts.txt",
        "task": "task.csv",
        "prompt_column": "Frage",
        "answer_column": "Antwort",
    }
    found = run_notebook(NOTEBOOK, tmp_path, model=learned("gpt2"), save=0.3, minutes=0.01, **files)

    old, kept = len(vm.load(learned("gpt2"))), tmp_path / "runs" / "shorter"
    assert found["tokens_saved"] == pytest.approx(0.3, abs=0.05) and vm.load(kept).has_phrases
    assert read_json(kept / "generation_config.json")["suppress_tokens"] == [
        *range(old, old + found["added"])
    ]
    cost = {row["measure"]: row["moved"] / (row["original"] or 1) for row in found["cost"]}
    assert cost["cache, MB"] == pytest.approx(cost["tokens"], abs=0.02) and "task, share right" in cost
    printed = capsys.readouterr().out
    assert printed.index("Training will take") < printed.index("The model is in runs/shorter.")


@pytest.mark.models
def test_too_few_prompts_are_refused_before_any_training(run_notebook, tmp_path):
    (tmp_path / "few.txt").write_text(Path(__file__).with_name("mixed_scripts.txt").read_text()[:300])
    with pytest.raises(vm.VocabMoveError, match="a few hundred prompts"):
        run_notebook(NOTEBOOK, tmp_path, model=learned("gpt2"), corpus="few.txt")
    assert not (tmp_path / "runs").exists()
