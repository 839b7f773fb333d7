//! What `\h` says of each of our functions.

use super::FunctionHelp;

type Options = &'static [(&'static str, &'static str)];

const STORAGE: Options = &[("anonymous", "true sends no credentials to an object store")];
const LABELS: Options = &[
    ("mc_time", "a list with one label for each bin"),
    ("mc_start mc_step", "the first bin's label, and the step; 1 by default"),
];
const FILES: Options = &[
    ("lx ly lz lt nc nbin bin_size nop nbl", "a header field that the files lack"),
    ("num_configs", "the configurations in all bins, which gives bin_size"),
    ("partial", "true reads the whole bins of files that are still being written"),
    ("mmap", "false reads the files instead of mapping them"),
    ("filename", "true adds a column file"),
    ("metadata", "free labels, such as {channel: 'A1++'}"),
];
const FOREIGN: Options = &[
    ("columns", "for text without a header, such as {mc_time: 7, t: 1, correlation: 2}"),
    ("pattern", "makes matrices of arrays, such as '{channel}.{operator1}{operator2}'"),
    ("part", "'real', the default, or 'imag'"),
    ("first_t", "the separation of the first value; 0 by default"),
];
const GROUP: Options = &[
    ("group", "a group or array within the store; a {name} in it becomes a column"),
    ("consolidated", "false ignores consolidated metadata"),
    (
        "allow",
        "prefixes of local files or of our credentials' stores that a remote repository or references may name",
    ),
    ("absent_status", "403 for a server that forbids the chunks that it does not have"),
];
const REVISION: Options = &[(
    "branch tag snapshot",
    "the version of an Icechunk repository; the branch 'main' by default",
)];
const ZARR: Options = &[
    ("variables", "a list of the arrays to read"),
    ("dims", "a list of dimensions: the table of the arrays that have them"),
    (
        "concat_dim",
        "the dimension, scalar coordinate or new name along which stores follow each other",
    ),
    ("align", "'outer' gives files of unequal periods the labels of all"),
    ("append_dim", "the dimension that INSERT grows; the first by default"),
    ("longitudes", "-180 or 0 rolls longitudes into the range that begins there"),
    ("filename", "true adds a column file"),
    ("indices", "true adds 0-based <dim>_index columns"),
    (
        "valid_range",
        "true makes values outside valid_range, valid_min and valid_max NULL; false keeps them",
    ),
    ("decode", "false gives stored values: no masking, scaling or CF times"),
];
const POINTS: Options = &[
    ("method", "'nearest', the default, or 'linear'"),
    (
        "tolerance",
        "the farthest that a point may be from its nearest cell, such as 0.5 or {time: '1 hour'}",
    ),
];
const REGRID: Options = &[
    ("method", "'nearest', the default, 'linear' or 'conservative'"),
    ("dims", "a list of the coordinates to replace; latitude and longitude by default"),
    ("tolerance", "labels within this distance are the same, such as 0.001"),
];
const CHECKS: Options = &[("checks", "a folder with .sql checks of your own")];
const BY: Options = &[
    ("by", "a list of columns: each group is analysed by itself"),
    ("per_group", "a table with columns of by, and with any arguments for their groups"),
];
const SAMPLING: Options = &[
    ("rebin", "averages this many neighbouring bins first; a list scans it"),
    ("bootstrap seed", "so many bootstrap samples in place of the jackknife, and their seed"),
];
const ENSEMBLE: Options = &[
    ("model", "'cosh', the default, 'sinh' or 'exp'"),
    ("fold", "true averages C(t) and C(lt - t), with a minus for 'sinh'"),
    (
        "lt bin_size",
        "a header field that the tables lack; under by, also {group: 32} or a column's name",
    ),
    ("vev_norm", "divides <V_i><V_j>; lt * bin_size by default"),
];
const SAMPLES: Options = &[("samples", "true returns every sample, and no error")];
const OBS: Options = &[
    ("obs", "true returns observables, which carry their errors"),
    ("ensemble", "their ensemble's name, unless the table has a column ensemble"),
];
const WINDOW: Options =
    &[("tmin tmax", "the first and last separation of the fit; a list scans them")];
