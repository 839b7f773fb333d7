"""A study of many ensembles and channels, and files that `read_binary` reads."""

import shutil

import ensemble
import numpy as np
from harness import Bench, agree, timed

LAYOUT = (
    "header => 'lx f8, ly f8, lz f8, lt f8, nc f8, nbin f8, bin_size f8, nop f8, nbl f8', "
    "record => 'c f8[i = nop * nbl, j = i, t = lt / 2 + 1]'"
)
FIT = "SELECT value FROM fit_mass({}, v, by => ['ensemble', 'channel'], tmin => 1, tmax => 5)"
VEVS = "CREATE VIEW v AS SELECT '0' AS channel, * FROM read_vevs('study/{ensemble}/avac0.dat');"
CORRELATORS = "read_correlators('study/{ensemble}/corr{channel}.dat')"


def queries(bench: Bench) -> None:
    bench.heading("Studies and other layouts")
    file = ensemble.file_of(bench)
    ours = f"SELECT avg(c) FROM read_binary('{file}', {LAYOUT})"
    usual = f"SELECT avg(correlation) FROM read_correlators('{file}')"
    agree(bench.answer("", ours)[0], [ensemble.mapped(file).mean()])
    timings = [bench.ours("", sql, runs=41) for sql in (ours, usual)]
    bench.row("A mean through `read_binary`", timings[0], "`read_correlators`", timings[1])

    bench = Bench(bench.binary, bench.folder / "scale1")
    every = "SELECT time, avg(correlation) FROM read_correlators('many/{ensemble}/corr.dat.*') "
    one = bench.first("", every + "WHERE ensemble = 'e57' GROUP BY time")
    bench.row("One group of 2,000 files", one, "all 100", bench.first("", every + "GROUP BY time"))

    shutil.rmtree(bench.folder / "exported_study", ignore_errors=True)
    setup = f"{VEVS} CREATE VIEW c AS SELECT * FROM {CORRELATORS};"
    bench.output("-c", setup + "COPY c TO 'exported_study/' PARTITIONED BY (ensemble, channel)")
    exported, binary = FIT.format("'exported_study/'"), FIT.format(f"(SELECT * FROM {CORRELATORS})")
    agree(bench.answer(VEVS, exported)[0], bench.answer(VEVS, binary)[0])
    timings = [bench.first(VEVS, sql) for sql in (exported, binary)]
    bench.row("16 fits from a study's export", timings[0], "from its binary files", timings[1])

    theirs, expected = timed(lambda: np.loadtxt(bench.folder / "hmc.log")[:, 1].mean(), 5)
    mean = "SELECT avg(a) FROM read_columns('hmc.log')"
    agree(bench.answer("", mean)[0], [expected])
    bench.row("A mean through `read_columns`", bench.first("", mean), "`numpy.loadtxt`", theirs)
