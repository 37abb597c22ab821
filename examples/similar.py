"""Ranks sentences by how close their meaning is to a query, with MiniLM run by gradfuse."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Padding, Tokenizer, Truncation

LONGEST = 512


def fetch(model: str, name: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, name))
    return str(hf_hub_download(model, name))


def similarities(model: str, query: str, sentences: list[str]) -> list[float]:
    tokenizer = Tokenizer.from_file(fetch(model, "tokenizer.json"))
    batch = tokenizer.compile().encode_batch(
        [query, *sentences], padding=Padding(), truncation=Truncation(LONGEST)
    )
    inputs = {
        "input_ids": np.array([each.ids for each in batch], np.int64),
        "attention_mask": np.array([each.attention_mask for each in batch], np.int64),
        "token_type_ids": np.array([each.type_ids for each in batch], np.int64),
    }
    with tempfile.TemporaryDirectory() as folder:
        given, results = f"{folder}/in.safetensors", f"{folder}/out.safetensors"
        save_file(inputs, given)
        graph = fetch(model, "onnx/model.onnx")
        status = subprocess.call(["gradfuse", "run", graph, "--inputs", given, "-o", results])
        if status:
            sys.exit(status)
        states = load_file(results)["last_hidden_state"]
    meanings = (states * inputs["attention_mask"][..., None]).sum(axis=1)
    meanings /= np.linalg.norm(meanings, axis=1, keepdims=True)
    return [float(cosine) for cosine in meanings[1:] @ meanings[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument(
        "--model",
        default="Xenova/all-MiniLM-L6-v2",
        help="a name on Hugging Face, or a folder with tokenizer.json and onnx/model.onnx",
    )
    args = parser.parse_args()
    if not shutil.which("gradfuse"):
        sys.exit("error: there is no `gradfuse` on PATH")
    scores = similarities(args.model, args.query, args.sentences)
    for score, sentence in sorted(zip(scores, args.sentences), reverse=True):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
