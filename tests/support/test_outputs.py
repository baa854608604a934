import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove import VocabMoveError, batches
from vocabmove._support.outputs import staged_folder, write_text

SAVED = Path(__file__).parents[1] / "saved"
OLD, NEW = {"a": "old", "stale": "old", "module/b": "old"}, {"a": "new", "module/c": "new"}
HIDDEN = {".git/HEAD": "mine", ".DS_Store": "mine"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write(folder, files, **options):
    with staged_folder(folder, **{"overwrite": True} | options) as staging:
        put(staging, files)
    return folder


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "vocabmove.json"]
    return {path.relative_to(folder).as_posix(): path.read_text("latin-1") for path in files}


@pytest.fixture
def output(tmp_path):
    return write(tmp_path / "out", OLD)


@pytest.fixture
def vocabulary():
    return vm.fit(["low lower"] * 2, merges=2)


def test_overwriting_drops_stale_files_and_keeps_hidden_ones_and_the_folders_mode(output):
    put(output, HIDDEN).chmod(0o700)
    assert contents(write(output, NEW)) == NEW | HIDDEN
    assert os.listdir(output.parent) == ["out"] and output.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["corpus.txt", "checkpoint-500/a", "module/notes", "module/.notes", "a"])
def test_a_file_that_was_added_or_changed_is_named_and_kept(output, name):
    put(output, {name: "own"})
    with pytest.raises(VocabMoveError, match="since: " + name.removesuffix("/a")):
        write(output, NEW)
    assert contents(output) == OLD | {name: "own"}


@pytest.mark.parametrize("name", ["README.md", "readme.txt"])
@pytest.mark.parametrize("first", [OLD, OLD | {"README.md": "ours"}])
def test_a_readme_that_was_added_or_edited_outlives_every_overwrite(tmp_path, first, name):
    output, new = write(tmp_path / "out", first), NEW | {"README.md": "ours, again"}
    put(output, {name: "own"})
    for _ in range(2):
        assert contents(write(output, new)) == new | {name: "own"}
    assert os.listdir(tmp_path) == ["out"]


def test_a_file_that_arrives_during_the_work_is_kept(output):
    with pytest.raises(VocabMoveError, match="late"), staged_folder(output, overwrite=True):
        put(output, {"late": "mine"})
    assert contents(output) == OLD | {"late": "mine"}


@pytest.mark.parametrize("name", ["a", "module"])
def test_a_link_in_place_of_our_file_or_folder_is_the_users(output, tmp_path, name):
    (output / name).symlink_to((output / name).rename(tmp_path / "elsewhere"))
    with pytest.raises(VocabMoveError, match=f"since: {name}\\."):
        write(output, NEW)


def test_a_link_to_the_output_is_followed_and_kept(output, tmp_path):
    (tmp_path / "link").symlink_to(output)
    assert write(tmp_path / "link", NEW).is_symlink() and contents(output) == NEW


def test_a_vocabulary_stays_two_files_beside_a_history(tmp_path, vocabulary):
    folder = put(shutil.copytree(SAVED / "wordpiece-v1", tmp_path / "v"), HIDDEN)
    for _ in range(2):
        vocabulary.save(folder, overwrite=True)
    assert contents(folder).items() >= HIDDEN.items() and vm.load(folder) == vocabulary
    assert sorted(os.listdir(folder)) == [".DS_Store", ".git", "tokenizer.json", "tokenizer_config.json"]


@pytest.mark.parametrize("pretty", [True, False])
def test_a_tokenizer_that_its_library_saved_is_the_users(tmp_path, vocabulary, pretty):
    vocabulary.save(tmp_path)
    Tokenizer.from_file(str(tmp_path / "tokenizer.json")).save(str(tmp_path / "tokenizer.json"), pretty)
    with pytest.raises(VocabMoveError, match=r"since: tokenizer\.json\."):
        vocabulary.save(tmp_path, overwrite=True)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=2, sort_keys=True) + "\n")
    with pytest.raises(VocabMoveError, match=r"tokenizer_config\.json"):
        vocabulary.save(tmp_path, overwrite=True)


