import pytest
import torch
from torch.utils.data import DataLoader

from asr_app.hardware import workers


def refuse(_):
    raise RuntimeError("unable to allocate shared memory(shm) for file </torch_1>: No space left on device (28)")


@pytest.mark.parametrize("is_full", [False, True])
def test_batches_arrive_whether_or_not_shared_memory_has_room(is_full, monkeypatch, log):
    if is_full:
        monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", refuse)
        monkeypatch.setattr(torch.UntypedStorage, "_share_filename_cpu_", refuse)
    workers._warn_of_copies.cache_clear()
    batches = [torch.arange(4.0) + first for first in range(3)]
    options = {"worker_init_fn": workers.start_worker, "multiprocessing_context": "fork", "timeout": 60}
    loaded = list(DataLoader(batches, batch_size=None, num_workers=1, **options))
    torch.testing.assert_close(loaded, batches)
    assert [batch.is_shared() for batch in loaded] == [not is_full] * 3
    assert log.text.count("--shm-size") == is_full
