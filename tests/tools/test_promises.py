"""The Python package's names and the command's flags are kept for ever. Add to these lists; never take from them."""

import dataclasses
import inspect
import os
import pkgutil
import re
from pathlib import Path

import pytest
import torch
from tests.tools.outside_project import ROOT, run

import hagane
from hagane._options import MODES, Options

COMMAND = Path(os.environ["HAGANE_BIN"]) / "hagane"
MODEL_FLAGS = "--input --inputs --shape --size --static --seed --threads --tuning-file --no-freezing --trusted --target"
FLAGS = {
    "": "--version",
    "run": f"{MODEL_FLAGS} --tf32 --output --verify",
    "dump": f"{MODEL_FLAGS} --tf32 --stage --output --html",
    "bench": f"{MODEL_FLAGS} --tf32 --seconds --kernels",
    "tune": f"{MODEL_FLAGS} --tf32 --budget",
    "export": f"{MODEL_FLAGS} --output --kernels --opset --aot --name --cpu",
    "doctor": "",
    "cache": "",
    "cache info": "",
    "cache clear": "",
}


def manual(*pages):
    return "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    signature = inspect.signature(function)
    plain = [it.replace(annotation=it.empty) for it in signature.parameters.values()]
    return str(inspect.Signature(plain))


def test_the_package_has_these_names_and_no_public_module():
    assert public(hagane) == {"Error", "backend", "explain", "export", "synchronize"}
    assert set(hagane.__all__) == public(hagane) | {"__version__"}
    assert all(it.name.startswith("_") for it in pkgutil.iter_modules([str(Path(hagane.__file__).resolve().parent)]))
    assert all(f"hagane.{name}" in manual("pytorch") for name in hagane.__all__)
    assert issubclass(hagane.Error, RuntimeError)


def test_the_functions_take_these_parameters():
    assert public(hagane.backend) == {"reset"}
    assert parameters(hagane.backend) == "(module, inputs, *, mode=None, options=None)"
    assert parameters(hagane.explain) == "()"
    assert parameters(hagane.synchronize) == "(device=None)"
    assert (
        parameters(hagane.export)
        == "(module, args, path, kwargs=None, *, dynamic_shapes=None, input_names=None, output_names=None)"
    )


def test_the_backend_takes_these_modes_and_options():
    assert list(MODES) == ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
    options = dataclasses.asdict(Options())
    assert options == {
        **dict.fromkeys(["cuda_graphs", "freezing", "max_autotune", "verify"], False),
        **{"dump": "", "fallback": True, "memory_budget": 0, "tuning_file": "", "tuning_seconds": 0},
    }
    assert all(f"`{name}`" in manual("pytorch") for name in options)


def test_a_report_has_these_fields():
    torch.compile(lambda x: torch.linalg.eigvals(x).real, backend="hagane")(torch.eye(2))
    report = hagane.explain()
    assert public(report) == {"graphs", "fallbacks"}
    assert public(report.fallbacks[0]) == {"op", "reason", "place"}
    assert public(report.graphs[-1]) == {
        *("name", "kind", "programs", "kernels", "new_kernels", "disk_kernels", "tuned_kernels", "seconds"),
        *("fallbacks", "peak_bytes", "largest_buffers"),
    }


@pytest.mark.parametrize("subcommand", FLAGS)
def test_the_command_has_these_subcommands_and_flags(subcommand):
    words = subcommand.split()
    options, _, listed = run(COMMAND, *words, "--help").lower().partition("\nsubcommands:")
    flags = set(re.findall(r"^ +(?:-h, *)?(--[\w-]+)", options, re.MULTILINE))
    assert flags == {"--help", *FLAGS[subcommand].split()}
    children = {name.split()[-1] for name in FLAGS if name and name.split()[:-1] == words}
    assert set(re.findall(r"^  (\w+)  ", listed, re.MULTILINE)) == children
    assert all(flag in manual("command", "deploy") for flag in flags)
