"""Simulated experiments on real outcomes, run through the product's own rounds and estimates.

`python -m tests.stats.simulation` prints the tables of docs/simulations.md.

`terminal-bench.csv` tallies the trials that 13 agents' makers submitted to the Terminal-Bench leaderboard: five repeats
of 80 tasks each, with the agent's seconds where they were recorded.
"""

import argparse
import csv
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from coder_eval.stats import DEFAULT_MARGIN, CellResults, estimate, next_round

OUTCOMES = Path(__file__).with_name("terminal-bench.csv")
PRIOR = (0.155, 0.231)
"""The beta distribution that fits the cells' true pass rates best."""
BANDS = {"No change": (0, 0), "5–10": (0.05, 0.1), "10–15": (0.1, 0.15), "15–25": (0.15, 0.25)}
BASELINE = "0"


class Outcomes:
    """Real results, as arrays with a row for each agent and a column for each task."""

    def __init__(self, path=OUTCOMES):
        counts = Counter()
        seconds = defaultdict(list)
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                counts[row["agent"], row["task"], row["passed"]] += 1
                if row.get("seconds"):
                    seconds[row["task"]].append(float(row["seconds"]))
        agents = sorted({agent for agent, _, _ in counts})
        tasks = sorted({task for _, task, _ in counts})
        self.passed = np.array([[counts[agent, task, "1"] for task in tasks] for agent in agents])
        self.failed = np.array([[counts[agent, task, "0"] for task in tasks] for agent in agents])
        self.seconds = np.array([np.mean(seconds[task] or [1]) for task in tasks])

    def draw(self, rng, tasks, variants):
        """True pass rates that fit the results of some agents on some tasks, and how long each task takes."""
        all_agents, all_tasks = self.passed.shape
        agents = rng.choice(all_agents, variants, replace=variants > all_agents)
        columns = rng.choice(all_tasks, tasks, replace=tasks > all_tasks)
        cells = np.ix_(agents, columns)
        return rng.beta(self.passed[cells] + PRIOR[0], self.failed[cells] + PRIOR[1]), self.seconds[columns]

    def draw_in_band(self, rng, tasks, band):
        """Two agents whose difference lies in the band."""
        least, most = band
        while True:
            rates, seconds = self.draw(rng, tasks, 2)
            if not most:
                return no_change(rng, rates), seconds
            if least <= abs(rates[1].mean() - rates[0].mean()) < most:
                return rates, seconds


def no_change(rng, rates):
    return np.tile(rates[0], (len(rates), 1))


def coin_tosses(rng, rates):
    """No change, with all the noise that a task can have."""
    return np.full_like(rates, 0.5)


def uneven(rng, rates):
    return rates


def even(rng, rates):
    """Each task loses the same share of its failures. The gain is the margin, where a wrong `same` is likeliest."""
    failures = 1 - rates[0]
    share = DEFAULT_MARGIN / max(failures.mean(), DEFAULT_MARGIN)
    changed = no_change(rng, rates)
    changed[1:] += share * failures
    return changed


def one_task(rng, rates):
    changed = no_change(rng, rates)
    changed[1:, rates[0].argmax()] = 0
    return changed


def rare_zeros(rng, rates):
    """For scores: the baseline always gets its usual score, and a variant now and then gets 0."""
    changed = np.ones_like(rates)
    changed[1:] = rng.uniform(0.8, 1)
    return changed


EFFECTS = {
    "No change": no_change,
    "Coin tosses": coin_tosses,
    "Uneven": uneven,
    "Even": even,
    "One task": one_task,
    "Rare zeros": rare_zeros,
}


@dataclass(frozen=True)
class Design:
    tasks: int
    repeats: int
    variants: int = 2
    until_decided: bool = False


def play(rng, rates, repeats):
    """The outcome of every trial that could be run, by variant, task and repeat."""
    return (rng.random((*rates.shape, repeats)) < rates[..., None]).astype(float)


