"""`changes` and `effects`: the origins of faults, the coverage of intervals, and predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy import signal

from benchmarks.common import Jobs, Row, Settings, in_parallel, job, timed
from benchmarks.peers import SKIPPED, peer
from benchmarks.real import without_data
from invcausal import changes, effects

TROUBLES = ("none", "two hidden pairs", "a bad row")
# What the rows are like, how many are normal, and how many are compared with those.
UNCHANGED = (
    ("normal", 300, 300),
    ("normal", 300, 1),
    ("heavy tails", 300, 300),
    ("heavy tails", 300, 1),
    ("a series", 300, 300),
    ("a series", 500, 20),
    ("rare events", 200, 100),
)


class Fault(NamedTuple):
    normal: pd.DataFrame
    faulty: pd.DataFrame
    origins: list[str]  # any of them counts
    graph: nx.DiGraph | None = None

    def stacked(self) -> tuple[pd.DataFrame, np.ndarray]:
        env = np.repeat(["normal", "fault"], [len(self.normal), len(self.faulty)])
        return pd.concat([self.normal, self.faulty], ignore_index=True), env

    def table(self, **options: Any) -> pd.DataFrame:
        return changes(*self.stacked(), baseline="normal", progress=False, **options).to_frame()

    def ranking(self, **options: Any) -> list[str]:
        return self.table(**options)["variable"].tolist()

    def z_scores(self) -> list[str]:
        """The columns by how far their means moved, in the normal rows' standard deviations."""
        moves = (self.faulty.mean() - self.normal.mean()).abs() / (self.normal.std() + 1e-9)
        return moves.fillna(0).sort_values(ascending=False, kind="stable").index.tolist()


def recorded_faults(folder: Path) -> Iterator[Fault]:
    tables, calls = np.load(folder / "tables.npz"), folder / "graph.csv"
    for case in pd.read_csv(folder / "truth.csv").itertuples():
        normal, faulty = (
            pd.DataFrame(tables[key], columns=tables[f"{key}|cols"].tolist())
            for key in (case.normal, case.anomalous)
        )
        graph = None
        if calls.exists():
            edges = pd.read_csv(calls).set_index("scenario").loc[case.group.split(".")[0]]
            graph = nx.DiGraph(edges[["callee", "caller"]].to_numpy().tolist())
        yield Fault(normal, faulty, case.targets.split(";"), graph)


def tunnel_faults(data: Path, single_rows: bool = False) -> Iterator[Fault]:
    runs = dict(list(pd.read_csv(data / "light_tunnel.csv.gz").set_index("env").groupby("env")))
    graph = nx.DiGraph(pd.read_csv(data / "light_tunnel_graph.csv").to_numpy()[:, :2].tolist())
    targets = pd.read_csv(data / "light_tunnel_targets.csv").groupby("env")["target"].agg(list)
    for name, origins in targets.drop("reference", errors="ignore").items():
        parts = [runs[name].iloc[[row]] for row in range(0, 1000, 200)]
        for rows in parts if single_rows else [runs[name]]:
            yield Fault(runs["reference"], rows, origins, graph)


def origins(settings: Settings) -> Jobs:
    """The share of faults whose origin is ranked first, and among the first three. Each fault is
    compared with the normal rows alone. z-scores rank the columns by how far their means moved.
    Last come the shares in which the origin is claimed, and in which any other column is."""

    def measure(faults: Iterator[Fault], told: bool = False) -> Row:
        places, claims = [], []
        for fault in list(faults)[: settings.size(None, 2)]:
            options = {"graph": fault.graph, "target": "PetSite"} if told else {}
            table = fault.table(**options)
            rankings = table["variable"].tolist(), fault.z_scores()
            right = table["variable"][table["probability"] > 0.95].isin(fault.origins)
            claims.append([right.any(), not right.all()])
            places.append([np.isin(names, fault.origins).argmax() for names in rankings])
        first, three = (np.mean(np.array(places) < place, axis=0) for place in (1, 3))
        pairs = [*zip(first, three, strict=True), np.mean(claims, axis=0)]
        figures = zip(("changes", "z-scores", "claimed"), pairs, strict=True)
        return {"faults": len(places)} | {name: f"{a:.2f} / {b:.2f}" for name, (a, b) in figures}

    if not (data := settings.data):
        yield from without_data()
        return
    yield job({"data": "light tunnel"}, measure, tunnel_faults(data))
    yield job({"data": "light tunnel, one row"}, measure, tunnel_faults(data, single_rows=True))
    for name in ("petshop", "causrca"):
        yield job({"data": name}, measure, recorded_faults(data / "root_causes" / name))
    petshop = recorded_faults(data / "root_causes" / "petshop")
    yield job({"data": "petshop, with the graph and a target"}, measure, petshop, True)


