"""`python -m benchmarks`."""

import argparse
import sys

from benchmarks import fit, race, report, sweep
from nbdnn.cli.main import run_command

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(required=True)
    race.configure(commands.add_parser("race", help="time layers against other libraries"))
    report.configure(commands.add_parser("report", help="rewrite docs/performance.md's tables"))
    sweep.configure(commands.add_parser("sweep", help="race random problems against PyTorch"))
    fit.configure(commands.add_parser("fit", help="fit the cost model's prices"))
    sys.exit(run_command(parser, sys.argv[1:]))
