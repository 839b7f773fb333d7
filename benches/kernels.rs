//! The reduction kernels on one tile, which stays in the cache: `cargo bench`.

#[expect(dead_code, reason = "merging is not timed")]
#[path = "../src/grid/reduce/kernels.rs"]
mod kernels;

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use kernels::{GroupMap, Moments, Totals, accumulate};

const CELLS: usize = 17 * 2048;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let values: Vec<_> = (0..CELLS).map(|cell| cell as f64).collect();
    for (name, len, spread) in [
        ("all into one", CELLS, false),
        ("each into its own", CELLS, true),
        ("by the last axis", 17, true),
    ] {
        let rows = GroupMap { row_len: len, spread, groups: vec![0; CELLS / len] };
        let (mut totals, mut moments) = (vec![0.0; len], Moments::new(len));
        let mut sums =
            Totals { totals: &mut totals, identity: 0.0, lift: |x| x, combine: |a, b| a + b };
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(8 * CELLS as u64));
        group.bench_function("sum", |timer| {
            timer.iter(|| accumulate(&mut sums, &rows, black_box(&values), None))
        });
        group.bench_function("variance", |timer| {
            timer.iter(|| accumulate(&mut moments, &rows, black_box(&values), None))
        });
    }
    criterion.final_summary();
}