def run_in_full(outcomes):
    """Each variant's estimate."""
    baseline, *others = [[CellResults(tuple(values)) for values in side] for side in outcomes.tolist()]
    return [estimate(list(zip(baseline, side, strict=True)), comparisons=len(others)) for side in others]


def run_in_rounds(outcomes, seconds, *, reuse_baseline=False):
    """Each variant's estimate, and the cells as the run left them."""
    most = outcomes.shape[2]
    values = {}
    cells = {}
    for variant, side in enumerate(outcomes.tolist()):
        for task, cost in enumerate(seconds.tolist()):
            key = (str(variant), str(task))
            values[key] = tuple(side[task])
            reused = values[key] if reuse_baseline and key[0] == BASELINE else ()
            cells[key] = CellResults(reused, len(reused), most, cost)

    while True:
        chosen = next_round(cells, baseline=BASELINE)
        if not chosen.wanted:
            return list(chosen.estimates.values()), cells
        for key, more in chosen.wanted.items():
            tried = cells[key].tried + more
            cells[key] = CellResults(values[key][:tried], tried, most, cells[key].cost)


def coverage(real, design, effect, runs):
    """How often all of a run's intervals hold the truth. With no change, the rest are the false alarms."""
    rng = np.random.default_rng([design.tasks, design.repeats, design.variants, list(EFFECTS.values()).index(effect)])
    covered = 0
    for _ in range(runs):
        rates, seconds = real.draw(rng, design.tasks, design.variants)
        rates = effect(rng, rates)
        outcomes = play(rng, rates, design.repeats)
        if effect is rare_zeros:
            usual_scores = rng.choice([0.6, 0.8, 0.95], design.tasks)
            outcomes *= usual_scores[:, None]
            rates *= usual_scores
        estimates = run_in_rounds(outcomes, seconds)[0] if design.until_decided else run_in_full(outcomes)
        truths = (rates[1:] - rates[0]).mean(axis=1)
        covered += all(_holds(found.interval, truth) for found, truth in zip(estimates, truths, strict=True))
    return covered / runs


def _holds(interval, truth):
    low, high = interval
    return low <= truth <= high


def _finds(found, rates):
    """With no change, any difference that is found is a false alarm."""
    truth = rates[1].mean() - rates[0].mean()
    return (found.verdict == "better" and truth >= 0) or (found.verdict == "worse" and truth <= 0)


def power(real, design, band, runs):
    rng = np.random.default_rng([design.tasks, design.repeats, round(100 * band[1])])
    found = 0
    for _ in range(runs):
        rates, _ = real.draw_in_band(rng, design.tasks, band)
        found += _finds(run_in_full(play(rng, rates, design.repeats))[0], rates)
    return found / runs


def power_on_four_tasks(runs):
    """Ten repeats of a lift of 40 points, from rates of 20% to 60%."""
    rng = np.random.default_rng(4)
    found = 0
    for _ in range(runs):
        rates = rng.uniform(0.2, 0.6, 4) + np.array([[0], [0.4]])
        found += _finds(run_in_full(play(rng, rates, 10))[0], rates)
    return found / runs


@dataclass(frozen=True)
class Savings:
    trials: float
    """As a share of the full design's, on both sides."""
    seconds: float
    found: float
    found_in_full: float
    bias: float
    """The reported pass rate minus the true one, on the side where that is largest."""


