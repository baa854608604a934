import functools
import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"
# CI sets this, so that a model test cannot pass by skipping.
REQUIRE_MODELS = os.environ.get("VOCABMOVE_REQUIRE_MODELS") == "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # several workers with many threads starve one another


@functools.cache
def hub_answers():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("distilbert/distilgpt2", "config.json")
    except Exception:
        return False
    return True


def pytest_collection_modifyitems(items):
    """The notebooks run longest, so they start first, and no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.originalname != "test_stored_outputs_still_hold")


def pytest_runtest_setup(item):
    if item.get_closest_marker("models") and not all(
        map(importlib.util.find_spec, ["torch", "transformers"])
    ):
        pytest.skip("needs the models extra")
    if item.get_closest_marker("hub") and not hub_answers():
        pytest.skip("huggingface.co cannot be reached")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    is_model_test = item.get_closest_marker("models") or item.get_closest_marker("hub")
    lacks_reference_text = "shared" in getattr(item, "fixturenames", ()) and not SHARED.is_dir()
    if REQUIRE_MODELS and report.skipped and is_model_test and not lacks_reference_text:
        report.outcome = "failed"
        report.longrepr = f"A model test may not skip here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    """Other people's text, which is not ours to ship: the essay's corpora and larger ones."""
    if not SHARED.is_dir():
        pytest.skip("the reference texts in ../shared are absent")
    return SHARED
