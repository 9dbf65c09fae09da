"""What the fitted algorithms share: their options, the function class, and the backups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any

import numpy as np

from kbrl_stats.arguments import (
    Checked,
    Choice,
    Count,
    Instance,
    Number,
    choice,
    finite_array,
    number,
)
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError, import_extra
from kbrl_stats.estimators.core.layout import Bounds, Cube, arrange, checked_bounds
from kbrl_stats.estimators.fitted import classes
from kbrl_stats.estimators.fitted.backups import LoggedBackups, ModelBackups, SimulatedBackups
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.finite import Finite, nearest_state
from kbrl_stats.smoothing.kernels import KernelLike, as_kernel
from kbrl_stats.theory.concentrability import Distribution
from kbrl_stats.theory.norms import distribution, exponent
from kbrl_stats.transitions import Transitions

SOURCES = ("data", "simulator", "model")
CLASSES = ("polynomial", "cosine", "averager", "kernel-ridge")

_DEFAULT_STATES = 1000
MOST_ITERATIONS = 1_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted(Checked):
    """Options of every fitted algorithm. `FittedValueIteration` describes them."""

    discount: Annotated[float | None, Number(at_least=0, below=1)] = None
    source: Annotated[str, Choice(SOURCES)] = "data"
    problem: Annotated[Problem | None, Instance(Problem, "a Problem")] = None
    function_class: Any = "polynomial"
    degree: Annotated[int, Count(at_least=0, at_most=5000)] = 4
    width: Annotated[float, Number(above=0)] = 0.1
    kernel: KernelLike = "epanechnikov"
    penalty: Annotated[float, Number(at_least=1e-14)] = 1e-4
    options: Mapping[str, Any] | None = None
    p: float | str = 2
    distribution: Distribution = None
    states: Annotated[int | None, Count()] = None
    draws: Annotated[int, Count()] = 10
    iterations: Annotated[int | None, Count(at_most=MOST_ITERATIONS)] = None
    tol: Annotated[float, Number(at_least=0, below=1)] = 1e-8
    bounds: Bounds | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_problem()
        as_kernel(self.kernel)
        if self.bounds is not None:
            checked_bounds(self.bounds)
        if self.power != 2:
            self.require_linear(f"p = {self.p}")
        self.functions(Cube(np.zeros(1), np.ones(1)))

    @property
    def gamma(self) -> float:
        if self.discount is not None:
            return self.discount
        if self.problem is None:
            raise InputError("Give a discount, or a problem that has one.")
        return self.problem.discount

    @property
    def power(self) -> float:
        return exponent(self.p)

    def functions(self, cube: Cube) -> classes.FunctionClass:
        """The function class, on the unit cube."""
        given = self.function_class
        if isinstance(given, str) and ":" in given:
            given = _built(given, self.options or {})
        elif self.options:
            raise InputError('options are only for a function_class given as "module:Name".')
        if isinstance(given, str):
            return {
                "polynomial": classes.polynomials(self.degree),
                "cosine": classes.cosines(self.degree),
                "averager": classes.Averager(self.width, self.kernel),
                "kernel-ridge": classes.KernelRidge(self.width, self.penalty),
            }[choice("function_class", given, CLASSES)]
        if hasattr(given, "fit") and hasattr(given, "predict"):
            return classes.Regressor(given() if isinstance(given, type) else given)
        return users_features(given, cube)

    def require_linear(self, what: str) -> None:
        if not isinstance(self.functions(Cube(np.zeros(1), np.ones(1))), classes.Linear):
            raise InputError(
                f"{what} needs a function_class of features, such as 'polynomial' or 'cosine'."
            )

    def cube(self, data: Transitions | None) -> Cube:
        """The map from states to the points at which functions are fitted."""
        if self.source == "data":
            return arrange(self._log(data), self._box).cube
        low, high = self.known.bounds
        return Cube(low, high - low)

    @property
    def known(self) -> Problem:
        """The problem, where the source needs one."""
        if self.problem is None:
            raise InputError(f"source = {self.source!r} needs a problem.")
        return self.problem

    def modelled(self) -> ModelBackups:
        """Exact backups at all states of a finite problem, or at evenly spread ones."""
        problem, size = self.known, self.states or _DEFAULT_STATES
        if isinstance(problem, Finite):
            states = problem.all_states
        elif problem.dim == 1:
            states = problem.from_unit((np.arange(size) + 0.5) / size)
        else:
            states = problem.evaluation_points(size)
        return ModelBackups(problem.models[0], problem.to_unit(states), self.weights(states))

    def simulated(self, data: Transitions | None, rng: np.random.Generator) -> SimulatedBackups:
        drawn, problem = self.simulate(data, rng), self.known
        shape = (problem.actions, self.draws, -1)
        states = drawn.states[: len(drawn) // (problem.actions * self.draws)]
        return SimulatedBackups(
            problem.to_unit(states),
            self.weights(states),
            drawn.rewards.reshape(shape),
            problem.to_unit(drawn.next_states),
            np.where(drawn.terminated, 0.0, self.gamma).reshape(shape),
        )

    def logged(self, data: Transitions | None, rng: np.random.Generator) -> LoggedBackups:
        """Backups for one function per action, from the log or from one simulation."""
        log = self._log(data) if self.source == "data" else self.simulate(data, rng)
        layout = arrange(log, self._box)
        weights = self.weights(log.states)
        if self.distribution is not None:
            weights = weights[layout.order]
            if not all(weights[own].any() for own in layout.slices):
                raise InputError("distribution is zero at every sample of some action.")
        return LoggedBackups(layout, self.gamma, weights)

    def simulate(self, data: Transitions | None, rng: np.random.Generator) -> Transitions:
        """Transitions from uniform states, in the order (action, draw, state).

        Unless `states` is set, they are as many as in `data`, so that a study compares
        estimators at equal samples.
        """
        problem, size = self.known, self.states or _DEFAULT_STATES
        repeats = problem.actions * self.draws
        if self.states is None and data is not None:
            size = max(len(data) // repeats, 1)
        classes.refuse_if_too_many(size * repeats, 4 * problem.dim + 4, "The simulation")
        if isinstance(problem, Finite):
            origins = problem.all_states[rng.integers(problem.size, size=size)]
        else:
            origins = problem.from_unit(rng.random((size, problem.dim)))
        states = np.tile(origins, (repeats, 1))
        actions = np.repeat(np.arange(problem.actions), self.draws * size)
        return Transitions(states, actions, *problem.step(states, actions, rng))

    def weights(self, states: Floats) -> Floats:
        """μ at some states, as probabilities."""
        given = self.distribution
        if callable(given):
            given = np.ravel(given(states))
        elif given is not None:
            given = self._by_state("distribution", finite_array("distribution", given), states)
        return distribution("distribution", given, len(states))

    def labels(self, data: Transitions | None) -> Any:
        return self._log(data).labels if self.source == "data" else np.arange(self.known.actions)

    @property
    def _box(self) -> Bounds | None:
        if self.problem is None or (self.source == "data" and self.bounds is not None):
            return self.bounds
        return self.problem.bounds

    def _by_state(self, name: str, table: Floats, states: Floats) -> Floats:
        size = self.problem.size if isinstance(self.problem, Finite) else np.size(table)
        if table.shape != (size,):
            raise InputError(f"{name} must have shape ({size},), not {table.shape}.")
        return _rows_of(name, table, states)

    def _log(self, data: Transitions | None) -> Transitions:
        if not isinstance(data, Transitions):
            raise InputError(
                f"source = 'data' needs Transitions, not {type(data).__name__}. To work from a "
                "problem, choose the source 'simulator' or 'model'."
            )
        return data

    def _check_problem(self) -> None:
        if self.problem is not None and self.problem.horizon is not None:
            raise InputError("Fitted algorithms solve endless problems; this one has a horizon.")
        discount = number("discount", self.gamma, at_least=0, below=1)
        if self.source != "data" and discount != self.known.discount:
            raise InputError(f"discount is {discount}, but the problem's {self.known.discount}.")


def users_features(given: Any, cube: Cube) -> classes.Linear:
    """The span of a table of features, or of a function of states in their own units."""
    function: Callable[[Floats], Any] = given
    if not callable(given):
        table = finite_array("function_class, as a table of features,", given)
        if table.ndim not in (1, 2) or not table.size:
            raise InputError(f"A table of features must be (states, features), not {table.shape}.")

        def function(states: Floats) -> Floats:
            return _rows_of("The table of features", table, states)

    def features(points: Floats) -> Floats:
        matrix = finite_array("The features", function(cube.low + points * cube.width))
        if matrix.ndim not in (1, 2) or len(matrix) != len(points):
            raise InputError(f"The features of {len(points)} states have shape {matrix.shape}.")
        return matrix if matrix.ndim == 2 else matrix[:, None]

    return classes.Linear(features)


def _rows_of(name: str, table: Floats, states: Floats) -> Floats:
    outside = (states < -0.5 - 1e-9) | (states > len(table) - 0.5 + 1e-9)
    if states.shape[1] != 1 or outside.any():
        raise InputError(
            f"{name} covers the states 0…{len(table) - 1}, but is needed at "
            f"{states[outside.any(axis=1).argmax()]}."
        )
    return table[nearest_state(states, len(table))]


def _built(name: str, options: Mapping[str, Any]) -> Any:
    if name.startswith("sklearn."):
        import_extra("sklearn", "sklearn")
    try:
        return resolve_name(name)(**options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"function_class {name!r} cannot be built: {error}") from None