def savings(real, design, band, runs, *, reuse_baseline=False):
    rng = np.random.default_rng([design.tasks, design.repeats, round(100 * band[1])])
    rows = []
    for _ in range(runs):
        rates, seconds = real.draw_in_band(rng, design.tasks, band)
        # The better side is put second, so that a bias away from 0 does not average out.
        rates = rates[np.argsort(rates.mean(axis=1))]
        outcomes = play(rng, rates, design.repeats)
        estimates, cells = run_in_rounds(outcomes, seconds, reuse_baseline=reuse_baseline)

        paid = [cell for (variant, _), cell in cells.items() if variant != BASELINE or not reuse_baseline]
        trials = sum(cell.tried for cell in paid) / outcomes.size
        time = sum(cell.tried * cell.cost for cell in paid) / (2 * design.repeats * seconds.sum())
        errors = (np.reshape([cell.mean for cell in cells.values()], rates.shape) - rates).mean(axis=1)
        rows.append((trials, time, _finds(estimates[0], rates), _finds(run_in_full(outcomes)[0], rates), *errors))
    trials, time, found, found_in_full, *biases = np.mean(rows, axis=0)
    return Savings(trials, time, found, found_in_full, max(biases, key=abs))


SIZES = [
    (1, 1, 2),
    (1, 5, 2),
    (1, 20, 3),
    (2, 2, 2),
    (4, 3, 6),
    (4, 20, 2),
    (10, 5, 4),
    (20, 1, 2),
    (20, 10, 2),
    (40, 2, 5),
    (40, 5, 2),
    (80, 3, 3),
    (500, 1, 2),
    (500, 5, 2),
]
"""Tasks, repeats and variants."""


def _print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def _print_head(*names):
    print()
    _print_row(*names)
    print("|---" * len(names) + "|")


def _errors_row(real, runs, size):
    tasks, repeats, variants = size
    if tasks > 40:
        runs //= 2
    # With up to two repeats there is one round, which is the full design.
    modes = [False, True] if repeats > 2 else [False]
    designs = [Design(tasks, repeats, variants, until_decided) for until_decided in modes]
    row = [f"{tasks} × {repeats}", str(variants)]
    for effect in EFFECTS.values():
        misses = [1 - coverage(real, design, effect, runs) for design in designs]
        row.append(" / ".join(f"{100 * miss:.1f}" for miss in misses))
    return row


def print_errors(real, runs):
    _print_head("Tasks × repeats", "Variants", *EFFECTS)
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(_errors_row, real, runs), SIZES):
            _print_row(*row)


def print_power(real, runs):
    _print_head("Tasks × repeats", *BANDS)
    for design in (Design(10, 5), Design(20, 1), Design(20, 2), Design(20, 5), Design(80, 5)):
        shares = [power(real, design, band, runs) for band in BANDS.values()]
        _print_row(f"{design.tasks} × {design.repeats}", *(f"{share:.0%}" for share in shares))
    print(f"\nA lift of 40 points on 4 tasks × 10 repeats is found in {power_on_four_tasks(runs):.0%} of runs.")


def print_savings(real, runs):
    _print_head("Design", *BANDS, "Mean", "Agent time", "Finds 10–15", "Finds 15–25", "Largest bias")
    for design in (Design(20, 10), Design(40, 5)):
        for reuse in (False, True):
            bands = [savings(real, design, band, runs, reuse_baseline=reuse) for band in BANDS.values()]
            _print_row(
                f"{design.tasks} × {design.repeats}" + (", baseline reused" if reuse else ""),
                *(f"{band.trials:.0%}" for band in bands),
                f"{np.mean([band.trials for band in bands]):.1%}",
                f"{np.mean([band.seconds for band in bands]):.1%}",
                *(f"{band.found:.1%} ({band.found_in_full:.1%})" for band in bands[2:]),
                f"{100 * max((band.bias for band in bands), key=abs):+.1f}",
            )


def main():
    tables = {"errors": print_errors, "power": print_power, "savings": print_savings}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", choices=tables, help="Print only this table.")
    parser.add_argument("--runs", type=int, default=1000, help="Simulated runs for each figure; half above 40 tasks.")
    parser.add_argument("--outcomes", type=Path, default=OUTCOMES, help="A CSV file with the same columns.")
    options = parser.parse_args()
    real = Outcomes(options.outcomes)
    for name, print_table in tables.items():
        if options.table in (None, name):
            print_table(real, options.runs)


if __name__ == "__main__":
    main()
