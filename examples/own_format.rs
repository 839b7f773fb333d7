//! An application's own arrays as tables, and a result as an array: `cargo run --example own_format`.

use std::ops::Range;
use std::sync::Arc;

use latticeql::Session;
use latticeql::arrays::{ArrayTable, ChunkSource, Variable};
use latticeql::datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int32Array};
use latticeql::datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use latticeql::datafusion::error::Result;

const DAYS: i32 = 365;
const DEPTHS: [f64; 3] = [0.0, 10.0, 50.0];

fn depths() -> ArrayRef {
    Arc::new(Float64Array::from(DEPTHS.to_vec()))
}

/// A lake's temperatures. A real source would decode its chunks from a file.
struct Lake;

impl ChunkSource for Lake {
    fn axes(&self) -> Vec<(Field, ArrayRef)> {
        let days = Arc::new(Int32Array::from_iter_values(1..=DAYS));
        vec![
            (Field::new("day", DataType::Int32, false), days),
            (Field::new("depth", DataType::Float64, false), depths()),
        ]
    }

    fn variables(&self) -> Vec<Field> {
        vec![Field::new("temperature", DataType::Float64, true)]
    }

    fn chunk_shape(&self) -> Vec<usize> {
        vec![30, DEPTHS.len()]
    }

    async fn read_chunk(&self, _variable: usize, chunk: &[Range<usize>]) -> Result<ArrayRef> {
        let mut values = Vec::new();
        for day in chunk[0].clone() {
            for depth in &DEPTHS[chunk[1].clone()] {
                values.push(4.0 + day as f64 / (10.0 + depth));
            }
        }
        Ok(Arc::new(Float64Array::from(values)))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let session = Session::new()?;
    session.context().register_table("lake", ArrayTable::open_source("lake", Lake)?)?;

    // Arrays that are in memory already need no trait, and are not copied.
    let offsets = Arc::new(Float64Array::from(vec![0.5, 0.25, 0.0]));
    let sensors = ArrayTable::new("sensors").axis("depth", depths()).variable(Variable::new(
        "bias",
        ["depth"],
        offsets,
    ));
    session.context().register_table("sensors", sensors.open()?)?;

    // This reads two of the lake's thirteen chunks.
    let sql = "SELECT day, depth, temperature - bias AS corrected
        FROM lake JOIN sensors USING (depth) WHERE day IN (31, 61)";
    let dataset = session.sql(sql).await?.arrays(None).await?;
    println!("{:?}", dataset.dims);
    if let Some(corrected) = dataset.array("corrected") {
        let values = corrected.values.as_primitive::<Float64Type>().values();
        for of_one_day in values.chunks(DEPTHS.len()) {
            println!("{of_one_day:?}");
        }
    }
    Ok(())
}
