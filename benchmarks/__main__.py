import argparse
import importlib
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("names", nargs="+")
arguments = parser.parse_args()
for name in arguments.names:
    for row in importlib.import_module(f"benchmarks.{name}").rows(arguments.data):
        print(row, flush=True)
