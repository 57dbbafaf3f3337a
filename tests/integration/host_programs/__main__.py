"""Compares random programs, and prints a JSON line for each. In tests/integration: `python -m host_programs 0 3000`."""

import argparse
import contextlib
import json
import tempfile

from .runner import Worker, compare_program
from .sampling import generate_random_program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Worker(directory)) as worker:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
            program = generate_random_program(seed)
            verdict, detail = compare_program(worker, program)
            print(json.dumps({"seed": seed, "program": program, "verdict": verdict, "detail": detail}), flush=True)


if __name__ == "__main__":
    main()
