"""examples/fp8_inference.py, held to the logits that transformers computes. No time is asserted."""

import copy
import dataclasses
import functools

import pytest

from example_support import example, on_meta, real_model

torch = pytest.importorskip("torch", minversion="2.10")
inference = example("fp8_inference", "transformers", "accelerate")
benchmark, error = inference.benchmark, inference.benchmark.relative_error

# The weights are large enough for attention to be far from an average, so that a wrong key shows.
TINY = {
    "vocab_size": 256,
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.06,
}
SIZES = {
    "llama": {**TINY, "model_type": "llama", "intermediate_size": 384},
    "qwen3_moe": {
        **TINY,
        "model_type": "qwen3_moe",
        "moe_intermediate_size": 128,
        "num_experts": 8,
        "num_experts_per_tok": 4,
        "norm_topk_prob": True,
    },
}
LENGTHS = [15, 1, 7, 20, 16, 2, 9]  # of prompts, some of which cross a page as they grow
DECODED = 4
BF16_ERROR, FP8_ERROR = 0.03, 0.25  # random weights magnify each rounding more than trained ones do
REAL_ERROR = 0.1

each_model = pytest.mark.parametrize("kind", SIZES)


@pytest.fixture(autouse=True)
def uncompiled():
    """The rivals' formulas run as plain torch, since compiling them takes minutes."""
    with torch.compiler.set_stance("force_eager"), torch.no_grad():
        yield


@pytest.fixture
def hopper(torch):
    if not inference.has_hopper():
        pytest.skip("needs a Hopper GPU")


@functools.cache
def tiny_model(kind):
    torch.manual_seed(0)
    model = benchmark.random_model(SIZES[kind], "cpu")
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    return model


def texts(lengths):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(TINY["vocab_size"], (len(lengths), max(lengths) + DECODED), generator=generator)


def reference_logits(model, tokens, lengths):
    """Those of transformers in float32: after each prompt, and after each further token of its text."""
    logits = copy.deepcopy(model).float()(tokens).logits
    return torch.stack([own[at - 1 : at + DECODED] for own, at in zip(logits, lengths, strict=True)])


def decoded_logits(model, steps, tokens, lengths, device="cpu", graphed=False):
    """The same from the example. A prompt is padded with zeros, and not with the rest of its text."""
    decoder = inference.Decoder(copy.deepcopy(model).to(device), steps)
    batch, longest = inference.Batch(decoder, *tokens.shape), max(lengths)
    tokens, lengths = tokens.to(device), torch.tensor(lengths, device=device)
    prompts = tokens[:, :longest] * (torch.arange(longest, device=device) < lengths[:, None])
    passes = [(tokens.gather(1, lengths[:, None] + step)[:, 0], lengths + step) for step in range(DECODED)]

    prefill = inference.Graphed(batch.prefill, prompts, lengths) if graphed else batch.prefill
    logits = [prefill(prompts, lengths).float().cpu()]
    decode = inference.Graphed(batch.decode, *passes[0]) if graphed else batch.decode
    return torch.stack(logits + [decode(*arguments).float().cpu() for arguments in passes], 1)


def tiny_error(kind, steps, lengths):
    model, tokens = tiny_model(kind), texts(lengths)
    return error(decoded_logits(model, steps, tokens, lengths), reference_logits(model, tokens, lengths))


@each_model
def test_without_quantizing_the_decoder_is_that_of_transformers(kind):
    assert tiny_error(kind, benchmark.Bf16(), LENGTHS) < BF16_ERROR


@each_model
@pytest.mark.parametrize("sequences", [1, 7])
def test_the_logits_are_within_fp8s_error(kind, sequences):
    assert BF16_ERROR < tiny_error(kind, inference.Fp8(), LENGTHS[:sequences]) < FP8_ERROR


def test_the_bound_sees_rows_in_the_wrong_slots():
    class Misplaced(inference.Fp8):
        def store(self, rows, caches, slots):
            super().store(rows, caches, slots + 1)

    assert tiny_error("llama", Misplaced(), LENGTHS) > FP8_ERROR


