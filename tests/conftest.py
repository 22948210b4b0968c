import pytest
from hypothesis import settings

import nbdnn

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def two_threads():
    """Plans depend on the thread count, so every machine tests the same ones."""
    nbdnn.set_num_threads(2)


@pytest.fixture(params=nbdnn.available_targets())
def target(request):
    with nbdnn.use_target(request.param) as chosen:
        yield chosen
