"""What the hub may answer, played by a server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from tiny_models import read_json, save_checkpoint, write_json

import vocabmove as vm

COMMIT = "c0ffee" * 6 + "beef"
REFUSALS = {
    "gated": (401, "GatedRepo"),
    "unknown": (401, "RepoNotFound"),
    "mirrored": (404, ""),
    "down": (418, ""),
}
# A model by each of these names answers 503 for one file.
FLAKY = {
    "template": "chat_template.jinja",
    "tools": "tool_use.jinja",
    "listing": f"tree/{COMMIT}",
    "stops": "generation_config.json",
    "modules": "modules.json",
    "weights": "model.safetensors",
    "settings": "tokenizer_config.json",
}
MOVE_EACH = """
import json, sys, time, vocabmove as vm
from vocabmove import models
time.sleep = lambda seconds: None  # the client waits between its tries
for name, options in json.loads(sys.argv[1]).items():
    try:
        new = vm.load(f"someone/{name}", **options)
        moved = models.move_model(f"someone/{name}", new, f"{sys.argv[2]}/{name}", **options)
        print(json.dumps(" ".join(["moved", *moved.notes])))
    except vm.VocabMoveError as error:
        print(json.dumps(str(error)))
"""


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        path = unquote(urlsplit(self.path).path)
        name, *rest = path.partition("someone/")[2].split("/")
        inner = "/".join(rest[2:])
        self.server.asked.add(inner)
        if name in REFUSALS and (name != "gated" or rest[:1] == ["resolve"]):  # anyone may list a gated model
            return *REFUSALS[name], b""
        if name == "private" and self.headers.get("Authorization") != "Bearer secret":
            return 401, "RepoNotFound", b""
        if name in FLAKY and path.endswith(FLAKY[name]):
            return 503, "", b""
        found = (self.server.folder.parent if name == "private" else self.server.folder) / inner
        if not rest or rest[0] == "revision":
            return 200, "", json.dumps({"id": name, "sha": COMMIT}).encode()
        if rest[0] == "tree":
            entries = [
                {"type": "file", "path": file.relative_to(found).as_posix(), "size": 1, "oid": "0"}
                for file in found.rglob("*")
                if file.is_file()
            ]
            return 200, "", json.dumps(entries).encode()
        return 200, "", found.read_bytes()

    def do_HEAD(self):
        status, code, body = self.answer()
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """What a move of each model says, online and then offline with the cache that that left."""
    root = tmp_path_factory.mktemp("hub")
    folder = save_checkpoint(root / "served" / "inner", style="chat")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("tools")
    (folder / "chat_template.jinja").write_text("plain")
    for name in ("pytorch_model.bin", "model.onnx", "LICENSE"):
        (folder / name).write_text("other")
    write_json(folder / "modules.json", [])
    write_json(folder / "generation_config.json", {"eos_token_id": [2, 0]})
    names = {name: {} for name in (*REFUSALS, *FLAKY, "whole")}
    names["private"] = {"subfolder": "inner", "token": "secret", "cache_dir": str(root / "elsewhere")}

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = folder, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(root),
        }
        found = {"root": root, "asked": server.asked}
        for state, offline in {"online": "0", "offline": "1"}.items():
            command = [sys.executable, "-c", MOVE_EACH, json.dumps(names), root / state]
            lines = subprocess.check_output(command, env=environment | {"HF_HUB_OFFLINE": offline}, text=True)
            found[state] = dict(zip(names, map(json.loads, lines.splitlines()), strict=True))
        server.shutdown()
    return found


def test_each_refusal_names_the_next_step(told):
    assert "Accept its terms" in told["online"]["gated"]
    assert "Check the spelling" in told["online"]["unknown"]
    assert "Check the spelling" in told["online"]["mirrored"]
    assert "the network" in told["online"]["down"]
    assert "the network" in told["offline"]["unknown"]


@pytest.mark.parametrize("state", ["online", "offline"])
@pytest.mark.parametrize("name", FLAKY)
def test_a_file_that_could_not_be_reached_is_not_taken_for_absent(told, name, state):
    wanted = "list of files" if name == "listing" else FLAKY[name]
    assert f"{wanted} could not be downloaded" in told[state][name]
    assert ("503" if state == "online" else "HF_HUB_OFFLINE") in told[state][name]
    assert not (told["root"] / state / name).exists()


def test_no_pickle_or_other_format_is_downloaded(told):
    assert "model.safetensors" in told["asked"] and not {"pytorch_model.bin", "model.onnx"} & told["asked"]


@pytest.mark.parametrize("state", ["online", "offline"])
@pytest.mark.parametrize("name", ["whole", "private"])
def test_a_model_arrives_whole_and_then_opens_offline(told, name, state):
    assert told[state][name].startswith("moved")
    folder = told["root"] / state / name
    templates = vm.load(folder).backend.settings["chat_template"]
    assert (folder / "LICENSE").exists()
    assert [entry["template"] for entry in templates] == ["plain", "tools"]
    assert read_json(folder / "generation_config.json")["eos_token_id"] == [2, 0]
    assert read_json(folder / "vocabmove.json")["revision"] == COMMIT
    assert "secret" not in (folder / "vocabmove.json").read_text()
    assert (told["root"] / "elsewhere" / f"models--someone--{name}").exists() == (name == "private")
