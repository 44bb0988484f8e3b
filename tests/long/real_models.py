"""Published models with their real weights match eager, each in one graph. `make test-models` runs this."""

import copy

import pytest
import timm
import torch
import transformers

import hagane

TOLERANCE = 1e-4
SENTENCES = [
    "A compiler that is silently wrong is worse than none at all.",
    "The film was a delight from start to finish.",
    "I want those two hours of my life back.",
    "Steel is an alloy of iron and carbon, and a blade is made of more than one kind of it, folded many times over.",
    "It rained.",
    "Nothing in it works, and the acting is the least of its troubles.",
    "Warm, funny and beautifully shot.",
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    yield
    print(hagane.explain())


def compiled(model, fullgraph=True, **options):
    return torch.compile(model, backend="hagane", fullgraph=fullgraph, options={"fallback": False, **options})


def tokenize(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def assert_matches(got, want):
    assert (got.shape, got.dtype, got.stride()) == (want.shape, want.dtype, want.stride())
    assert (got - want).norm() <= TOLERANCE * want.norm()


@torch.no_grad()
def assert_matches_in_one_graph(model, inputs, pick=lambda outputs: outputs[0], **options):
    assert_matches(pick(compiled(model.eval(), **options)(**inputs)), pick(model(**inputs)))
    assert len(hagane.explain().graphs) == 1


def test_distilgpt2():
    name = "distilbert/distilgpt2"
    assert_matches_in_one_graph(transformers.AutoModelForCausalLM.from_pretrained(name), tokenize(name, SENTENCES[:2]))


def test_distilgpt2_generates_the_same_text():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    settings = {**tokenize(name, SENTENCES[:1]), "max_new_tokens": 20, "do_sample": False, "pad_token_id": 0}
    want = model.generate(**settings)
    model.forward = compiled(model.forward, fullgraph=False)
    assert torch.equal(model.generate(**settings), want)
    assert 1 <= len(hagane.explain().graphs) <= 3  # the prompt, the first token, and every later one


@torch.no_grad()
def test_minilm_at_changing_batch_and_length():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    batches = [tokenize(name, SENTENCES[start:stop]) for start, stop in [(0, 2), (1, 4), (4, 7), (0, 7), (4, 6)]]
    asked = []
    counting = torch.compile(model, backend=lambda graph, _: asked.append(graph) or graph, fullgraph=True)
    for batch in batches:
        counting(**batch)
    torch.compiler.reset()

    ours = compiled(model)
    for batch in batches:
        assert_matches(ours(**batch)[0], model(**batch)[0])
    assert len(hagane.explain().graphs) == len(asked)


@pytest.mark.parametrize("freezing", [False, True])
def test_resnet18(freezing):
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    assert_matches_in_one_graph(model, {"x": torch.randn(2, 3, 224, 224)}, lambda logits: logits, freezing=freezing)


def test_vit():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    assert_matches_in_one_graph(model, {"pixel_values": torch.randn(1, 3, 224, 224)})


def test_t5():
    name = "google-t5/t5-small"
    inputs = {**tokenize(name, SENTENCES[:2]), "decoder_input_ids": tokenize(name, SENTENCES[4:6])["input_ids"]}
    assert_matches_in_one_graph(transformers.AutoModelForSeq2SeqLM.from_pretrained(name), inputs)


def test_whisper_encoder():
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    assert_matches_in_one_graph(encoder, {"input_features": torch.randn(1, 80, 3000) * 0.3})


def test_fine_tuning_distilbert_tracks_the_losses_of_eager():
    name = "distilbert/distilbert-base-uncased"
    settings = {
        "problem_type": "single_label_classification",  # or else the first call sets it, and Dynamo compiles again
        **dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], 0.0),  # our bits are not eager's
    }
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, **settings).train()
    batch = {**tokenize(name, SENTENCES), "labels": torch.tensor([0, 1, 0, 1, 0, 0, 1])}

    def losses(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5, fused=True)
        for _ in range(10):
            optimizer.zero_grad()
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    want = list(losses(copy.deepcopy(model)))
    assert list(losses(compiled(model))) == pytest.approx(want, rel=1e-3)
    assert want[-1] < 0.8 * want[0]
    assert [graph.kind for graph in hagane.explain().graphs] == ["forward", "backward"]
