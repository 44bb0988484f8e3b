"""The gpt2 example against transformers, on the files of distilbert/distilgpt2, which are downloaded once."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]


def run(*arguments):
    command = [Path(os.environ["HAGANE_BIN"]) / "gpt2", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download("distilbert/distilgpt2", allow_patterns=FILES))


@pytest.fixture(scope="module")
def continuation(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)

    def generate(prompt, count):
        tokens = torch.tensor([tokenizer.encode(prompt) or [tokenizer.eos_token_id]])
        made = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False)
        return tokenizer.decode(made[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return generate


@pytest.mark.parametrize(
    "prompt",
    ["The meaning of life is", "Hello", "", "She'd paid €1,250 for 鋼の錬金術師  —\n\tand   then " * 4 + "日本"],
    ids=["words", "one token", "empty", "long and mixed"],
)
def test_the_greedy_text_is_that_of_transformers(folder, continuation, prompt):
    result = run(folder, f"--prompt={prompt}" if prompt else "--count=30")
    assert result.returncode == 0, result.stderr
    assert result.stdout == continuation(prompt, 30) + "\n"
    assert int(re.match(r"(\d+) compiles", result.stderr)[1]) <= 3


def test_the_perplexity_is_that_of_transformers_and_int8_keeps_it(folder, tmp_path):
    text = json.__doc__[:1200]
    (tmp_path / "text").write_text(text)
    tokens = torch.tensor([AutoTokenizer.from_pretrained(folder).encode(text)])
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(folder)(tokens, labels=tokens).loss.exp().item()
    exact, rounded = (
        float(run(folder, "--perplexity", tmp_path / "text", *flags).stdout.split()[1]) for flags in ([], ["--int8"])
    )
    assert exact == pytest.approx(expected, rel=1e-3)
    assert rounded == pytest.approx(expected, rel=0.02)
    assert rounded != exact


def test_more_tokens_than_positions_are_refused(folder):
    result = run(folder, "--prompt", "Hello", "--count", "1024")
    assert result.returncode == 1
    assert "1024 positions" in result.stderr


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data, "model.safetensors"),
        ("config.json", lambda data: data[:50], "config.json"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"n_layer": 7}).encode(), "no tensor h.6.ln_1"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"n_embd": 12}).encode(), "[50257, 12]"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"n_head": 0}).encode(), "n_head"),
        ("vocab.json", lambda _: b"[]", "vocab.json"),
    ],
)
def test_a_damaged_file_is_named(folder, tmp_path, name, change, message):
    for other in set(FILES) - {name}:
        (tmp_path / other).symlink_to(folder / other)
    with (folder / name).open("rb") as file:
        (tmp_path / name).write_bytes(change(file.read(1 << 20)))
    result = run(tmp_path, "--prompt", "Hello")
    assert result.returncode == 1
    assert message in result.stderr
