"""Random measurements on ensembles with gaps, replicas and different ranges, for both programs."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyerrors as pe

REPLICAS = {"A": [""], "B": ["r1", "r2", "r3"]}


def noise(random, count, memory):
    """A chain of unit variance, in which each step keeps a share of the one before."""
    values = random.normal(size=count)
    for step in range(1, count):
        values[step] = memory * values[step - 1] + (1 - memory**2) ** 0.5 * values[step]
    return values


class Study:
    """Quantities whose noise is partly shared within each replica."""

    def __init__(self, seed, memory=0.6):
        self.random, self.memory, self.rows, self.obs = np.random.default_rng(seed), memory, [], {}
        self.shared = {
            (ensemble, replica): noise(self.random, 400, memory)
            for ensemble, replicas in REPLICAS.items()
            for replica in replicas
        }

    def configurations(self, ragged):
        if not ragged:
            return np.arange(1, 300)
        first, last = self.random.integers(1, 40), self.random.integers(250, 400)
        numbers = np.arange(first, last, self.random.choice([1, 1, 2]))
        return numbers[self.random.random(len(numbers)) < self.random.choice([1, 0.85])]

    def measure(self, name, ensemble, mean, width, ragged=True):
        replicas = REPLICAS[ensemble]
        replicas = replicas[: self.random.integers(1, 4)] if ragged else replicas
        samples, numbers = [], [self.configurations(ragged) for _ in replicas]
        for replica, used in zip(replicas, numbers, strict=True):
            mixed = self.shared[ensemble, replica] + noise(self.random, 400, self.memory)
            samples.append(mean + width * mixed[used])
            self.rows += [
                {"name": name, "ensemble": ensemble, "replica": replica, "mc_time": n, "x": x}
                for n, x in zip(used, samples[-1], strict=True)
            ]
        names = [f"{ensemble}|{replica}" if replica else ensemble for replica in replicas]
        self.obs[name] = pe.Obs(samples, names, idl=[used.tolist() for used in numbers])
        return self.obs[name]

    def save(self, lql):
        """Returns the statement that makes the table `means`, of `name` and `value`."""
        order = self.random.permutation(len(self.rows))
        pq.write_table(pa.Table.from_pylist(self.rows).take(order), lql.folder / "measured.parquet")
        return (
            "CREATE TABLE means AS SELECT name, obs_mean(x, ensemble, mc_time, replica) AS value"
            " FROM 'measured.parquet' GROUP BY name;"
        )


def numbers(observables):
    """The value and the error of each."""
    for observable in observables:
        observable.gamma_method()
    return [[observable.value, observable.dvalue] for observable in observables]


def ours(lql, setup, query, column="value"):
    table = lql.table(f"{setup} SELECT obs_value({column}) v, obs_error({column}) e FROM {query}")
    return np.transpose([table["v"], table["e"]])
