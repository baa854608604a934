"""What the hub may answer, played by a server on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWERS = {
    "gated": (401, "GatedRepo"),
    "unknown": (401, "RepoNotFound"),
    "mirrored": (404, ""),
    "down": (418, ""),
}
LOAD_EACH = """
import sys, vocabmove as vm
for name in sys.argv[1:]:
    try:
        vm.load(name)
    except vm.VocabMoveError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = next((answer for name, answer in ANSWERS.items() if name in self.path), (404, ""))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def test_each_refusal_names_the_next_step(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
        }

        def messages(*names, offline):
            command = [sys.executable, "-c", LOAD_EACH, *names]
            return subprocess.check_output(
                command, env=environment | {"HF_HUB_OFFLINE": offline}, text=True
            ).splitlines()

        gated, unknown, mirrored, down = messages(*(f"someone/{name}" for name in ANSWERS), offline="0")
        [offline] = messages("someone/model", offline="1")
        server.shutdown()
    assert "Accept its terms" in gated
    assert "Check the spelling" in unknown
    assert "Check the spelling" in mirrored
    assert "Check the network" in down
    assert "Check the network" in offline