const GEVP: Options = &[
    ("t0", "the reference separation, by default the first; a list scans it"),
    ("ts", "the separation at which the vectors are found; a list scans it"),
    ("states", "how many states, 1 by default; a list scans it"),
    ("cutoff", "drops directions of C(t0) below this fraction of its largest eigenvalue"),
    ("vectors", "'per_sample' solves the GEVP again in every sample"),
];

const READ_ZARR: FunctionHelp = FunctionHelp {
    name: "read_zarr",
    positional: "PATHS",
    summary: "Zarr stores, Icechunk repositories or kerchunk references as one table of dimensions and variables.",
    options: &[ZARR, GROUP, REVISION, STORAGE],
    columns: "",
    example: "SELECT lat, avg(t2m) FROM read_zarr('run/weather.zarr', variables => ['t2m']) GROUP BY lat;",
};
const LIST_ARRAYS: FunctionHelp = FunctionHelp {
    name: "list_arrays",
    positional: "PATHS",
    summary: "One row for each array of a Zarr store, or of a NetCDF or HDF5 file.",
    options: &[GROUP, REVISION, STORAGE],
    columns: "path, dims, shape, chunks, dtype, codecs, attributes, problem",
    example: "SELECT path, shape, chunks FROM list_arrays('run/weather.zarr');",
};

