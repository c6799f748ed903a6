import gc
import tracemalloc
import weakref

import safetensors.torch
import torch

from all.storage.files import read_tree, write_tree

TYPES = torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.int64, torch.float64


def test_every_type_and_layout_is_read_back_by_safetensors_itself(tmp_path):
    tensors = {}
    for dtype in TYPES:
        whole = torch.arange(105).remainder(11).view(3, 5, 7).to(dtype)
        views = [whole, whole[1], whole.permute(2, 0, 1), whole[:, 1, ::2], whole[1, 2, 3], whole[2:, 4, 5]]
        views += [whole[:0], whole[0, 1, :1].expand(4), whole[None].contiguous(memory_format=torch.channels_last)]
        tensors |= {f"é {dtype} {number}": view for number, view in enumerate(views)}
    write_tree(tmp_path / "file", tensors)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "file"), tensors, rtol=0, atol=0)
    torch.testing.assert_close(read_tree(tmp_path / "file"), tensors, rtol=0, atol=0)


def test_writing_copies_no_weights_and_keeps_none(tmp_path):
    weights = torch.ones(1_000_000)
    storage = weakref.ref(weights.untyped_storage())
    gc.disable()
    tracemalloc.start()
    try:
        write_tree(tmp_path / "file", {"weights": weights})
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 4
        del weights
        assert storage() is None
    finally:
        tracemalloc.stop()
        gc.enable()
