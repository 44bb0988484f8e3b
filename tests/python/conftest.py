import os

import pytest
import torch
from tests.python.device import finish, use_device

os.environ.setdefault("HAGANE_CACHE_DIR", "off")  # never the user's
use_device()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    yield
    finish()