def test_a_model_replaces_a_vocabulary_and_nothing_else_replaces_a_model(tmp_path, vocabulary):
    vocabulary.save(tmp_path)
    assert contents(write(tmp_path, NEW)) == NEW
    with pytest.raises(VocabMoveError, match="earlier model"):
        vocabulary.save(tmp_path, overwrite=True)
    with pytest.raises(VocabMoveError, match="no adapter replaces"):
        write(tmp_path, OLD, kind="adapter")


def test_a_folder_without_a_manifest_is_left_alone(tmp_path):
    folder = shutil.copytree(SAVED / "model-v1", tmp_path / "model")
    with pytest.raises(VocabMoveError, match=r"no record of writing.*model\.safetensors.*Name another"):
        write(folder, NEW)
    assert contents(folder) == contents(SAVED / "model-v1")


def test_a_file_replaces_only_our_file_of_its_own_kind(tmp_path, vocabulary):
    move = vm.move(vocabulary, vocabulary)
    move.save(shutil.copy(SAVED / "move-v1.json", tmp_path / "move.json"), overwrite=True)
    assert vm.load_move(tmp_path / "move.json").new == vocabulary
    batches.record(tmp_path / "run.json", rows=1)
    before = contents(put(tmp_path, {"thesis.json": '{"format": "mine"}'}))
    for name in ("thesis.json", "run.json"):
        with pytest.raises(VocabMoveError, match=f"{name} already exists and is not a move"):
            move.save(tmp_path / name, overwrite=True)
    with pytest.raises(VocabMoveError, match="not a results file"):
        batches.record(tmp_path / "move.json", rows=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flag", ["false", "True", 1, None])
def test_overwrite_is_a_real_boolean(tmp_path, vocabulary, flag):
    for thing in (vocabulary, vm.move(vocabulary, vocabulary)):
        with pytest.raises(VocabMoveError, match="overwrite must be True or False"):
            thing.save(tmp_path / "new", overwrite=flag)


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), VocabMoveError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_output_and_no_litter(output, fault, seen):
    with pytest.raises(seen), staged_folder(output, overwrite=True) as folder:
        put(folder, NEW)
        raise fault
    assert contents(output) == OLD and os.listdir(output.parent) == ["out"]


def test_a_failed_swap_puts_the_old_output_back(output, monkeypatch):
    rename = Path.rename

    def fail_on_the_new(path, target):
        if path.name == "new":
            raise OSError(errno.EIO, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new)
    with pytest.raises(VocabMoveError):
        write(output, NEW)
    assert contents(output) == OLD and os.listdir(output.parent) == ["out"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("renames", range(5))
def test_after_a_kill_at_any_rename_the_next_run_finds_one_whole_output(output, renames):
    put(output, HIDDEN)
    if (child := os.fork()) == 0:
        try:
            rename, done = Path.rename, count()
            Path.rename = lambda *paths: os._exit(9) if next(done) == renames else rename(*paths)
            write(output, NEW)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    for partial in output.parent.glob(".*.partial"):  # the docs say that these can be deleted
        shutil.rmtree(partial)
    with pytest.raises(VocabMoveError, match="already exists"):
        write(output, {}, overwrite=False)
    assert contents(output) == (OLD if renames < 2 else NEW) | HIDDEN
    assert os.listdir(output.parent) == ["out"]


def test_an_output_that_was_set_aside_is_kept_if_other_files_took_its_place(output):
    aside = output.rename(output.with_name(".out.abcd1234.previous"))
    with pytest.warns(vm.VocabMoveWarning, match=aside.name), pytest.raises(VocabMoveError):
        write(put(output, {"notes": "mine"}), NEW)
    assert contents(aside) == OLD


def test_a_file_never_replaces_a_folder(output):
    with pytest.raises(VocabMoveError, match="is a folder"):
        write_text(output, "text", overwrite=True)


def test_the_working_directory_is_never_replaced(output, monkeypatch):
    monkeypatch.chdir(output)
    with pytest.raises(VocabMoveError, match="working directory"):
        write("..", NEW)
