"""Write "can the prediction change?" as a file for any solver."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from formalxai.core.domains import Domains
from formalxai.core.schema import Feature, show
from formalxai.core.similarity import Similarity
from formalxai.formulas.cnf import TreeCnf, require_trees
from formalxai.formulas.integer_sums import whole_goals
from formalxai.models.trees import TreeEnsemble
from formalxai.problems.grid import Grid
from formalxai.problems.leaf_gaps import Goal
from formalxai.problems.problem import Problem, Setting


def dimacs(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
) -> str:
    """CNF that is unsatisfiable only if the `fixed` features are sufficient. Variable j + 1 fixes feature j."""
    problem = Setting(model, data, domains, similarity).problem(instance)
    cnf, flags = _structure(problem, fixed)
    for flag, goal in zip(flags, whole_goals(problem), strict=True):
        cnf.require_at_most(flag, *cnf.losses(goal))
    lines = [*_comments("c", problem, "UNSAT", "SAT", _legend(problem, cnf)), f"p cnf {cnf.top} {len(cnf.clauses)}"]
    return _text([*lines, *(_numbers(*clause) for clause in cnf.clauses)])


def wcnf(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
) -> str:
    """Weighted CNF whose least cost is above the budget in its header only if the `fixed` features are sufficient."""
    problem = Setting(model, data, domains, similarity).problem(instance)
    cnf, flags = _structure(problem, fixed)
    losses = [cnf.losses(goal) for goal in whole_goals(problem)]
    budget = max([0, *(loss.budget for loss in losses)])
    soft: list[tuple[int, ...]] = []
    for flag, loss in zip(flags, losses, strict=True):
        soft += [(weight, -flag, -step) for step, weight in cnf.steps(loss).items()]
        if loss.budget < budget:
            soft.append((budget - loss.budget, -flag))
    top, legend = sum(clause[0] for clause in soft) + 1, [f"Budget: {budget}", *_legend(problem, cnf)]
    lines = _comments("c", problem, "A least cost above the budget, or UNSAT,", "A cost within it", legend)
    lines.append(f"p wcnf {cnf.top} {len(cnf.clauses) + len(soft)} {top}")
    return _text([*lines, *(_numbers(top, *clause) for clause in cnf.clauses), *(_numbers(*clause) for clause in soft)])


def smtlib(
    model: Any,
    instance: Any,
    *,
    fixed: Iterable[Feature] = (),
    data: Any = None,
    domains: Domains | None = None,
    similarity: Similarity | None = None,
) -> str:
    """An SMT-LIB script that answers unsat only if the `fixed` features are sufficient. `fixed<j>` fixes feature j."""
    from pysmt.smtlib.printers import to_smtlib

    from formalxai.formulas.smt import SmtFormula

    problem = Setting(model, data, domains, similarity).problem(instance)
    formula = SmtFormula(problem)
    if isinstance(problem.model, TreeEnsemble):
        flags = [formula.tree_goal(f"goal{g}", goal) for g, goal in enumerate(whole_goals(problem))]
    else:
        flags = [formula.linear_goal(f"goal{g}", goal, goal.low) for g, goal in enumerate(problem.goals)]
    held = [formula.fixed[j] for j in np.flatnonzero(problem.schema.mask(fixed))]
    legend = [f"x{j}: {name}; fixed{j}: {problem.near.condition(j)}" for j, name in enumerate(problem.schema.names)]
    legend += [f"goal{g}: {_describe(problem, goal)}" for g, goal in enumerate(problem.goals)]
    lines = _comments(";", problem, "unsat", "sat", [*legend, *_categories(problem)])
    lines.append(f"(set-logic {'QF_LIRA' if problem.free.integer.any() else 'QF_LRA'})")
    with formula.environment:
        lines += [f"(declare-const {symbol} {symbol.symbol_type()})" for symbol in formula.make.get_all_symbols()]
        for assertion in (*formula.assertions, formula.make.Or(flags), *held):
            lines.append(f"(assert {to_smtlib(assertion, daggify=False)})")
    return _text([*lines, "(check-sat)"])


def _structure(problem: Problem, fixed: Iterable[Feature]) -> tuple[TreeCnf, list[int]]:
    """The trees, the fixed features, and a variable for each goal, of which some must hold."""
    require_trees(problem)
    grid = Grid(problem)
    cnf = TreeCnf(grid, range(len(grid.model.nodes.roots)))
    flags = [cnf.variable(_describe(problem, goal)) for goal in problem.goals]
    cnf.add(*flags)
    for j in np.flatnonzero(problem.schema.mask(fixed)).tolist():
        cnf.add(j + 1)
    return cnf, flags


def _describe(problem: Problem, goal: Goal) -> str:
    classes = problem.model.black_box.classes
    if problem.is_lone_tree:
        return "the prediction changes"
    if classes is None:
        return f"the prediction is {'above' if goal.plus == 0 else 'below'} the tolerance"
    return f"class {show(classes[goal.plus + (min(goal.plus, goal.minus) < 0)])} overtakes the predicted class"


def _legend(problem: Problem, cnf: TreeCnf) -> list[str]:
    return [*(f"{variable}: {meaning}" for variable, meaning in sorted(cnf.legend.items())), *_categories(problem)]


def _categories(problem: Problem) -> list[str]:
    columns = [problem.schema.columns[j] for j in problem.schema.categorical]
    return [f"Categories of {c.name}, from 0: {', '.join(map(show, c.categories or ()))}" for c in columns]


def _comments(mark: str, problem: Problem, proof: str, candidate: str, legend: list[str]) -> list[str]:
    """Escaping keeps the user's names on their lines, and the file in ASCII."""
    lines = [
        f"Can the prediction {show(problem.prediction)} change while the fixed features stay as they are?",
        f"{proof} is conclusive: they are sufficient.",
    ]
    if problem.is_lone_tree:
        lines.append(f"{candidate} is conclusive too, since one tree takes no arithmetic.")
    else:
        sums = "in whole numbers, rounded toward a change" if isinstance(problem.model, TreeEnsemble) else "exact"
        lines += [
            f"Sums are {sums}, with a margin of {problem.slack:.1e} a score for the library's own rounding.",
            f"{candidate} gives a candidate only: confirm it with the model's predict.",
        ]
    escaped = (line.replace("≤", "<=").encode("unicode_escape").decode() for line in (*lines, *legend))
    return [f"{mark} {line}" for line in escaped]


def _numbers(*numbers: int) -> str:
    return " ".join(map(str, (*numbers, 0)))


def _text(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"
