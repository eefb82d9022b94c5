"""Write "can the prediction change?" as a file for any solver."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

import numpy as np

from formalxai.data.constraints import Narrowing
from formalxai.data.domains import Domains
from formalxai.data.groups import Groups, groups_of
from formalxai.data.schema import Feature, show
from formalxai.data.similarity import Similarity
from formalxai.importers.importing import import_model
from formalxai.oracles.any_values import any_valued, without_unread_values
from formalxai.oracles.family import WeightedCnf, family_of
from formalxai.oracles.problem import Problem
from formalxai.oracles.setting import Setting
from formalxai.oracles.space_words import space_in_words

__all__ = ["dimacs", "smtlib", "wcnf"]


def dimacs(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
    radius: float | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
) -> str:
    """CNF that is unsatisfiable only if the `fixed` features are sufficient. Variable j + 1 fixes feature j.

    Parameters
    ----------
    model, instance
        As for `fx.model_oracle`. The model must be made of trees.
    fixed : iterable of str or int
        The features that the file holds fixed.
    data, domains, similarity, radius, groups, impossible : optional
        The feature space, and what counts as the same, as for `fx.model_oracle`.

    Returns
    -------
    str
        The text of the file. Its header says what each answer means, and encodings/cnf.md specifies it.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.encodings.dimacs(either, [1, 0], fixed=[0]).splitlines()[1]
    'c UNSAT is conclusive: they are sufficient.'
    """
    problem = _problem(model, instance, data, domains, similarity, Narrowing(radius, groups, impossible))
    cnf = family_of(problem.model).cnf(problem, problem.schema.mask(fixed), weighted=False)
    lines = _comments("c", problem, "UNSAT", "SAT", _legend(problem, cnf))
    return _text([*lines, f"p cnf {cnf.n_variables} {len(cnf.hard)}", *(_numbers(*clause) for clause in cnf.hard)])


def wcnf(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
    radius: float | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
) -> str:
    """Weighted CNF whose least cost is above the budget in its header only if the `fixed` features are sufficient.

    Parameters
    ----------
    model, instance
        As for `fx.model_oracle`. The model must be made of trees.
    fixed : iterable of str or int
        The features that the file holds fixed.
    data, domains, similarity, radius, groups, impossible : optional
        The feature space, and what counts as the same, as for `fx.model_oracle`.

    Returns
    -------
    str
        The text of the file. Its header says what each answer means, and encodings/wcnf.md specifies it.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.encodings.wcnf(either, [1, 0], fixed=[0]).splitlines()[1]
    'c A least cost above the budget, or UNSAT, is conclusive: they are sufficient.'
    """
    problem = _problem(model, instance, data, domains, similarity, Narrowing(radius, groups, impossible))
    cnf = family_of(problem.model).cnf(problem, problem.schema.mask(fixed), weighted=True)
    top, legend = sum(clause[0] for clause in cnf.soft) + 1, [f"Budget: {cnf.budget}", *_legend(problem, cnf)]
    lines = _comments("c", problem, "A least cost above the budget, or UNSAT,", "A cost within it", legend)
    lines.append(f"p wcnf {cnf.n_variables} {len(cnf.hard) + len(cnf.soft)} {top}")
    return _text([*lines, *(_numbers(top, *clause) for clause in cnf.hard), *starmap(_numbers, cnf.soft)])


def smtlib(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
    radius: float | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
) -> str:
    """An SMT-LIB script that answers unsat only if the `fixed` features are sufficient. `fixed<j>` fixes feature j.

    Parameters
    ----------
    model, instance
        As for `fx.model_oracle`.
    fixed : iterable of str or int
        The features that the file holds fixed.
    data, domains, similarity, radius, groups, impossible : optional
        The feature space, and what counts as the same, as for `fx.model_oracle`.

    Returns
    -------
    str
        The text of the file. Its header says what each answer means, and encodings/smt.md specifies it.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.encodings.smtlib(either, [1, 0], fixed=[0]).splitlines()[1]
    '; unsat is conclusive: they are sufficient.'
    """
    problem = _problem(model, instance, data, domains, similarity, Narrowing(radius, groups, impossible))
    formula = family_of(problem.model).smt_formula(problem)
    conditions = _when_fixed(problem)
    legend = [f"x{j}: {name}; fixed{j}: {conditions[j]}" for j, name in enumerate(problem.schema.names)]
    legend += [f"goal{g}: {goal.meaning}" for g, goal in enumerate(problem.goals)]
    lines = _comments(";", problem, "unsat", "sat", [*legend, *_categories(problem)])
    goals = [f"goal{g}" for g in range(len(problem.goals))]
    some_goal = f"(or {' '.join(goals)})" if len(goals) > 1 else next(iter(goals), "false")
    held = [f"(assert fixed{j})" for j in np.flatnonzero(problem.schema.mask(fixed))]
    return _text(
        [*lines, f"(set-logic {formula.logic})", formula.script(), f"(assert {some_goal})", *held, "(check-sat)"]
    )


def _problem(
    model: Any, instance: Any, data: Any, domains: Domains | None, similarity: Similarity | None, narrowing: Narrowing
) -> Problem[Any]:
    """A file is for others, so it holds no value of a feature that the model never reads."""
    return without_unread_values(Setting(import_model(model), data, domains, similarity, narrowing).problem(instance))


def _legend(problem: Problem[Any], cnf: WeightedCnf) -> list[str]:
    names, conditions = problem.schema.names, _when_fixed(problem)
    legend = cnf.legend | {j + 1: f"{name} is fixed: {conditions[j]}" for j, name in enumerate(names)}
    return [*(f"{variable}: {meaning}" for variable, meaning in sorted(legend.items())), *_categories(problem)]


def _when_fixed(problem: Problem[Any]) -> list[str]:
    """For each feature, what it means that it is fixed."""
    is_any = problem.schema.mask(any_valued(problem))
    return [
        "any value, since the model never reads it" if is_any[j] else problem.near.condition(j)
        for j in range(len(problem.schema))
    ]


def _categories(problem: Problem[Any]) -> list[str]:
    """The labels of the codes in the space. Any other may be from the data or the model's training, and is left out."""
    lines = []
    for j in sorted(problem.free.listed.keys() & set(problem.schema.categorical) - any_valued(problem)):
        column, in_space = problem.schema.columns[j], set(problem.free.listed[j].astype(int).tolist())
        codes = range(max(in_space, default=-1) + 1)
        labels = [show(column.value(code)) if code in in_space else "_" for code in codes]
        lines.append(f"Categories of {column.name}, from 0: {', '.join(labels)}")
    return lines


def _narrowing(problem: Problem[Any]) -> list[str]:
    if problem.radius is None and not groups_of(problem.schema) and not problem.impossible:
        return []
    return [f"That holds {space_in_words(problem)}."]


def _comments(mark: str, problem: Problem[Any], proof: str, candidate: str, legend: list[str]) -> list[str]:
    """Escaping keeps the user's names on their lines, and the file in ASCII."""
    lines = [
        f"Can the prediction {show(problem.prediction)} change while the fixed features stay as they are?",
        f"{proof} is conclusive: they are sufficient.",
        *_narrowing(problem),
    ]
    if problem.model.is_exact:
        lines.append(f"{candidate} is conclusive too, since one tree takes no arithmetic.")
    else:
        lines += [
            f"Any rounding of ours favours a change, and a slack of {problem.slack:.1e} a margin covers the library's.",
            f"{candidate} gives a candidate only: confirm it with the model's predict.",
        ]
    escaped = (line.replace("≤", "<=").encode("unicode_escape").decode() for line in (*lines, *legend))
    return [f"{mark} {line}" for line in escaped]


def _numbers(*numbers: int) -> str:
    return " ".join(map(str, (*numbers, 0)))


def _text(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"
