"""Large allocations are reused once nothing refers to them, and never before."""

import numpy as np

from nbdnn.runtime import memory

SIZE = 5 << 20


def test_memory_is_reused_only_after_its_last_view_is_gone():
    memory._spare.clear()
    first = memory.aligned_empty(SIZE, np.uint8)
    address, view = first.ctypes.data, first[100:].reshape(-1, 4).T
    del first
    second = memory.aligned_empty(SIZE, np.uint8)
    assert not np.shares_memory(second, view)
    del view
    assert memory.aligned_empty(SIZE, np.uint8).ctypes.data == address


def test_spares_are_bounded_and_do_not_pile_up_as_sizes_grow():
    held = [memory.aligned_empty(8 * SIZE, np.uint8) for _ in range(6)]
    del held
    assert 0 < sum(map(len, memory._spare)) <= 128 << 20
    memory._spare.clear()
    for step in range(30):
        memory.aligned_empty(SIZE + 4096 * step, np.uint8)
    assert len(memory._spare) == 1
