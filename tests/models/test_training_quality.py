"""Training on real models, for the default number of steps, against the loss that it is known to reach.

Each bound lies just above the worse of two seeds, and far below what untrained embeddings give.
"""

import pytest

import vocabmove as vm
from vocabmove import models
from vocabmove._support.bundled import bundled_folder

pytestmark = [pytest.mark.models, pytest.mark.hub]

PYTHIA, DISTILGPT2 = "EleutherAI/pythia-70m", "distilbert/distilgpt2"
ENGLISH = (bundled_folder("data") / "general.txt").read_text(encoding="utf-8").split("\n\n")[:6]
BAKING = [
    "The croissant was warm, and the croissant was gone by nine.",
    "She bakes sourdough every week. Her sourdough has a thick crust and a sour taste.",
    "A good croissant needs cold butter, while sourdough needs only flour, water and time.",
]


@pytest.fixture(scope="module")
def french(shared):
    train, held_out = vm.split_corpus(vm.read_corpus(shared / "corpora" / "french.txt"))
    return models.passages(train, total=300_000), models.passages(held_out, total=6_000)


def times_the_original(original, moved, texts):
    return models.evaluate(moved, texts).bits_per_byte / models.evaluate(original, texts).bits_per_byte


def test_an_extension_with_a_corpus(french, tmp_path):
    train, held_out = french
    moved = models.move_model(PYTHIA, vm.extend(PYTHIA, train, add=300), tmp_path / "moved", train)
    assert times_the_original(PYTHIA, moved, held_out) < 1.036
    assert times_the_original(PYTHIA, moved, ENGLISH) < 1.006


def test_terms_with_no_corpus(tmp_path):
    new = vm.extend(DISTILGPT2, tokens=["croissant", "sourdough"])
    moved = models.move_model(DISTILGPT2, new, tmp_path / "moved")
    assert times_the_original(DISTILGPT2, moved, BAKING) < 1.025
    assert times_the_original(DISTILGPT2, moved, ENGLISH) < 1.001


def test_calibrating_a_replaced_vocabulary(french, tmp_path):
    train, held_out = french
    moved = models.move_model(
        PYTHIA, vm.fit(train, like=PYTHIA, size=2000), tmp_path / "moved", method="mean"
    )
    calibrated = models.calibrate(moved, train, tmp_path / "calibrated", 8192)
    assert times_the_original(PYTHIA, calibrated, held_out) < 1.47
