"""What a reader meets in a live kernel: errors, progress, interrupts, and a first download that fails."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest
from nbclient import NotebookClient
from tiny_models import save_checkpoint

import vocabmove as vm
from vocabmove._support.bundled import bundled_folder

WITHOUT_TORCH = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None"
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


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            'new_corpus = "pastyr.txt"',
            ["No file or folder matches", "FOLDER", "parameter new_corpus = 'pastyr.txt'"],
        ),
        ("new_size = 5", ["too small", "parameter new_size = 5", "new = vm.fit(new_texts, size=new_size)"]),
        ("new_size = 2,000", ["new_size must be one whole number", "without a comma"]),
        ("new_szie = 80", ["no parameter 'new_szie'. Did you mean 'new_size'?"]),
    ],
)
def test_a_mistake_is_shown_as_its_message(line, expected, tmp_path):
    (shown, *_) = errors(run_save_and_reopen(edited("00_overview", line, cells=6), tmp_path))
    assert len(shown.splitlines()) <= 3 and shown.startswith("VocabMoveError: ")
    assert [part for part in expected if part.replace("FOLDER", str(tmp_path)) not in shown] == []


def test_a_bar_is_shown_while_it_runs_and_leaves_nothing_in_the_saved_notebook(tmp_path):
    job = """
from vocabmove._support.progress import Progress
shown, publisher = [], get_ipython().display_pub
publish = publisher.publish
publisher.publish = lambda data, **options: (shown.append(data["text/plain"]), publish(data, **options))
with Progress("Teaching", total=10, is_long=True) as bar:
    bar.update(0)
"""
    bar, check = run_save_and_reopen(of_code(job, "print(shown[0])"), tmp_path)
    assert [(output.output_type, output.data) for output in bar] == [("display_data", {"text/plain": ""})]
    assert printed([check]).startswith("Teaching:   0%")


@pytest.mark.parametrize("interrupts", [1, 2])
def test_an_interrupt_waits_for_an_import_that_it_would_break(interrupts, tmp_path):
    interrupted = (
        "import signal\n" + "signal.raise_signal(signal.SIGINT)\n" * interrupts + "is_whole = True\n"
    )
    (tmp_path / "slow.py").write_text(interrupted)
    importing = "from vocabmove._support.imports import import_whole\nimport_whole('slow')"
    outputs = run_save_and_reopen(of_code(importing, "import sys; print('slow' in sys.modules)"), tmp_path)
    (error,) = errors(outputs)
    assert "KeyboardInterrupt" in error and printed(outputs) == f"{interrupts == 1}\n"
    assert ("Restart the kernel" in error) == (interrupts == 2)


class Hub(BaseHTTPRequestHandler):
    """Serves one model. Until its folder holds a file named mended, the weights stop half way."""

    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        body = path.read_bytes() if "/resolve/" in self.path and path.is_file() else None
        self.send_response(404 if body is None else 200)
        headers = {
            "X-Repo-Commit": "c0ffee" * 6 + "beef",
            "ETag": hashlib.sha1(body or b"").hexdigest(),
            "Content-Length": len(body or b""),
        }
        for name, value in (headers | ({"X-Error-Code": "EntryNotFound"} if body is None else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body or b""

    def do_GET(self):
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


@pytest.mark.parametrize("fault", ["broken", "interrupted"])
def test_07_without_torch_recovers_from_a_first_download_that_fails(fault, hub, tmp_path):
    notebook = edited(
        "07_move_your_model", 'model = "someone/tiny"', 'corpus = "pastry"', "size = 300", 'method = "mean"'
    )
    at = next(at for at, cell in enumerate(notebook.cells) if "models.move_model(" in cell.source)
    before = BETWEEN_TRIES.format("raise KeyboardInterrupt" if fault == "interrupted" else "pass")
    after = (
        f"time.sleep = sleep; print(Path('runs/moved').exists()); Path({str(hub.folder)!r}, 'mended').touch()"
    )
    notebook.cells[at:at] = of_code(before, notebook.cells[at].source, after).cells
    notebook.cells[:0] = of_code(WITHOUT_TORCH).cells
    local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
    outputs = run_save_and_reopen(notebook, tmp_path, NO_PROXY="127.0.0.1", HF_HUB_DISABLE_XET="1", **local)

    (error,) = errors(outputs)
    assert ("KeyboardInterrupt" if fault == "interrupted" else "parameter model = 'someone/tiny'") in error
    text = printed(outputs)
    assert (
        "False\nThe model is in runs/moved" in text
        and "need torch" in text
        and "loss was not measured" in text
    )
    assert len(vm.load(tmp_path / "runs" / "moved")) == 300
    assert "widget-view" not in (tmp_path / "saved.ipynb").read_text()
