"""What a reader meets in a live kernel: errors, progress, and a first download that fails."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

import nbformat
import pytest
from nbclient import NotebookClient
from tiny_models import save_checkpoint

import vocabmove as vm
from vocabmove._support.bundled import bundled_folder

COMMIT = "c0ffee" * 6 + "beef"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"
# The hub's client sleeps between its tries, and that is where a user gives up.
BETWEEN_TRIES = """
import threading, time
sleep = time.sleep
def wait(seconds):
    if seconds < 1 or threading.current_thread() is not threading.main_thread():
        return sleep(seconds)
    {}
time.sleep = wait
"""


def edited(name, *lines, cells=None):
    """The notebook's first cells, with these lines typed at the end of its parameters."""
    notebook = nbformat.read(bundled_folder("notebooks") / f"{name}.ipynb", 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = "\n".join([parameters.source, *lines])
    notebook.cells = notebook.cells[:cells]
    return notebook


def of_code(*sources):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])


def run_save_and_reopen(notebook, folder, **environment):
    """The outputs of each code cell, as someone who opens the saved file gets them."""
    kept = {
        name: value for name, value in os.environ.items() if not name.endswith(("DISABLE", "PROGRESS_BARS"))
    }
    client = NotebookClient(notebook, allow_errors=True, kernel_name="python3", store_widget_state=False)
    client.execute(cwd=str(folder), env=kept | environment)
    nbformat.write(notebook, folder / "saved.ipynb")
    return [
        cell.outputs for cell in nbformat.read(folder / "saved.ipynb", 4).cells if cell.cell_type == "code"
    ]


def errors(outputs):
    return [
        "\n".join(output.traceback) for cell in outputs for output in cell if output.output_type == "error"
    ]


def printed(outputs):
    return "".join(output.get("text", "") for cell in outputs for output in cell)


MISTAKES = {
    'new_corpus = "pastyr.txt"': [
        "No file or folder matches",
        "FOLDER",
        "parameter new_corpus = 'pastyr.txt'",
    ],
    "new_size = 5": ["too small", "parameter new_size = 5", "new = vm.fit(new_texts, size=new_size)"],
    "new_size = 2,000": ["new_size must be one whole number", "without a comma"],
    "size = 80": ["no parameter 'size'. Did you mean 'old_size' or 'new_size'?"],
    "new_szie = 80": ["no parameter 'new_szie'. Did you mean 'new_size'?"],
}


def test_a_mistake_is_shown_as_its_message(tmp_path):
    """Each mistake is typed in turn, and the first cells are run again."""
    tries = [
        [cell.source for cell in edited("00_overview", line, cells=6).cells if cell.cell_type == "code"]
        for line in MISTAKES
    ]
    outputs, cells = run_save_and_reopen(of_code(*chain(*tries)), tmp_path), len(tries[0])
    for at, expected in enumerate(MISTAKES.values()):
        (shown, *_) = errors(outputs[at * cells :][:cells])
        assert len(shown.splitlines()) <= 3 and shown.startswith("VocabMoveError: ")
        assert [part for part in expected if part.replace("FOLDER", str(tmp_path)) not in shown] == []


def test_a_short_job_leaves_no_trace_and_a_long_one_no_widget(tmp_path):
    job = "from vocabmove._support.progress import progress_bar\nwith progress_bar('Training', 10{}): pass"
    short, long = run_save_and_reopen(of_code(job.format(""), job.format(", delay=0")), tmp_path)
    assert short == [] and {output.output_type for output in long} == {"stream"}
    *_, shown, erased, _ = printed([long]).split("\r")
    assert shown.startswith("Training:   0%") and erased == " " * len(shown)


class Hub(BaseHTTPRequestHandler):
    """Serves one model. Until its folder holds a file named mended, the weights stop half way."""

    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        body = path.read_bytes() if "/resolve/" in self.path and path.is_file() else None
        self.send_response(404 if body is None else 200)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha1(body or b"").hexdigest(),
            "Content-Length": len(body or b""),
        }
        for name, value in (headers | ({"X-Error-Code": "EntryNotFound"} if body is None else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body or b""

    def do_GET(self):
        if self.path.startswith("/api/"):  # the commit, and then the list of its files
            files = [
                {"type": "file", "path": path.name, "size": path.stat().st_size, "oid": "0"}
                for path in self.server.folder.iterdir()
            ]
            self.send_response(200)
            self.end_headers()
            answer = files if "/tree/" in self.path else {"id": "someone/tiny", "sha": COMMIT}
            self.wfile.write(json.dumps(answer).encode())
            return
        body = self.do_HEAD()
        is_cut = self.path.endswith(".safetensors") and not (self.server.folder / "mended").exists()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = save_checkpoint(tmp_path / "served")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_07_without_torch_recovers_from_downloads_that_fail(hub, tmp_path):
    notebook = edited(
        "07_move_your_model", 'model = "someone/tiny"', 'corpus = "pastry"', "size = 300", 'method = "mean"'
    )
    at = next(at for at, cell in enumerate(notebook.cells) if "models.move_model(" in cell.source)
    move = notebook.cells[at].source
    interrupting, waiting = BETWEEN_TRIES.format("raise KeyboardInterrupt"), BETWEEN_TRIES.format("pass")
    after = "from pathlib import Path\n" + (
        f"time.sleep = sleep; print(Path('runs/moved').exists()); Path({str(hub.folder)!r}, 'mended').touch()"
    )
    notebook.cells[at:at] = of_code(interrupting, move, "time.sleep = sleep", waiting, move, after).cells
    notebook.cells[:0] = of_code(WITHOUT_TORCH).cells
    local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
    outputs = run_save_and_reopen(notebook, tmp_path, NO_PROXY="127.0.0.1", HF_HUB_DISABLE_XET="1", **local)

    interrupted, broken = errors(outputs)
    assert "KeyboardInterrupt" in interrupted and "parameter model = 'someone/tiny'" in broken
    text = printed(outputs)
    assert "False\nThe model is in runs/moved" in text and "loss was not measured" in text
    assert "which need torch" in str(outputs)
    assert len(vm.load(tmp_path / "runs" / "moved")) == 300
    assert "widget-view" not in (tmp_path / "saved.ipynb").read_text()
