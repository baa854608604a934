"""tqdm's text bar, shown in a notebook as one line that is rewritten, and empty once the job has ended.

tqdm's widget would leave "Error displaying widget" behind in every notebook that is saved and opened again.
"""

import io
from collections.abc import Callable
from typing import Any

from tqdm import tqdm


class NotebookBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        unseen = io.StringIO()  # takes the codes that would move a terminal's cursor
        options.update(file=unseen, leave=False, ncols=100, ascii=False)
        super().__init__(*arguments, **options)

    @staticmethod
    def status_printer(file: Any) -> Callable[[str], None]:
        from IPython.display import DisplayHandle

        handle, is_shown = DisplayHandle(), False

        def show(text: str) -> None:
            nonlocal is_shown
            if text or is_shown:
                (handle.update if is_shown else handle.display)({"text/plain": text}, raw=True)
                is_shown = True

        return show
