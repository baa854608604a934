import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from shortest_cuts import all_cuts, exposure, shortest_cuts

from vocabmove.trainers.pruning.candidates import LONGEST_WORD, Pool, times
from vocabmove.trainers.pruning.lattice import Lattice

counts = st.dictionaries(st.text("abc", min_size=1, max_size=8), st.integers(1, 9), min_size=1, max_size=6)
tokens = st.sets(st.text("abc", min_size=2, max_size=4), max_size=14).map(
    lambda more: [*"abc", *sorted(more)]
)


@given(counts, tokens, st.integers(3, 17))
def test_exposure_follows_the_papers_tie_rule(counts, tokens, usable):
    lattice = Lattice(counts, tokens)
    paths = lattice.cheapest_paths(lattice.unit_costs(np.arange(len(tokens)) < usable))
    expected = exposure(counts, tokens[:usable])
    assert lattice.exposure(paths).tolist() == [expected[token] for token in tokens]


def test_a_tie_goes_to_the_longer_first_token():
    lattice = Lattice({"abc": 1}, [*"abc", "bc", "ab"])
    assert lattice.exposure(lattice.cheapest_paths(np.ones(5))).tolist() == [0, 0, 1, 0, 1]


@given(counts, tokens)
def test_an_edge_saves_the_best_cut_without_it_less_the_best_with_it(counts, tokens):
    lattice, words = Lattice(counts, tokens), list(counts)
    price = {token: 1 + index % 3 / 2 for index, token in enumerate(tokens)}
    costs = np.array(list(price.values()))[lattice.token]
    savings = lattice.savings(costs, lattice.cheapest_paths(costs))
    cuts = [[cut for cut in all_cuts(word) if price.keys() >= set(cut)] for word in words]
    for edge, word in enumerate(lattice.word):
        place, token = lattice.start[edge] - lattice.first[word], tokens[lattice.token[edge]]
        best = {True: np.inf, False: np.inf}
        for cut in cuts[word]:
            uses = any(part == token and len("".join(cut[:at])) == place for at, part in enumerate(cut))
            best[uses] = min(best[uses], sum(map(price.get, cut)))
        assert savings[edge] == best[False] - best[True]


@given(counts, tokens)
def test_path_costs_are_the_fewest_tokens(counts, tokens):
    lattice = Lattice(counts, tokens)
    fewest = lattice.cheapest_paths(np.ones(len(lattice.token))).to_end[lattice.first]
    assert fewest.tolist() == [len(shortest_cuts(word, tokens)[0]) for word in counts]


@given(counts, st.integers(1, 12))
def test_frequent_substrings(counts, least):
    seen = {}
    for word, count in counts.items():
        for part in (word[start:stop] for stop in range(len(word) + 1) for start in range(stop - 1)):
            seen[part] = seen.get(part, 0) + count
    found = Pool(counts, str.__add__).substrings(least)
    assert sorted(found) == sorted(part for part, count in seen.items() if count >= least)


def test_a_very_long_word_is_learned_from_in_parts():
    assert Pool({"a" * (3 * LONGEST_WORD + 2): 5}, str.__add__).counts == {"a" * LONGEST_WORD: 15, "aa": 5}


def test_a_factor_is_read_as_typed():
    assert [times(1.1, 50), times(np.float64(1.07), 100), times(1.07, 101), times(2, 3)] == [55, 107, 109, 6]
