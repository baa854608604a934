"""The student: the frozen network, with trainable changes to some embeddings, and perhaps to its body."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.change import head_of
from vocabmove.models.embeddings.training.alignment import Aligner, Pair
from vocabmove.models.embeddings.training.low_rank import BodyChange, Factors, applied
from vocabmove.models.runtime.precision import saving_activations_in_bfloat16
from vocabmove.models.runtime.runner import Runner
from vocabmove.models.runtime.windows import Window

if TYPE_CHECKING:
    from torch import Tensor

Example = Window | Pair


class LearningRates(NamedTuple):
    """Adam's steps. The first two are in units of the embedding matrix's own spread."""

    own: float
    shared: float = 0
    bias: float = 0
    eps: float = 1e-8
    body: float = 0  # as a multiple of the usual. With none, the body stays frozen.


class Damping:
    """Shrinks a change to the head along the few directions in which `states`, which it reads, are huge.

    Adam steps alike in every direction. Along those, a step moves a logit up to a hundred times as far as
    along the rest, and drowns what is being learned.
    """

    ONE_IN = 32  # directions

    def __init__(self, states: Tensor) -> None:
        import torch

        _, sizes, directions = torch.linalg.svd(states.float(), full_matrices=False)
        count = len(sizes) // self.ONE_IN
        self._directions, self._removed = directions[:count], 1 - sizes[count] / (sizes[:count] + 1e-12)

    def __call__(self, change: Tensor) -> Tensor:
        return change - (change @ self._directions.T * self._removed) @ self._directions


class Delta:
    """A change to each of some embeddings: its own part, plus one linear map of its features.

    Most tokens are too rare to be learned one by one in a short run, but their embeddings are wrong in like
    ways. The shared map carries what common tokens teach to the rare ones.
    """

    def __init__(
        self, runner: Runner, matrix: np.ndarray, features: np.ndarray, damping: Damping | None
    ) -> None:
        self.features, self.scale, self.damping = runner.tensor(features), _spread(matrix), damping
        self.own, self.shared = (
            self.features.new_zeros(height, matrix.shape[1]).requires_grad_() for height in features.shape
        )

    def __call__(self, slots: Tensor | slice = slice(None)) -> Tensor:
        change = self.scale * (self.own[slots] + self.features[slots] @ self.shared)
        return self.damping(change) if self.damping else change


class Student:
    """Only the tokens `ids` change, and `features` has a row for each. A tied head changes with them.

    With an `aligner`, the runner holds its joint vocabulary, so that it can run the teacher too.
    """

    def __init__(
        self,
        runner: Runner,
        start: Embeddings,
        ids: np.ndarray,
        features: np.ndarray,
        rates: LearningRates,
        *,
        aligner: Aligner | None = None,
        trains_untied_head: bool = False,
        damping: Damping | None = None,
        seed: int = 0,
    ) -> None:
        import torch

        self.runner, self.start, self.ids, self.rates = runner, start, ids, rates
        loaded = aligner.join(start) if aligner else start
        runner.use(loaded)
        self.rows = torch.from_numpy(aligner.joint_ids[ids] if aligner else ids).to(runner.device)
        self._slots = torch.full((len(loaded.input),), -1, device=runner.device)
        self._slots[self.rows] = torch.arange(len(ids), device=runner.device)

        is_tied = runner.head is not None and start.output is None
        self.input = Delta(runner, loaded.input, features, damping if is_tied else None)
        self.output = self.input if is_tied else None
        if trains_untied_head and start.output is not None:
            self.output = Delta(runner, start.output[ids], features, damping)
        self.bias = runner.tensor(np.zeros(len(ids))).requires_grad_(
            start.bias is not None and rates.bias > 0
        )
        self.body = BodyChange(runner, seed) if rates.body else None
        self._head = runner.tensor(head_of(start)[ids])
        self._head_bias = runner.tensor(np.zeros(len(ids)) if start.bias is None else start.bias[ids])

    def parameter_groups(self) -> list[dict[str, Any]]:
        deltas = list(dict.fromkeys([self.input, self.output or self.input]))
        return [
            {"params": [delta.own for delta in deltas], "lr": self.rates.own, "eps": self.rates.eps},
            {"params": [delta.shared for delta in deltas], "lr": self.rates.shared},
            {"params": [self.bias], "lr": self.rates.bias},
            *(self.body.parameter_groups(self.rates.body) if self.body else ()),
        ]

    def logits(self, states: Tensor, *, untrained: bool = False) -> Tensor:
        """The logits of just the tokens in training."""
        weights = self._head if untrained or self.output is None else self._head + self.output()
        return states @ weights.T + self._head_bias

    def head_rows(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The runner's, with the changes so far."""
        weight, bias = self.runner.head_rows(ids)
        (trained,) = (self._slots[ids] >= 0).nonzero(as_tuple=True)
        if self.output is None or not len(trained):
            return weight, bias
        return weight.index_add(0, trained, self.output(self._slots[ids[trained]])), bias

    def embeddings(self) -> Embeddings:
        """The present state, rounded as it would be stored."""

        def changed(values: np.ndarray, change: Tensor) -> np.ndarray:
            found = values.copy()
            with np.errstate(over="ignore"):  # an overflow makes the validation loss infinite
                found[self.ids] = values[self.ids].astype(np.float32) + change.detach().cpu().numpy()
            return found

        state = replace(self.start, input=changed(self.start.input, self.input()))
        if self.body:
            state = replace(state, body=self.body.stored())
        if state.output is not None and self.output is not None:
            state = replace(state, output=changed(state.output, self.output()))
        return state if state.bias is None else replace(state, bias=changed(state.bias, self.bias))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Within this, the runner has the student's embeddings. A `Batch` adds the change to the body."""
        weight = self.runner.embedding.weight

        def look_up(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            # The layer gets a matrix of just this batch's rows, so that its own scaling still applies.
            used, places = inputs[0].unique(return_inverse=True)
            (trained,) = (self._slots[used] >= 0).nonzero(as_tuple=True)
            rows = weight[used].float().index_add(0, trained, self.input(self._slots[used[trained]]))
            module.weight = rows if self.runner.upcasts else rows.to(weight.dtype)
            return places

        def add_to_logits(_: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
            # Inside the head, so that any scaling or capping of the logits applies to the change too.
            if self.output is None or not logits.numel():
                return logits
            change = inputs[0].float() @ self.output().T + self.bias
            return logits.index_add(-1, self.rows, change.to(logits.dtype))

        with ExitStack() as undo:
            for layer in self.runner.embedding_layers():
                undo.callback(setattr, layer, "weight", weight)
                del layer.weight
                layer.weight = weight.data  # no longer a parameter. Llama 4 reads its device before the hook.
                undo.enter_context(layer.register_forward_pre_hook(look_up))
            if self.runner.head is not None:
                undo.enter_context(self.runner.head.register_forward_hook(add_to_logits))
            if self.runner.upcasts:
                undo.enter_context(saving_activations_in_bfloat16())
            yield


class Batch:
    """Some examples, and what the network makes of them. Losses share one forward pass through this."""

    def __init__(
        self,
        runner: Runner,
        examples: Sequence[Any],
        student: Student | None = None,
        body: Factors | None = None,
    ) -> None:
        self.runner, self.examples, self.student = runner, examples, student
        self._body = student.body.factors() if student and student.body else body or {}
        self._hidden_states: list[Tensor] = []

    @cached_property
    def logits(self) -> tuple[Tensor, Tensor]:
        """The logits and the targets of the scored positions."""
        with self.runner.watching(self._hidden_states), applied(self.runner, self._body):
            return self.runner.logits(self.examples)

    def logits_by(self, head: Callable[[Tensor], Tensor]) -> Tensor:
        with self.runner.watching(self._hidden_states), applied(self.runner, self._body):
            return self.runner.logits_by(self.examples, head)

    @property
    def hidden_states(self) -> Tensor:
        """Those of the runner's distillation layer. The layers above it are not run for this."""
        if not self._hidden_states:
            self._hidden_states.append(self.runner.hidden_states([example.ids for example in self.examples]))
        return self._hidden_states[0]


def standardised(rows: np.ndarray) -> np.ndarray:
    """Embeddings as features: centred, and about one unit long."""
    centred = rows.astype(np.float32)
    centred -= centred.mean(axis=0)
    return centred / (centred.std() * np.sqrt(centred.shape[1]) + 1e-12)


def _spread(matrix: np.ndarray) -> float:
    """From a sample, since a float32 copy of a large model's matrix takes gigabytes."""
    return float(matrix[:: len(matrix) // 8192 + 1].astype(np.float32).std())
