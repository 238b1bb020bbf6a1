"""Rewrite a real sentence encoder, and see how little its embeddings move.

Needs the `bench` extra. The model (90 MB) is downloaded from Hugging Face on the first run.
"""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import reluc
from reluc_exporters.onnx.runtime import session

OUT = Path(__file__).parent / "out"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The accelerator has a matrix unit and a ReLU, and nothing else.",
    "She left the harbour at dawn, before the fog had lifted from the water.",
    "How do I reset the password for my account?",
    "Quarterly revenue rose by 12%, driven by strong demand in Asia and a weaker dollar.",
    "Preheat the oven, then fold the egg whites gently into the batter.",
    "No.",
    "Mitochondria turn the energy in glucose into a form that the cell can use.",
    "The court held that the contract was void because neither party had signed it.",
    "def area(r): return 3.14159 * r ** 2",
    "He scored twice in the second half, and the crowd sang until long after the final whistle.",
    "Is it going to rain in Lisbon tomorrow?",
    "A long proof is not always a hard one, and a short one is seldom easy to find.",
    "The package arrived three days late and the box was crushed.",
    "Glaciers carve valleys shaped like a U, while rivers cut them like a V.",
    "Please find attached the minutes of Tuesday's meeting.",
    "Wo ist der Bahnhof?",
]


def download():
    """The model's path, and the sentences as its inputs."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encoded = [tokenizer.encode(sentence) for sentence in SENTENCES]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = {
        name: np.array([getattr(sentence, field) for sentence in encoded], np.int64)
        for name, field in fields.items()
    }
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), feeds


def embeddings(path, feeds):
    """Each sentence's tokens, averaged and scaled to length 1."""
    [tokens] = session(path).run(feeds)
    sums = np.einsum("std,st->sd", tokens.astype(np.float64), feeds["attention_mask"])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def least_cosine(original, rewritten, feeds):
    return (embeddings(original, feeds) * embeddings(rewritten, feeds)).sum(axis=1).min()


def main():
    OUT.mkdir(exist_ok=True)
    original, feeds = download()
    report = reluc.rewrite(original, OUT / "minilm_relu.onnx", tol=1e-3, inputs=feeds)
    print(report)
    cosine = least_cosine(original, report.path, feeds)
    print(f"\nLeast cosine between old and new embeddings of a sentence: {cosine:.7f}")


if __name__ == "__main__":
    main()
