"""The interface between the trainer and a model with its objective."""

from typing import Any, Protocol, runtime_checkable

from jaxtyping import Array, Float, Int, PRNGKeyArray

Params = Any  # nested dicts of arrays
Hyperparams = dict[str, Any]  # traced scalars: runs that differ only in these share a compilation
Batch = Int[Array, " batch"]  # example indices


@runtime_checkable
class Task(Protocol):
    """A model and its objective. It must be hashable, because equal tasks share a compilation.

    `data` is the pytree of an `ExampleSet`, and `batch` holds the indices of the examples to use.
    """

    def __hash__(self) -> int: ...

    def init_params(self, key: PRNGKeyArray, hyperparams: Hyperparams, data: Any, /) -> Params: ...

    def compute_loss(
        self,
        params: Params,
        hyperparams: Hyperparams,
        data: Any,
        batch: Batch,
        key: PRNGKeyArray,
        /,
    ) -> Float[Array, ""]: ...

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: Any, batch: Batch, /
    ) -> dict[str, Array]:
        """Returns the validation metrics by name, each with shape [batch] or [].

        The trainer averages each metric over the validation set and logs it after every epoch.
        "val_error" is required: it selects the best epoch and drives early stopping.
        """
        ...