def _with_dowhy(gcm: Any, fault: Fault, target: str) -> list[str]:
    """It takes no gaps, and only the target's ancestors matter to it."""
    assert fault.graph is not None
    measured = fault.graph.subgraph(fault.normal.columns)
    graph = measured.subgraph(nx.ancestors(measured, target) | {target}).copy()
    normal = fault.normal[list(graph)].fillna(fault.normal.mean()).fillna(0)
    faulty = fault.faulty[list(graph)].fillna(fault.faulty.mean()).fillna(normal.mean())
    # Its tests fail on a constant column.
    rng = np.random.default_rng(0)
    normal, faulty = (rows + 1e-6 * rng.normal(size=rows.shape) for rows in (normal, faulty))
    model = gcm.ProbabilisticCausalModel(graph)
    for node in graph:
        linear = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(
            node, linear if graph.in_degree(node) else gcm.EmpiricalDistribution()
        )
    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)
    parts = gcm.distribution_change(
        model, normal, faulty, target, difference_estimation_func=lambda a, b: b.mean() - a.mean()
    )
    direction = np.sign(faulty[target].mean() - normal[target].mean())
    return sorted(parts, key=lambda node: -direction * parts[node])


def origins_beside_dowhy(settings: Settings) -> Jobs:
    """Both get the graph and a target. DoWhy's distribution_change gets linear mechanisms, which
    are its fastest, and explains the change in the mean. Every ninth fault of petshop is used,
    and the tunnel's experiments on the causes of ir_3."""

    def measure(faults: list[Fault], target: str) -> Row:
        gcm, runs = peer("dowhy"), []
        faults[0].ranking()
        for fault in faults[: settings.size(None, 1)]:
            seconds, names = timed(fault.ranking, graph=fault.graph, target=target)
            theirs = timed(_with_dowhy, gcm, fault, target) if gcm else (SKIPPED, [None])
            runs.append([seconds, theirs[0], *(n[0] in fault.origins for n in (names, theirs[1]))])
        ours, other, first, other_first = np.sum(runs, axis=0)
        return {
            "faults": len(runs),
            "first: ours": int(first),
            "first: DoWhy": int(other_first) if gcm else SKIPPED,
            "seconds each": ours / len(runs),
            "DoWhy / ours": other / ours,
        }

    if not (data := settings.data):
        yield from without_data()
        return
    petshop = list(recorded_faults(data / "root_causes" / "petshop"))[::9]
    yield job({"data": "petshop"}, measure, petshop, "PetSite")
    tunnel = [f for f in tunnel_faults(data) if f.graph and f.graph.has_edge(f.origins[0], "ir_3")]
    yield job({"data": "light tunnel"}, measure, tunnel, "ir_3")


def _weights(rng: np.random.Generator, size: int = 8) -> np.ndarray:
    edges = np.triu(rng.random((size, size)) < 2.6 / (size - 1), 1)
    return edges * rng.uniform(0.5, 1.2, edges.shape) * rng.choice([-1, 1], edges.shape)


def claims_a_change(seed: Any, kind: str, normal: int, other: int) -> bool:
    """In rows that all have one law."""
    rng, shape = np.random.default_rng(seed), (normal + other, 8)
    noise = rng.standard_t(2.5, shape) if kind == "heavy tails" else rng.normal(size=shape)
    if kind == "a series":
        noise = signal.lfilter([1], [1, -0.9], noise, axis=0)
    X = noise @ np.linalg.inv(np.eye(8) - _weights(rng))
    if kind == "rare events":
        X = rng.random(shape) < np.geomspace(0.002, 0.3, 8)
    return bool(changes(X, np.repeat([0, 1], [normal, other]), baseline=0, n_jobs=1).changed[1])


def _claims_in_a_stretch(seed: Any, rows: np.ndarray, normal: int, other: int) -> bool:
    start = np.random.default_rng(seed).integers(len(rows) - normal - other)
    env = np.repeat([0, 1], [normal, other])
    return bool(changes(rows[start:][: len(env)], env, baseline=0, n_jobs=1).changed[1])


def no_change(settings: Settings) -> Jobs:
    """The share of runs that claim a change where there is none: in 8 simulated columns, and in
    neighbouring stretches of the tunnel's reference rows."""

    def measure(function: Any, *case: Any) -> Row:
        return {"runs with a claim": in_parallel(function, settings.seeds(300), *case).mean()}

    for kind, *sizes in UNCHANGED:
        labels = {"rows": kind, "sizes": "{} and {}".format(*sizes)}
        yield job(labels, measure, claims_a_change, kind, *sizes)
    if settings.data:
        rows = next(tunnel_faults(settings.data)).normal.to_numpy()
        for sizes in ((1000, 1000), (1000, 1)):
            labels = {"rows": "light tunnel", "sizes": "{} and {}".format(*sizes)}
            yield job(labels, measure, _claims_in_a_stretch, rows, *sizes)


