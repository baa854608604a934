"""Importing torch and transformers, which cannot be imported again once an interrupt has cut them short."""

import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vocabmove._support.progress import status

AUTO_TOKENIZER = "transformers.models.auto.tokenization_auto"
WAITING = "Importing torch and transformers, which can take half a minute. An interrupt waits for the end."
CUT_SHORT = "The import of torch was cut short. Restart the kernel, or Python, before you use a model."


def import_whole(*modules: str) -> None:
    """Import the modules, saying so. One interrupt waits until they are in, and a second does not."""
    if missing := [name for name in modules if name not in sys.modules]:
        with status(WAITING), _interrupt_held():
            for name in missing:
                importlib.import_module(name)


@contextmanager
def _interrupt_held() -> Iterator[None]:
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held: list[int] = []

    def hold(number: int, frame: object) -> None:
        held.append(number)
        if len(held) > 1:
            raise KeyboardInterrupt(CUT_SHORT)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)
