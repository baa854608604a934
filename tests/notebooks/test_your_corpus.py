import vocabmove as vm


def test_a_legacy_table_with_a_named_column_twice(run_notebook, tmp_path):
    rows = "Pourquoi pétrir ?;Pour le gluten.\nQuelle chaleur ?;Un four très chaud.\n" * 3
    (tmp_path / "faq.csv").write_text("question;réponse\n" + rows, encoding="cp1252")
    options = {"column": "réponse", "encoding": "cp1252", "size": 270, "output": 2024, "workers": 0}
    for _ in range(2):
        found = run_notebook("15_your_corpus", tmp_path, corpus="faq.csv", **options)
    assert found == {"texts": 6, "characters": 102, "rows": 270, "forms_agree": True, "used_dask": False}
    assert len(vm.load(tmp_path / "2024")) == len(vm.load(tmp_path / "2024-2")) == 270
