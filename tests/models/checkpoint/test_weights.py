import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file, save_file
from tiny_models import read_tensors

from vocabmove import VocabMoveError
from vocabmove.models.checkpoint import weights

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5)
ANY_TENSOR = arrays.arrays(st.sampled_from(["f4", "f2", "u1", "i8", "bool"]), SHAPES)


@given(st.dictionaries(st.text("abé.0", min_size=1), ANY_TENSOR, min_size=1))
def test_a_copy_is_the_same_to_the_byte(tmp_path_factory, tensors):
    folder = tmp_path_factory.mktemp("copy")
    save_file(tensors, folder / "source")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "CHUNK_BYTES", 7)
        weights.write_file(folder / "copy", weights.read_header(folder / "source"))

    def described(found):
        return {name: (values.dtype, values.shape, values.tobytes()) for name, values in found.items()}

    assert described(load_file(folder / "copy")) == described(tensors)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_an_array_that_is_not_contiguous_is_written_in_order(tmp_path, dtype):
    table = np.arange(12).reshape(3, 4).astype(dtype).T
    weights.write_file(tmp_path / "model.safetensors", {"table": table})
    assert read_tensors(tmp_path)["table"].tolist() == table.tolist()


def test_a_tensor_at_an_odd_offset_is_read(tmp_path):
    save_file({"mask": np.ones(3, np.uint8)}, tmp_path / "mask")
    table = np.arange(6, dtype=np.float32)
    weights.write_file(tmp_path / "odd", weights.read_header(tmp_path / "mask") | {"table": table})
    stored = weights.read_header(tmp_path / "odd")["table"]
    assert stored.start % 4 and stored.read().tolist() == table.tolist()


def test_a_file_that_shrinks_after_it_was_opened_is_refused(tmp_path):
    save_file({"table": np.ones(100, np.float32)}, tmp_path / "source")
    stored = weights.read_header(tmp_path / "source")
    (tmp_path / "source").write_bytes((tmp_path / "source").read_bytes()[:-4])
    with pytest.raises(VocabMoveError, match="truncated"):
        weights.write_file(tmp_path / "copy", stored)
    with pytest.raises(VocabMoveError, match="truncated"):
        stored["table"].read()
