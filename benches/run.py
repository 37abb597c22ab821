"""Prints the tables of docs/performance.md. With no argument it also draws their chart."""

from __future__ import annotations

import argparse
from importlib import import_module
from importlib.metadata import version

from model_files import FOLDER

# Each is imported only when it runs: the peers' processes import this file too.
TABLES = ["ops", "models", "training", "starting", "scaling", "pytorch"]

PACKAGES = ["torch", "jax", "paddlepaddle", "onnxruntime", "openvino", "transformers"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES)
    parser.add_argument("words", nargs="*", help="only the rows that have all of these")
    arguments = parser.parse_args()
    if arguments.table:
        import_module(arguments.table).run(arguments.words)
        return
    print("The peers are", ", ".join(f"{name} {version(name)}" for name in PACKAGES))
    ratios = {row: ratio for it in TABLES for row, ratio in import_module(it).run([]).items()}
    import_module("chart").draw(ratios, FOLDER / "speed.svg")
    print(f"\nThe chart is {FOLDER / 'speed.svg'}.")


if __name__ == "__main__":
    main()
