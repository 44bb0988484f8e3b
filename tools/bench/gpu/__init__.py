"""The PyTorch backend on a GPU, beside eager and Inductor: `python -m bench.gpu --help`."""
