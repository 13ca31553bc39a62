"""examples/perplexity.py, on a few tokens."""

import pytest

from example_support import example, real_model


def test_fewer_bits_cost_a_real_model_more(capsys):
    perplexity = example("perplexity", "transformers", "accelerate")

    recipes = ["fp8:128x128", "mxfp4", "int4:1x32:asym"]
    perplexity.main(["--model", str(real_model()), "--tokens", "96", "--recipes", *recipes])

    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:2] for row in rows] == [
        ["bf16", "16.00"],
        ["fp8:128x128", "8.00"],
        ["mxfp4", "4.25"],
        ["int4:1x32:asym", "4.62"],
    ]
    bf16, fp8, fp4, int4 = (float(row[2]) for row in rows)
    assert 2 < bf16 < 100  # a model that guesses scores the size of its vocabulary
    assert fp8 == pytest.approx(bf16, rel=0.1)
    assert 0 < abs(fp8 - bf16) < min(fp4, int4) - bf16


def test_an_unknown_option_is_named(capsys):
    with pytest.raises(SystemExit):
        example("perplexity", "transformers", "accelerate").main(["--recipes", "int4:1x32:serch"])
    assert "'serch'; allowed: asym, even, search" in capsys.readouterr().err
