"""Entrants for the backward directions and for deconvolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import nbdnn
from benchmarks import peers
from benchmarks.entrants import Entry
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.operands import arrange, make_operands, random_array, window_keywords
from nbdnn.conv.problem import Problem

DIRECTIONS = ("backward_data", "backward_weights", "deconvolution")


@dataclass(frozen=True)
class OurGradient:
    """A plain function, packing included. A deconvolution is the problem's transpose."""

    direction: str
    algorithm: str = "auto"
    layout: str = "nxc"

    def enter(self, problem: Problem) -> Entry:
        _, src, weights, _ = make_operands(problem)
        src = arrange(src, self.layout)
        diff_dst = arrange(random_array(problem.dst_shape, seed=3), self.layout)
        window: dict[str, Any] = window_keywords(problem)
        call: tuple[Any, ...] = {
            "backward_data": (nbdnn.convolution_backward_data, diff_dst, weights, src.shape),
            "backward_weights": (nbdnn.convolution_backward_weights, src, diff_dst, weights.shape),
            "deconvolution": (nbdnn.deconvolution, diff_dst, weights),
        }[self.direction]
        run = partial(*call, algorithm=self.algorithm, **window)
        for_weights = self.direction == "backward_weights"
        gradient, operand = (run()[0], weights) if for_weights else (run(), src)
        _check_adjoint((nbdnn.convolution(src, weights, **window), diff_dst), (gradient, operand))
        return Entry(run, nbdnn.explain(*call, algorithm=self.algorithm, **window).implementation)


def _check_adjoint(forward: tuple[Any, Any], backward: tuple[Any, Any]) -> None:
    """⟨conv(x, w), g⟩ must equal ⟨x, diff_x⟩ and ⟨w, diff_w⟩."""
    left, right = (np.multiply(*map(np.asarray, pair), dtype=float) for pair in (forward, backward))
    if not abs(left.sum() - right.sum()) <= 1e-3 * np.linalg.norm(left):
        raise WrongAnswerError(f"wrong answer: adjoints {left.sum()} and {right.sum()} differ")


@dataclass(frozen=True)
class PeerGradient:
    name: str
    direction: str

    def enter(self, problem: Problem) -> Entry | None:
        prepare = peers.load(f"{self.name}-{self.direction}")
        run = prepare(make_operands(problem)) if prepare else None
        return Entry(run, self.name) if run else None
