import functools

import pytest
from edited import OURS
from sample_texts import MIXED, published, train_sentencepiece

import vocabmove as vm


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @functools.cache
    def make(name):
        if name.startswith("sp-"):
            path = tmp_path_factory.mktemp("sp") / "sp.model"
            return vm.load(train_sentencepiece(path, model_type=name[3:], byte_fallback=name == "sp-bpe"))
        return vm.fit(MIXED, scheme=name, size=900) if name in OURS else published(name)

    return make
