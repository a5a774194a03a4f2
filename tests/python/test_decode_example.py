"""The tensor-parallel example decodes the tokens that transformers does, here with a tiny GPT-2."""

import runpy

import pytest
import torch
import torch.distributed as dist

from ranks import ROOT, run

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("size", [2, 3])
def test_tokens(size):
    example = runpy.run_path(str(ROOT / "examples/tensor_parallel_decode.py"))
    shape = {"vocab_size": 101, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 4}
    config = transformers.GPT2Config(
        **shape, bos_token_id=None, eos_token_id=None, tie_word_embeddings=False
    )

    def body(rank):
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(config).eval()
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * 0.2
        tokens = [5, 17, 3]
        for _ in range(20):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
        assert len(set(tokens)) > 5
        for group in (None, dist.group.WORLD):
            decoder = example["Decoder"](model, example["Team"](group))
            assert decoder.decode(tokens[:3], 20) == tokens

    run(size, body)
