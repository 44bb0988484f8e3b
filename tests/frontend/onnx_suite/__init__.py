"""The node tests of the `onnx` package, and the program that runs models for the tests."""