class Coverage(NamedTuple):
    """Pairs of counts: how many succeeded, and of how many."""

    effects: tuple[int, int]
    real_effects: tuple[int, int]
    narrow: tuple[int, int]
    contributions: tuple[int, int]
    real_contributions: tuple[int, int]


def count_coverage(seed: Any, trouble: str) -> Coverage:
    """In a control and five experiments of 300 rows, each of which shifts one of 8 columns."""
    rng, env = np.random.default_rng(seed), np.repeat(range(6), 300)
    totals, shifts = np.linalg.inv(np.eye(8) - _weights(rng)), np.zeros((6, 8))
    shifts[range(1, 6), rng.permutation(8)[:5]] = rng.uniform(1.5, 3, 5) * rng.choice([-1, 1], 5)
    noise = rng.normal(shifts[env])
    for _ in range(2 * (trouble == "two hidden pairs")):
        loadings = rng.uniform(0.7, 1.5, 2)
        noise[:, rng.choice(8, 2, replace=False)] += rng.normal(size=(len(env), 1)) * loadings
    X, totals = noise @ totals, totals.round(12)
    if trouble == "a bad row":
        X[rng.integers(len(X))] = -999
    table, target = pd.DataFrame(X), int(np.count_nonzero(totals, axis=0).argmax())

    def share(success: pd.Series, among: Any = True) -> tuple[int, int]:
        among = np.broadcast_to(among, len(success))
        return int(success[among].sum()), int(among.sum())

    found = effects(table, env, n_jobs=1).to_frame()
    true = totals[found["cause"], found["effect"]]
    held = (found["total_low"] <= true) & (true <= found["total_high"])
    narrow = found["total_high"] - found["total_low"] < np.abs(true)
    parts = changes(table, env, baseline=0, target=target, n_jobs=1).to_frame()
    real = (shifts * totals[:, target])[parts["environment"], parts["variable"]]
    inside = (parts["contribution_low"] <= real) & (real <= parts["contribution_high"])
    return Coverage(
        share(held),
        share(held, true != 0),
        share(narrow, np.abs(true) > 0.3),
        share(inside),
        share(inside, real != 0),
    )


def coverage(settings: Settings) -> Jobs:
    """How often 95% intervals hold the truth, among all and among those that are not zero. An
    interval is narrow if it is shorter than its effect, among effects above 0.3. There are 8
    columns, a control and 5 experiments of 300 rows. The graph is not given."""

    def measure(trouble: str) -> Row:
        counts = in_parallel(count_coverage, settings.seeds(300), trouble).sum(axis=0)
        shares = counts[:, 0] / counts[:, 1].clip(1)
        return {
            "total effects": "{:.2f} / {:.2f}".format(*shares[:2]),
            "narrow": shares[2],
            "contributions": "{:.2f} / {:.2f}".format(*shares[3:]),
        }

    yield from (job({"trouble": trouble}, measure, trouble) for trouble in TROUBLES)


def predictions(settings: Settings) -> Jobs:
    """Each experiment is left out in turn, and its other means are foretold from its target's. The
    figure is the mean absolute error, in the baseline's standard deviations. The regression is on
    the target, in the other rows. Chance alone gives the last column."""

    def measure(rows: Path, targets: Path, baseline: str) -> Row:
        table, errors = pd.read_csv(rows, keep_default_na=False), []
        env = table.pop("env").astype(str)
        usual, sizes = table[env == baseline], env.value_counts()
        cases = pd.read_csv(targets).drop_duplicates("env", keep=False).to_numpy()[:, :2]
        for name, target in [case for case in cases if case[1] in table][: settings.size(None, 1)]:
            rest, seen = table[env != name], table[env == name].mean()
            fitted = effects(rest, env[env != name], baseline=baseline, progress=False)
            ours = fitted.predict(do={target: seen[target]}).set_index("variable")["mean"]
            slopes = rest.cov()[target] / rest[target].var()
            line = usual.mean() + slopes * (seen - usual.mean())[target]
            variance = table[env == name].var() / sizes[name] + usual.var() / sizes[baseline]
            misses = ours - seen, usual.mean() - seen, line - seen, np.sqrt(2 / np.pi * variance)
            errors.append([(miss / usual.std()).drop(target).abs().mean() for miss in misses])
        names = "predict", "no change", "regression", "chance"
        return dict(zip(names, np.mean(errors, axis=0), strict=True))

    if not (data := settings.data):
        yield from without_data()
        return
    files = data / "light_tunnel.csv.gz", data / "light_tunnel_targets.csv"
    yield job({"data": "light tunnel"}, measure, *files, "reference")
    for folder in sorted((data / "graphs").glob("dcdi_*")):
        files = folder / "rows.csv.gz", folder / "targets.csv"
        yield job({"data": folder.name}, measure, *files, "control")
