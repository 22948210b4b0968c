"""`info`: what nbdnn found on this machine."""

from __future__ import annotations

import argparse
import textwrap

import nbdnn
from nbdnn.runtime.cache import cache_folder
from nbdnn.simd.host import cpu_name


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    target = nbdnn.current_target()
    facts = {
        "CPU": cpu_name(),
        "target": f"{target.name}, compiled for {target.cpu}",
        "attributes": " ".join(target.attributes) or "none",
        "available": ", ".join(nbdnn.available_targets()),
        "features": ("\n" + " " * 14).join(textwrap.wrap(" ".join(target.features), 80)),
        "registers": f"{target.registers} of {8 * target.vector_bytes} bits",
        "data caches": f"L1 {target.l1_bytes // 1024} KiB, L2 {target.l2_bytes // 1024} KiB",
        "threads": nbdnn.get_num_threads(),
        "cache folder": cache_folder(),
    }
    for name, value in facts.items():
        print(f"{name:<14}{value}")
    return 0


def describe_setting() -> str:
    """One line that says what a timing ran on."""
    threads = describe_threads(nbdnn.get_num_threads())
    return f"{cpu_name()}, target {nbdnn.current_target().name}, {threads}"


def describe_threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"
