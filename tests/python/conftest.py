import os

import pytest
import torch

os.environ.setdefault("HAGANE_CACHE_DIR", "off")  # never the user's


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
