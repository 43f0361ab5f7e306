"""Every place where fme is reached past its public names, since it offers none for these.

fme is pinned, and tests/ace/test_training.py holds it to what is assumed here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fme.ace.train.train_config import TrainConfig
from fme.core import training_history
from fme.core.distributed import distributed
from fme.core.generics.trainer import Trainer

# Given fme's validation, as a call that returns the loss: what the weights score, or None to discard them.
Judge = Callable[[Callable[[], float]], float | None]


def work_alone() -> None:
    """Have fme treat this process as the only one, even under torchrun."""
    distributed.singleton = distributed.Distributed(force_non_distributed=True)


def work_alone_unless_training() -> None:
    if distributed.singleton is None:
        work_alone()


@contextmanager
def all_ranks() -> Iterator[None]:
    """Let fme use all the ranks. At the end it parts them."""
    distributed.singleton = None
    try:
        with distributed.Distributed.context():
            yield
    finally:
        work_alone()


def build_trainer(config: TrainConfig) -> Trainer:
    """fme's trainer, less two habits.

    It runs git, which prints "fatal" outside a repository and is a crash where git is missing. And after
    scoring the averaged weights it keeps a spare copy of the others, which is gigabytes.
    """
    ask_git, training_history.git_revision_short_hash = training_history.git_revision_short_hash, lambda: None
    try:
        trainer = config.build_trainer()
    finally:
        training_history.git_revision_short_hash = ask_git
    average, restore = trainer._ema, trainer._ema.restore

    def restore_and_forget(parameters: Any) -> None:
        restore(parameters)
        average.store([])

    average.restore = restore_and_forget
    return trainer


def judge_with(trainer: Trainer, judge: Judge) -> None:
    """After each round, the averaged weights that score least so far go to fme's `best_inference_ckpt.tar`."""
    validate, scores = trainer._validation_callback, []

    def validate_and_judge(epoch: int) -> Any:
        results = []

        def loss() -> float:
            results.append(validate(epoch))
            return float(results[0][1])

        scores.append(judge(loss))
        return results[0]

    trainer._validation_callback = validate_and_judge
    trainer._inference_callback = lambda epoch: ({}, scores.pop())
