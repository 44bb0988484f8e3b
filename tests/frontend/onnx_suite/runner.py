"""Drives tests/programs/onnx_runner.cpp, and starts it again if it dies."""

import json
import os
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

DTYPES = {
    "BOOL": np.bool_, "U8": np.uint8, "I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64,
    "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64,
}  # fmt: skip
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


class HaganeError(Exception):
    pass


class Crash(Exception):
    pass


# NumPy has no bfloat16 of its own, so the safetensors package cannot do these two.
def write_arrays(path: Path, arrays: list[np.ndarray]) -> None:
    header, data = {}, b""
    for index, array in enumerate(map(np.asarray, arrays)):
        span = [len(data), len(data) + array.nbytes]
        header[str(index)] = {"dtype": NAMES[array.dtype], "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_arrays(path: Path) -> list[np.ndarray]:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    entries = [header[key] for key in sorted(header.keys() - {"__metadata__"}, key=int)]
    return [
        np.frombuffer(content[start:][slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for entry in entries
    ]


@dataclass
class Answer:
    results: list[list[np.ndarray]]  # of each call
    explanation: str


class Runner:
    def __init__(self) -> None:
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        self.start()

    def start(self) -> None:
        program = Path(os.environ.get("HAGANE_BIN", "build/release/bin")) / "onnx_runner"
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self.temporary.cleanup()

    def run(
        self, model: onnx.ModelProto | Path | str, *calls: list[np.ndarray], task: str = "compiled", **settings: object
    ) -> Answer:
        if isinstance(model, onnx.ModelProto):
            (self.folder / "model.onnx").write_bytes(model.SerializeToString())
            model = self.folder / "model.onnx"
        paths = [self.folder / f"{index}.safetensors" for index in range(len(calls))]
        for path, inputs in zip(paths, calls, strict=True):
            write_arrays(path, inputs)
        request = {"model": model, "task": task, "calls": paths, **settings}
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            self.process.communicate()
            status = self.process.returncode
            self.start()
            raise Crash(f"the process ended with status {status}")
        reply = json.loads(line)
        if "error" in reply:
            raise HaganeError(reply["error"])
        return Answer([read_arrays(path) for path in paths], reply.get("explanation", ""))