pub(super) const ENTRIES: &[FunctionHelp] = &[
    FunctionHelp {
        name: "read_correlators",
        positional: "PATHS",
        summary: "Correlator files as one table: binary, text, exported, gvar's, pyerrors' or HDF5.",
        options: &[LABELS, FILES, FOREIGN, STORAGE],
        columns: "mc_time, internal1, internal2, time, blocking1, operator1, blocking2, operator2, correlation",
        example: "SELECT time, avg(correlation) FROM read_correlators('run/corr0RPpR.dat*') GROUP BY time;",
    },
    FunctionHelp {
        name: "read_vevs",
        positional: "PATHS",
        summary: "Files of vacuum expectation values as one table.",
        options: &[LABELS, FILES, FOREIGN, STORAGE],
        columns: "mc_time, internal, blocking, operator, vac_exp",
        example: "SELECT * FROM read_vevs('run/avac0.dat*', mc_start => 1000, mc_step => 25);",
    },
    FunctionHelp {
        name: "read_operators",
        positional: "PATHS",
        summary: "Files of operators' time slices as one table.",
        options: &[LABELS, FILES, FOREIGN, STORAGE],
        columns: "mc_time, internal, time, blocking, operator, value",
        example: "SELECT blocking, avg(value) FROM read_operators('run/operators/PL0RPpR.dat') GROUP BY blocking;",
    },
    FunctionHelp {
        name: "read_binary",
        positional: "PATHS",
        summary: "Binary files of any fixed layout as one table: a header, then records.",
        options: &[
            &[
                (
                    "header record",
                    "their fields with numpy's types, such as 'n i4' and 'c f8[t = n / 2 + 1]'",
                ),
                ("endian", "'little', the default, or 'big'"),
                (
                    "fortran",
                    "true for record markers; a ; in the layout parts two WRITE statements",
                ),
                ("variables", "a list of the record's fields to read"),
                ("partial", "true reads the whole records of files that are still being written"),
                ("mmap", "false reads the files instead of mapping them"),
                ("filename", "true adds a column file"),
            ],
            STORAGE,
        ],
        columns: "",
        example: "SELECT flow, avg(y) FROM read_binary('run/glue/A/run*.ms.dat', header => 'dn i4, nn i4, tmax i4, eps f8',\n  record => 'nc i4, w f8[flow = nn + 1, t = tmax], y f8[flow, t], q f8[flow, t]') GROUP BY flow;",
    },
    FunctionHelp {
        name: "read_columns",
        positional: "PATHS",
        summary: "Tables of numbers in text, with or without a header, as one table with a column line.",
        options: &[
            &[
                ("names", "a list with a name for each column"),
                ("filename", "true adds a column file"),
            ],
            STORAGE,
        ],
        columns: "",
        example: "SELECT avg(plaquette) FROM read_columns('run/glue/A/hmc.log');",
    },
    FunctionHelp {
        name: "read_headers",
        positional: "PATHS",
        summary: "One row for each file. A broken file is listed with its problem.",
        options: &[LABELS, FILES, FOREIGN, STORAGE],
        columns: "file, kind, lx, ly, lz, lt, nc, nbin, bin_size, nop, nbl, first_mc_time, bytes, problem",
        example: "SELECT file, kind, nbin, problem FROM read_headers('run/*.dat*');",
    },
    FunctionHelp {
        name: "read_observables",
        positional: "PATHS",
        summary: "pyerrors' JSON as observables, with all their ensembles and inputs.",
        options: &[STORAGE],
        columns: "",
        example: "SELECT * FROM read_observables('run/scale.json');",
    },
    READ_ZARR,
    FunctionHelp {
        name: "read_netcdf",
        summary: "NetCDF or HDF5 files as one table. It reads whatever read_zarr does.",
        example: "SELECT * FROM read_netcdf('run/model/tas_*.nc', filename => true) LIMIT 3;",
        ..READ_ZARR
    },
    FunctionHelp {
        name: "read_hdf5",
        summary: "Another name of read_netcdf.",
        example: "SELECT * FROM read_hdf5('run/ocean.nc', group => 'sst') LIMIT 3;",
        ..READ_ZARR
    },
    LIST_ARRAYS,
    FunctionHelp {
        name: "zarr_arrays",
        summary: "Another name of list_arrays.",
        example: "SELECT path, dims FROM zarr_arrays('run/weather.zarr');",
        ..LIST_ARRAYS
    },
    FunctionHelp {
        name: "list_snapshots",
        positional: "PATH",
        summary: "The history of an Icechunk repository: one row for each snapshot, the latest first.",
        options: &[REVISION, STORAGE],
        columns: "snapshot, parent, written_at, message, branches, tags, metadata",
        example: "SELECT snapshot, written_at, message FROM list_snapshots('run/versions.icechunk');",
    },
    FunctionHelp {
        name: "in_regions",
        positional: "GRID, REGIONS",
        summary: "Each cell in each region of GeoJSON, a shapefile, WKB or WKT, with their common area as weight.",
        options: &[],
        columns: "",
        example: "SELECT name, weighted_avg(t2m, weight) FROM in_regions('run/weather.zarr', 'run/regions.geojson') GROUP BY name;",
    },
    FunctionHelp {
        name: "regrid",
        positional: "GRID, LIKE",
        summary: "A grid's values on the coordinates of another grid or table, by interpolation or by area.",
        options: &[REGRID],
        columns: "",
        example: "SELECT lat, avg(tas) FROM regrid('run/model/tas_*.nc', 'run/weather.zarr', method => 'linear') GROUP BY lat;",
    },
    FunctionHelp {
        name: "at_points",
        positional: "GRID, POINTS",
        summary: "A grid's values at stations or other points, whose columns are named like its coordinates. regrid makes a new grid.",
        options: &[POINTS],
        columns: "",
        example: "SELECT name, max(t2m) FROM at_points('run/weather.zarr', 'run/stations.csv', method => 'linear') GROUP BY name;",
    },
    FunctionHelp {
        name: "validate",
        positional: "corr [, vev]",
        summary: "Runs every check, and gives one row for each.",
        options: &[
            &[("fail", "true fails the statement if a check finds an error")],
            BY,
            CHECKS,
            LABELS,
            FOREIGN,
        ],
        columns: "name, status, violations, detail",
        example: "SELECT * FROM validate(corr, vev, fail => true);",
    },
    FunctionHelp {
        name: "violations",
        positional: "'check', corr [, vev]",
        summary: "The rows that offend one check.",
        options: &[
            &[("by", "a list of columns: each group is checked by itself")],
            CHECKS,
            LABELS,
            FOREIGN,
        ],
        columns: "",
        example: "SELECT * FROM violations('finite', corr, vev);",
    },
    FunctionHelp {
        name: "connected",
        positional: "corr [, vev]",
        summary: "The mean correlator matrix less the vacuum, with jackknife errors.",
        options: &[ENSEMBLE, BY, SAMPLING, SAMPLES, OBS, LABELS, FOREIGN],
        columns: "internal1, internal2, t, value, error",
        example: "SELECT * FROM connected(corr, vev, rebin => 2) WHERE internal1 = internal2;",
    },
    FunctionHelp {
        name: "gevp",
        positional: "corr [, vev]",
        summary: "Each state's correlator, from the generalised eigenvalue problem.",
        options: &[GEVP, ENSEMBLE, BY, SAMPLING, SAMPLES, OBS, LABELS, FOREIGN],
        columns: "state, t, value, error",
        example: "SELECT * FROM gevp(corr, vev, t0 => 0, ts => 1, states => 2);",
    },
    FunctionHelp {
        name: "gevp_vectors",
        positional: "corr [, vev]",
        summary: "The vectors of the generalised eigenvalue problem, and each operator's overlap.",
        options: &[GEVP, ENSEMBLE, BY, SAMPLING, OBS, LABELS, FOREIGN],
        columns: "state, t, internal, blocking, operator, value, overlap",
        example: "SELECT * FROM gevp_vectors(corr, vev, ts => 1) ORDER BY abs(overlap) DESC;",
    },
    FunctionHelp {
        name: "effective_mass",
        positional: "corr [, vev]",
        summary: "Each state's effective mass at each separation; NULL where it is undefined.",
        options: &[
            &[(
                "variant",
                "'log' (the default), 'cosh', 'sinh' or 'arccosh'; a model chooses its own",
            )],
            GEVP,
            ENSEMBLE,
            BY,
            SAMPLING,
            SAMPLES,
            OBS,
            LABELS,
            FOREIGN,
        ],
        columns: "state, t, value, error",
        example: "SELECT * FROM effective_mass(corr, vev, ts => 1, states => 2, variant => 'cosh');",
    },
    FunctionHelp {
        name: "fit_mass",
        positional: "corr [, vev]",
        summary: "Fits A (exp(-m t) + exp(-m (lt - t))), or another model, to each state. The amplitude A is in units of C(t0).",
        options: &[
            WINDOW,
            &[("correlated", "true weights by the covariance")],
            GEVP,
            ENSEMBLE,
            BY,
            SAMPLING,
            SAMPLES,
            OBS,
            LABELS,
            FOREIGN,
        ],
        columns: "state, value, error, amplitude, chi2, dof",
        example: "SELECT * FROM fit_mass(corr, vev, tmin => 1, tmax => 5);",
    },
    FunctionHelp {
        name: "fit_states",
        positional: "corr [, vev]",
        summary: "A correlated fit of several states to a correlator or a matrix, with shared energies and absolute amplitudes.",
        options: &[
            WINDOW,
            &[
                (
                    "states oscillating",
                    "how many states, 1 by default; and how many more with a factor -(-1)^t",
                ),
                ("priors", "such as {gap: '0.5(5)', amplitude: '1(1)'}"),
                (
                    "svdcut",
                    "raises the correlation matrix's eigenvalues to this fraction of the largest",
                ),
                (
                    "amplitudes",
                    "true adds internal, amplitude and amplitude_error; a state adds amplitude^2 to C_ii(0)",
                ),
            ],
            ENSEMBLE,
            BY,
            SAMPLING,
            SAMPLES,
            OBS,
            LABELS,
            FOREIGN,
        ],
        columns: "state, oscillating, value, error, chi2, dof, p_value, aic",
        example: "WITH one AS (SELECT * FROM corr WHERE internal1 = 1 AND internal2 = 1)\nSELECT * FROM fit_states(one, vev, tmin => 1, tmax => 6);",
    },
    FunctionHelp {
        name: "resample",
        positional: "TABLE",
        summary: "Samples of the mean over mc_time of each other column.",
        options: &[&[("weight", "a column of weights, for reweighting")], BY, SAMPLING, OBS],
        columns: "",
        example: "WITH measured AS (SELECT mc_time, internal, vac_exp FROM vev)\nSELECT * FROM resample(measured, by => ['internal']);",
    },
    FunctionHelp {
        name: "fit_curve",
        positional: "POINTS",
        summary: "Fits an SQL expression to the column value: observables, or numbers with an error or in samples.",
        options: &[
            &[
                ("model", "such as 'c0 + c1 * a2' or 'sum_over(i, 2, a[i] * exp(-e[i] * t))'"),
                ("at", "a list or a table of places at which to give the curve"),
                ("start", "starting values, such as {c1: 0.5}"),
                (
                    "priors",
                    "such as {a: '0(1)', e: 'lognormal 0.5(5)'}, or a table of parameter, prior",
                ),
                ("correlated", "true weights by the covariance of the points"),
                (
                    "svdcut",
                    "raises the correlation matrix's eigenvalues to this fraction of the largest",
                ),
                ("obs", "true returns observables also for points that have a column error"),
                ("tmin tmax", "the first and last value of the column t to fit; a list scans them"),
                ("keep", "a condition that the points to fit must meet, such as 'a2 < cut'"),
                (
                    "scan",
                    "constants for model and keep, such as {cut: [0.02, 0.05]}; a list scans one",
                ),
                ("resampling", "'bootstrap' for such samples from a file that does not say so"),
            ],
            BY,
        ],
        columns: "parameter, value, error, chi2, dof, p_value, aic",
        example: "WITH points(a2, value, error) AS (VALUES (0.01, 1.1, 0.1), (0.02, 1.2, 0.1), (0.04, 1.5, 0.1))\nSELECT * FROM fit_curve(points, model => 'c0 + c1 * a2');",
    },
    FunctionHelp {
        name: "format_error",
        positional: "value, error [, digits]",
        summary: "A value with its error in parentheses, as in 0.41620(12). An observable stands for both.",
        options: &[],
        columns: "",
        example: "SELECT format_error(0.4162, 0.00012);",
    },
    FunctionHelp {
        name: "obs",
        positional: "value, error, name",
        summary: "An observable of a number from elsewhere. Also obs('1.23(4)', name), and obs(number) for an exact one.",
        options: &[],
        columns: "",
        example: "SELECT obs('1672.43(32)', 'omega') / obs(139.57, 0.02, 'pion');",
    },
    FunctionHelp {
        name: "obs_mean",
        positional: "x, ensemble, mc_time [, replica]",
        summary: "An aggregate: the mean of measurements, as an observable that carries its error.",
        options: &[],
        columns: "",
        example: "SELECT internal, obs_mean(vac_exp, 'demo', mc_time) FROM vev GROUP BY internal;",
    },
    FunctionHelp {
        name: "obs_of_samples",
        positional: "value, sample, ensemble, kind",
        summary: "An aggregate: an observable from 'jackknife' or 'bootstrap' samples. Sample 0 is its value.",
        options: &[],
        columns: "",
        example: "SELECT t, obs_of_samples(value, sample, 'demo', 'jackknife') FROM gevp(corr, vev, ts => 1, samples => true) GROUP BY t;",
    },
    FunctionHelp {
        name: "obs_value",
        positional: "observable",
        summary: "The value of an observable, as a plain number.",
        options: &[],
        columns: "",
        example: "SELECT obs_value(sqrt(obs('4.0(1)', 'x')));",
    },
    FunctionHelp {
        name: "obs_error",
        positional: "observable",
        summary: "The error of an observable: the Gamma method's for each chain, in quadrature over all sources.",
        options: &[],
        columns: "",
        example: "SELECT internal, obs_error(ln(obs_mean(vac_exp, 'demo', mc_time))) FROM vev GROUP BY internal;",
    },
    FunctionHelp {
        name: "obs_tau",
        positional: "observable [, ensemble]",
        summary: "The integrated autocorrelation time of an observable: on one ensemble, or the longest.",
        options: &[],
        columns: "",
        example: "SELECT internal, obs_tau(obs_mean(vac_exp, 'demo', mc_time)) FROM vev GROUP BY internal;",
    },
    FunctionHelp {
        name: "obs_cov",
        positional: "a, b",
        summary: "The covariance of two observables.",
        options: &[],
        columns: "",
        example: "SELECT obs_cov(obs('4.0(1)', 'x'), sqrt(obs('4.0(1)', 'x')));",
    },
    FunctionHelp {
        name: "obs_budget",
        positional: "observable [, source]",
        summary: "Each source's error and share of the variance, as a list; or the share of one source.",
        options: &[],
        columns: "",
        example: "SELECT unnest(obs_budget(obs('4.0(1)', 'x') * obs('2.0(1)', 'y')));",
    },
    FunctionHelp {
        name: "model_average",
        positional: "value, aic",
        summary: "An aggregate: the mean of fits with the weights exp(-aic / 2).",
        options: &[],
        columns: "",
        example: "SELECT model_average(value, aic) FROM fit_mass(corr, vev, tmin => [1, 2], tmax => 5, correlated => true);",
    },
    FunctionHelp {
        name: "model_error",
        positional: "value, error, aic",
        summary: "An aggregate: the error of model_average, with the spread of the fits.",
        options: &[],
        columns: "",
        example: "SELECT model_error(value, error, aic) FROM fit_mass(corr, vev, tmin => [1, 2], tmax => 5, correlated => true);",
    },
    FunctionHelp {
        name: "bootstrap_error",
        positional: "value, sample",
        summary: "An aggregate: the error from a quantity's bootstrap samples. It ignores sample 0.",
        options: &[],
        columns: "",
        example: "SELECT t, bootstrap_error(value, sample) FROM gevp(corr, vev, ts => 1, bootstrap => 100, samples => true) GROUP BY t;",
    },
    FunctionHelp {
        name: "jackknife_error",
        positional: "value, sample",
        summary: "An aggregate: the error from a quantity's jackknife samples. It ignores sample 0.",
        options: &[],
        columns: "",
        example: "SELECT t, jackknife_error(ln(value), sample) FROM gevp(corr, vev, ts => 1, samples => true) GROUP BY t;",
    },
    FunctionHelp {
        name: "weighted_avg",
        positional: "x, weight",
        summary: "An aggregate: the weighted mean of the rows that have a value.",
        options: &[],
        columns: "",
        example: "SELECT weighted_avg(sst, cos(radians(lat))) FROM 'run/weather.zarr';",
    },
    FunctionHelp {
        name: "weighted_stddev",
        positional: "x, weight",
        summary: "An aggregate: the weighted standard deviation, as that of a population.",
        options: &[],
        columns: "",
        example: "SELECT weighted_stddev(sst, cos(radians(lat))) FROM 'run/weather.zarr';",
    },
    FunctionHelp {
        name: "weighted_corr",
        positional: "x, y, weight",
        summary: "An aggregate: the weighted correlation of the rows that have both values.",
        options: &[],
        columns: "",
        example: "SELECT weighted_corr(t2m, sst, cos(radians(lat))) FROM 'run/weather.zarr';",
    },
    FunctionHelp {
        name: "days_in_month",
        positional: "date",
        summary: "The length of a date's month, in its own calendar.",
        options: &[],
        columns: "",
        example: "SELECT days_in_month(DATE '2024-02-10');",
    },
    FunctionHelp {
        name: "arg_max",
        positional: "label, value",
        summary: "An aggregate: the label of the row with the greatest value; of several, the least label.",
        options: &[],
        columns: "",
        example: "SELECT lat, lon, arg_max(time, t2m) FROM 'run/weather.zarr' GROUP BY lat, lon;",
    },
    FunctionHelp {
        name: "arg_min",
        positional: "label, value",
        summary: "An aggregate: the label of the row with the least value; of several, the least label.",
        options: &[],
        columns: "",
        example: "SELECT lat, lon, arg_min(time, t2m) FROM 'run/weather.zarr' GROUP BY lat, lon;",
    },
    FunctionHelp {
        name: "gamma_error",
        positional: "value, mc_time [, replica]",
        summary: "An aggregate: the error of the mean of a Markov chain, by Wolff's Gamma method.",
        options: &[],
        columns: "",
        example: "SELECT internal, gamma_error(vac_exp, mc_time) FROM vev GROUP BY internal;",
    },
    FunctionHelp {
        name: "tau_int",
        positional: "value, mc_time [, replica]",
        summary: "An aggregate: the integrated autocorrelation time of a Markov chain.",
        options: &[],
        columns: "",
        example: "SELECT internal, tau_int(vac_exp, mc_time) FROM vev GROUP BY internal;",
    },
];
