"""The programs that the notebooks about fitting time. Each imports only what it needs."""

import time
from importlib import import_module

LINUX_DOC = "/usr/share/doc/linux-doc-6.1/html/_sources/**/*.rst.txt"  # from Debian's linux-doc-6.1
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def vocabmove(path, size, options=None):
    import vocabmove as vm

    try:
        return {"rows": len(vm.fit(vm.read_corpus(path), size=size, **(options or {"scheme": "byte-bpe"})))}
    except vm.VocabMoveError as error:
        return {"refused": str(error)}


def edit(path, size, job, model):
    """Extend the model's vocabulary by a thousand tokens, or trim it to the size."""
    import vocabmove as vm

    options = {"add": 1000} if job == "extend" else {"size": size}
    getattr(vm, job)(model, vm.read_corpus(path), **options)


def count(path, size, model):
    """The first half of `extend` and `trim`: load the model's vocabulary, and count the words."""
    import vocabmove as vm
    from vocabmove.trainers.count import count_for

    count_for(vm.load(model).backend, vm.read_corpus(path)).as_dict()


def tokenizers(path, size):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train(
        [path], trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    )
    return {"rows": tokenizer.get_vocab_size()}


def rustbpe(path, size, pattern=GPT2_PATTERN):
    from rustbpe import Tokenizer

    tokenizer = Tokenizer()
    with open(path, encoding="utf-8") as lines:
        tokenizer.train_from_iterator(lines, size, pattern=pattern)
    return {"rows": tokenizer.vocab_size}


def gigabpe(path, size):
    from gigabpe import train_bpe

    return {"rows": len(train_bpe([path], vocab_size=size, pretokenizer="bytelevel", threads=1)[0])}


def one_size_or_many(path, sizes):
    import vocabmove as vm
    from vocabmove.core.fit import fit_sizes

    return {"rows": len(fit_sizes(vm.read_corpus(path), sizes, scheme="byte-bpe")[0][-1])}


def whole_sweep(path, sizes):
    import vocabmove as vm

    old = vm.fit(vm.read_corpus("reports"), scheme="byte-bpe")
    return {"rows": int(vm.sweep(old, vm.read_corpus(path), sizes, scheme="byte-bpe")["rows"].max())}


def encode(folder, path, texts, batch):
    """CPU seconds to turn texts into lists of ids. The three ways take turns, so noise falls on all alike."""
    from itertools import islice

    from tokenizers import Tokenizer

    import vocabmove as vm

    def directly(method):
        call = getattr(Tokenizer.from_file(f"{folder}/tokenizer.json"), method)
        return lambda texts: [encoding.ids for encoding in call(texts, add_special_tokens=False)]

    ways = [(method, directly(method)) for method in ("encode_batch_fast", "encode_batch")]
    ways.append(("vocabmove", vm.load(folder).encode_batch))
    seconds, stream = dict.fromkeys(dict(ways), 0.0), islice(vm.read_corpus(path), texts)
    while some := list(islice(stream, batch)):
        ids = []
        for name, way in ways:
            started = time.process_time()
            ids.append(way(some))
            seconds[name] += time.process_time() - started
        assert ids[0] == ids[1] == ids[2]
        ways.append(ways.pop(0))
    return {"seconds": seconds}


def in_processes(path, size, workers):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(workers) as executor:
        return timed_fit(path, size, executor)


def on_dask(path, size, workers, settings=None):
    import dask
    from distributed import Client

    dask.config.set(settings or {})
    with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.run(import_module, "vocabmove")  # the clock leaves out the imports here too
        return timed_fit(path, size, client.get_executor())


def timed_fit(path, size, executor=None):
    """The wall seconds of the call alone, and a checksum of its merges."""
    from zlib import crc32

    import vocabmove as vm

    started = time.perf_counter()
    fitted = vm.fit(vm.read_corpus(path), size=size, scheme="byte-bpe", executor=executor)
    return {"fit_s": time.perf_counter() - started, "merges": crc32(repr(fitted.merges).encode())}


def longest_deaf_spell(path, size):
    """Python acts on an interrupt only between calls into C. A timer finds the longest such call."""
    import signal
    from itertools import pairwise

    heard = [time.process_time()]
    signal.signal(signal.SIGPROF, lambda *_: heard.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    vocabmove(path, size)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {"deaf_s": max(later - earlier for earlier, later in pairwise(heard))}