@each_model
@pytest.mark.parametrize("name", ["pdlquant", "torch.compile"])
def test_the_gpus_gemms_accept_the_shapes_and_strides(kind, name):
    def form(q):
        return dataclasses.replace(q, codes=on_meta(q.codes), scales=on_meta(q.scales))

    class Checked(type(benchmark.CONTENDERS[name])):
        def linear(self, rows, weights):
            product = super().linear(rows, weights)
            assert super().linear(form(rows), form(weights)).shape == product.shape
            return product

        def grouped_linear(self, rows, weights, offsets):
            product = super().grouped_linear(rows, weights, offsets)
            assert super().grouped_linear(form(rows), form(weights), on_meta(offsets)).shape == product.shape
            return product

    assert tiny_error(kind, Checked(), LENGTHS[:1]) < FP8_ERROR


@pytest.mark.gpu
@each_model
@pytest.mark.parametrize("sequences", [1, 7])
def test_a_graph_gives_the_eager_logits_within_fp8s_error(hopper, kind, sequences):
    model, lengths = tiny_model(kind), LENGTHS[:sequences]
    tokens = texts(lengths)
    eager = decoded_logits(model, inference.Fp8(), tokens, lengths, "cuda")
    assert error(eager, reference_logits(model, tokens, lengths)) < FP8_ERROR
    assert torch.equal(decoded_logits(model, inference.Fp8(), tokens, lengths, "cuda", graphed=True), eager)


def test_each_sequence_stops_alone(device, request):
    if graphed := device == "cuda":
        request.getfixturevalue("hopper")
    decoder = inference.Decoder(copy.deepcopy(tiny_model("llama")).to(device), inference.Fp8())
    prompts = [[1, 2, 3], [4]]
    first, second = inference.generate(decoder, prompts, 5, [], graphed=False)
    assert len(first) == len(second) == 5
    stop = next(token for token in first[:-1] if token not in second)
    assert inference.generate(decoder, prompts, 5, [stop], graphed) == [
        first[: first.index(stop) + 1],
        second,
    ]


@each_model
def test_the_benchmarks_contenders_do_the_same_work(kind, monkeypatch):
    class Eager:
        def __init__(self, function, *arguments):
            self.output = function(*arguments)

    stand_ins = {"Graphed": Eager, "seconds": lambda graphs: [1, 0.5, 0.25], "CONTEXT": 20, "PREFILL": 33}
    for name, value in stand_ins.items():
        monkeypatch.setattr(benchmark, name, value)
    torch.manual_seed(0)

    rows = list(benchmark.measure(tiny_model(kind), [3]))

    assert [row[:4] for row in rows] == [["decode 3", "3", "6", "12"], ["prefill 33", "33", "66", "132"]]
    errors = [float(cell.rstrip("%")) / 100 for row in rows for cell in row[4].split(", ")]
    assert all(BF16_ERROR < each < FP8_ERROR for each in errors)


@pytest.mark.parametrize(("name", "value"), [("hidden_act", "gelu"), ("attention_bias", True)])
def test_a_model_with_other_layers_is_refused(name, value, tmp_path, capsys):
    benchmark.AutoConfig.for_model(**SIZES["llama"], **{name: value}).save_pretrained(tmp_path)
    with pytest.raises(SystemExit):
        inference.main(["--model", str(tmp_path)])
    assert f"the model's {name} is {value!r}" in capsys.readouterr().err


def test_a_real_model_answers(capsys):
    inference.main(["--model", str(real_model()), "--cpu", "--tokens", "7", "What is the capital of France?"])
    assert "The capital of France is Paris" in capsys.readouterr().out


def test_a_real_models_logits_are_within_fp8s_error():
    folder = real_model()
    model = inference.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    text = "Water boils at a lower temperature on a mountain, because the pressure of the air is lower there."
    tokens = inference.AutoTokenizer.from_pretrained(folder)([text], return_tensors="pt").input_ids
    lengths = [tokens.shape[1] - DECODED]

    got = decoded_logits(model, inference.Fp8(), tokens, lengths)

    assert error(got, reference_logits(model, tokens, lengths)) < REAL_ERROR
