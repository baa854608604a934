import pytest
from learned_models import CORPUS, learned
from sample_texts import FOUR_WORDS

import vocabmove as vm


@pytest.mark.models
def test_a_model_borrows_a_users_tokenizer_and_others_join_the_census(run_notebook, tmp_path):
    lender = vm.fit(CORPUS, like=learned("gpt2"), size=330)
    lender.save(tmp_path / "lender")
    vm.fit(FOUR_WORDS, merges=10).save(tmp_path / "bpe")
    vm.fit(FOUR_WORDS, scheme="wordpiece", size=22).save(tmp_path / "wordpiece")
    (tmp_path / "text.txt").write_text("\n".join(CORPUS))
    files = {"borrow_from": "lender", "tokenizers": ["bpe", "wordpiece"], "corpus": "text.txt"}
    found = run_notebook("08_real_tokenizers", tmp_path, model=learned("gpt2"), minutes=0.01, **files)

    assert found["same_ids"] and vm.load(tmp_path / "runs/borrowed").tokens == lender.tokens
    assert found["tokens_saved"] != 0 and found["loss_change"] is not None
    census = {row["via"]: row for row in found["census"] if (row["old"], row["new"]) == ("bpe", "wordpiece")}
    assert (census["text"]["copied"], census["fragment"]["reaches_unknown"]) == (4, 0)
