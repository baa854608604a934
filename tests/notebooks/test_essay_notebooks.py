"""Notebooks 00 to 06 on a user's awkward files, against a plain-Python oracle."""

import functools
import subprocess
import sys
from types import SimpleNamespace

import pytest
from plain_moves import UNKNOWN, Plain, move_counts
from sample_texts import SCRIPTS

import vocabmove as vm
from vocabmove import batches
from vocabmove._support.bundled import bundled_folder

# Scripts that the old corpus lacks, and text that HTML or mathtext would act on.
OLD = "\n".join([*SCRIPTS[:5], "<b>$x$</b> costs $5 & 10% \\frac{"] * 2) + "\n"
NEW = "\n".join([*SCRIPTS[3:9], "<script>$$</script> $x^$ \x07 nan"] * 2) + "\n"


@pytest.fixture
def case(run_notebook, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("my corpora é"), [OLD, NEW, SCRIPTS[0], SCRIPTS[7] + " паром"]
    parameters = {
        name: folder / name for name in ["old_corpus", "new_corpus", "old_held_out", "new_held_out"]
    }
    for path, text in zip(parameters.values(), texts, strict=True):
        path.write_text(text, encoding="utf-8")
    old, new = Plain(texts[0]), Plain(texts[1])
    return SimpleNamespace(
        run=functools.partial(run_notebook, **parameters),
        texts=dict(zip(parameters, texts, strict=True)),
        old=old,
        new=new,
        counts=move_counts(old, new),
    )


def test_overview(case, tmp_path):
    results = case.run("00_overview", output=tmp_path / "moved")
    assert results["numbers"] == 256 * len(case.new.tokens)
    assert results["new_held_out_by_old"] == len(case.old.read(case.texts["new_held_out"]))
    assert results["new_held_out_by_new"] == len(case.new.read(case.texts["new_held_out"]))
    assert results["summary"]["copied"] == case.counts["copied"]
    assert list(vm.load(tmp_path / "moved" / "vocabulary").tokens) == case.new.tokens


def test_four_words_on_another_corpus(run_notebook, tmp_path):
    (tmp_path / "mine.txt").write_text(NEW, encoding="utf-8")
    results = run_notebook("01_four_words", corpus=tmp_path / "mine.txt", few_merges=5, many_merges=25)
    assert (results["corpus_shrunk"]["reread"], results["corpus_grown"]["reread"]) == (0, 20)


def test_reports_to_pastry(case):
    results = case.run("02_reports_to_pastry")
    for name, vocabulary in {"old": case.old, "new": case.new}.items():
        assert results[f"{name}_merges"] == len(vocabulary.merges)
        for corpus, text in case.texts.items():
            assert results[f"{corpus}_by_{name}"] == len(vocabulary.read(text))
        unknown = vocabulary.read(case.texts["old_held_out"]).count(UNKNOWN)
        assert results[f"old_held_out_unknown_by_{name}"] == unknown
    for name in ["copied", "copied_longer", "reread", "rows_per_reread"]:
        assert results[name] == case.counts[name]


def test_size_sweep(case):
    sweep = case.run("03_size_sweep")["sweep"]
    assert len(sweep) == 9 and sweep[-1]["rows"] == len(case.new.tokens)
    for row in sweep[::4]:
        new = Plain(case.texts["new_corpus"], row["size"])
        assert row["reread"] == move_counts(case.old, new)["reread"]
        assert row["pieces"] == len(new.read(case.texts["new_corpus"]))


def test_marker_loss(case):
    results = case.run("04_marker_loss")
    for name in ["never_ended_a_word", "false_marker", "reaches_unknown", "only_unknown"]:
        assert results[name] == case.counts[name]
    assert results["fragment"]["false_marker"] < results["false_marker"]


def test_table_accounting(case):
    results = case.run("05_table_accounting", width=8)
    assert results["numbers"] == results["filled"] == 8 * len(case.new.tokens)
    assert results["filled_from_unknown"] == 8 * case.counts["only_unknown"]


def test_limits(case):
    used = set(case.new.read(case.texts["new_corpus"])) & set(case.old.tokens)
    assert case.run("06_limits")["shared_pieces"] == sum(len(t.removesuffix("</w>")) > 1 for t in used)


def test_a_batch_from_the_shell_gathers_into_one_table(run_notebook, tmp_path):
    notebook = bundled_folder("notebooks") / "02_reports_to_pastry.ipynb"
    options = ["-p", "new_corpus", "reports", "-p", "results", "runs/reports.json"]
    subprocess.run(
        [sys.executable, "-m", "papermill", notebook, "out.ipynb", *options], cwd=tmp_path, check=True
    )
    run_notebook(notebook.stem, tmp_path / "runs")
    gathered = batches.gather(tmp_path / "runs")
    assert gathered[["old_corpus", "new_corpus", "new_rows"]].to_dict("index") == {
        "results": {"old_corpus": "reports", "new_corpus": "pastry", "new_rows": 125},
        "reports": {"old_corpus": "reports", "new_corpus": "reports", "new_rows": 137},
    }
    assert gathered.at["reports", "reread"] == 0


def test_a_misspelt_parameter_fails_the_run(run_notebook):
    with pytest.raises(vm.VocabMoveError, match="Did you mean 'new_corpus'"):
        run_notebook("00_overview", new_corpsu="reports")


def test_following_each_errors_advice_reads_a_legacy_table(run_notebook, tmp_path):
    rows = "Pourquoi pétrir ?;Pour le gluten.\nQuelle chaleur ?;Un four très chaud.\n" * 5
    (tmp_path / "faq.csv").write_text("question;réponse\n" + rows, encoding="cp1252")
    (tmp_path / "old.txt").write_text(OLD, encoding="utf-8")  # neither option suits this one
    given = {"old_corpus": "old.txt", "new_corpus": "faq.csv"}
    for name, value in {"encoding": "cp1252", "column": "réponse"}.items():
        with pytest.raises(vm.VocabMoveError, match=f"{name}=.{value}"):
            run_notebook("00_overview", tmp_path, **given)
        given[name] = value
    run_notebook("00_overview", tmp_path, **given)
    assert "très</w>" in vm.load(tmp_path / "runs/overview/vocabulary").tokens


def test_02_counts_missing_characters_that_the_held_out_text_lacks(run_notebook, tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("хлеб report\n" * 3 + "the report\n" * 9, encoding="utf-8")
    run_notebook("02_reports_to_pastry", new_corpus=tmp_path / "mine.txt")
    printed = capsys.readouterr().out
    assert "The old corpus lacks 4 " in printed and "has every character" not in printed
