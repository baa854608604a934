from sample_texts import FOUR_WORDS

import vocabmove as vm


def test_the_census_runs_on_a_users_own_tokenizers(run_notebook, tmp_path):
    vm.fit(FOUR_WORDS, merges=10).save(tmp_path / "bpe")
    vm.fit(FOUR_WORDS, scheme="wordpiece", size=22).save(tmp_path / "wordpiece")
    (tmp_path / "text.txt").write_text("lowest newer\nwidest low\n")
    tokenizers = [tmp_path / "bpe", tmp_path / "wordpiece"]
    recorded = run_notebook("08_real_tokenizers", tokenizers=tokenizers, corpus=tmp_path / "text.txt")
    census = {(row["old"], row["via"]): row for row in recorded["census"]}
    assert (census["bpe", "text"]["copied"], census["bpe", "fragment"]["reaches_unknown"]) == (4, 0)
    assert recorded["recovered"] == 1
