//! The statistics of a benchmark's runs. Every one is finite, however few or alike the runs are.

use super::Memory;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub memory: Option<Memory>,
    /// Rows scanned, or returned if none of ours were scanned.
    pub rows: usize,
    pub bytes: usize,
}

/// Returns each figure with its name. `runs` is not empty.
pub(crate) fn summarise(
    runs: &[Run],
    cost_per_hour: Option<f64>,
) -> Vec<(&'static str, Option<f64>)> {
    let series = |of: &dyn Fn(&Run) -> f64| runs.iter().map(of).collect::<Vec<_>>();
    let times = series(&|run| 1e3 * run.seconds);
    let mut sorted = times.clone();
    sorted.sort_by(f64::total_cmp);
    let percentile = |percent: f64| quantile(&sorted, percent / 100.0);
    // With only two runs, none lies between these percentiles.
    let middle: Vec<_> = sorted
        .iter()
        .copied()
        .filter(|time| (percentile(20.0)..=percentile(80.0)).contains(time))
        .collect();
    let middle = if middle.is_empty() { &sorted } else { &middle };
    let mean_ms = mean(middle);
    let per_second = |of: &dyn Fn(&Run) -> f64| ratio(1e3 * mean(&series(of)), mean_ms);

    let mut figures = vec![
        ("mean_ms", mean_ms),
        ("cv", ratio(standard_deviation(middle), mean_ms)),
        ("min_ms", percentile(0.0)),
        ("max_ms", percentile(100.0)),
        ("stddev_ms", standard_deviation(&times)),
        ("p1_ms", percentile(1.0)),
        ("p5_ms", percentile(5.0)),
        ("p25_ms", percentile(25.0)),
        ("median_ms", percentile(50.0)),
        ("p75_ms", percentile(75.0)),
        ("p95_ms", percentile(95.0)),
        ("p99_ms", percentile(99.0)),
        ("first_ms", times[0]),
        ("first_ratio", ratio(times[0], mean_ms)),
        ("cpu_load", ratio(1e3 * mean(&series(&|run| run.cpu_seconds)), mean(&times))),
        ("rows_per_s", per_second(&|run| run.rows as f64)),
        ("bytes_per_s", per_second(&|run| run.bytes as f64)),
    ];
    figures.extend(cost_per_hour.map(|cost| ("cost_per_run", cost * mean_ms / 3.6e6)));
    let mut figures: Vec<_> =
        figures.into_iter().map(|(name, value)| (name, Some(value))).collect();

    let megabytes = |of: fn(Memory) -> usize| {
        runs.iter()
            .map(|run| Some(of(run.memory?) as f64 / f64::from(1 << 20)))
            .collect::<Option<Vec<_>>>()
    };
    for (peak, trend, series) in [
        ("peak_rss_mb", "rss_run_correlation", megabytes(|memory| memory.resident)),
        ("peak_anon_mb", "anon_run_correlation", megabytes(|memory| memory.anonymous)),
    ] {
        figures
            .push((peak, series.as_ref().map(|series| series.iter().copied().fold(0.0, f64::max))));
        figures.push((trend, series.as_deref().map(correlation_with_position)));
    }
    figures
}

fn ratio(a: f64, b: f64) -> f64 {
    if b > 0.0 { a / b } else { 0.0 }
}

fn mean(values: &[f64]) -> f64 {
    // Relative to the first value, so that equal values have exactly their own mean.
    values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64
}

/// The sample standard deviation; 0 for a single value.
fn standard_deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    ratio(values.iter().map(|value| (value - mean).powi(2)).sum(), values.len() as f64 - 1.0).sqrt()
}

/// A quantile with linear interpolation, as numpy's.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let rank = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// Pearson's coefficient; 0 if the values never change.
fn correlation_with_position(values: &[f64]) -> f64 {
    let positions: Vec<_> = (0..values.len()).map(|position| position as f64).collect();
    let (centre, level) = (mean(&positions), mean(values));
    let products: f64 = positions
        .iter()
        .zip(values)
        .map(|(position, value)| (position - centre) * (value - level))
        .sum();
    ratio(
        products,
        (values.len() as f64 - 1.0) * standard_deviation(&positions) * standard_deviation(values),
    )
    .clamp(-1.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::{Memory, Run, summarise};

    fn runs(milliseconds: &[f64]) -> Vec<Run> {
        let memory = |ms: f64| Some(Memory { resident: (ms as usize) << 20, anonymous: 1 << 20 });
        milliseconds
            .iter()
            .map(|&ms| Run { seconds: ms / 1e3, memory: memory(ms), rows: 10, ..Run::default() })
            .collect()
    }

    #[test]
    fn agrees_with_numpy() {
        let figures = summarise(&runs(&[50.0, 1.0, 2.0, 4.0, 8.0, 16.0]), Some(3600.0));
        for (name, expected) in [
            ("mean_ms", 7.5),
            ("cv", 0.825_518_916),
            ("stddev_ms", 18.694_919_096),
            ("p25_ms", 2.5),
            ("p95_ms", 41.5),
            ("first_ratio", 6.666_666_667),
            ("cost_per_run", 0.0075),
            ("peak_rss_mb", 50.0),
            ("rss_run_correlation", -0.420_300_322),
        ] {
            let found = figures.iter().find(|(figure, _)| *figure == name).unwrap().1.unwrap();
            assert!((found - expected).abs() < 1e-8, "{name} is {found}");
        }
    }

    #[test]
    fn is_finite_for_few_or_equal_runs() {
        for times in [&[3.0][..], &[3.0, 5.0], &[3.0, 5.0, 4.0], &[0.1; 7], &[0.0; 2]] {
            assert!(
                summarise(&runs(times), Some(1.0))
                    .iter()
                    .all(|(_, value)| value.unwrap().is_finite()),
                "{times:?}"
            );
        }
    }
}
