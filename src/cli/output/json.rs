//! Writes JSON and NDJSON. JSON has no NaN or infinity, so they become strings: `null` would pass them off
//! as missing.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    self, EncoderFactory, EncoderOptions, JsonFormat, NullableEncoder,
};
use datafusion::arrow::json::{Writer, WriterBuilder};

use super::Encoder;
use crate::cli::failure::Outcome;

pub(super) struct Json<W: Write, F: JsonFormat>(Writer<W, F>);

pub(super) fn writer<W: Write, F: JsonFormat>(out: W) -> Json<W, F> {
    Json(
        WriterBuilder::new()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(FloatEncoderFactory))
            .build(out),
    )
}

impl<W: Write, F: JsonFormat + 'static> Encoder for Json<W, F> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        Ok(self.0.write(batch)?)
    }

    fn flush(&mut self) -> Outcome {
        Ok(self.0.get_mut().flush()?)
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        self.0.finish()?;
        let mut out = self.0.into_inner();
        if std::any::TypeId::of::<F>() == std::any::TypeId::of::<writer::JsonArray>() {
            writeln!(out)?;
        }
        Ok(out.flush()?)
    }
}

#[derive(Debug)]
struct FloatEncoderFactory;

impl EncoderFactory for FloatEncoderFactory {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
        let encoder = FloatEncoder { values, is_double: array.data_type() == &DataType::Float64 };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct FloatEncoder {
    values: Float64Array,
    is_double: bool,
}

impl writer::Encoder for FloatEncoder {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        let _ = match self.values.value(row) {
            f64::INFINITY => write!(out, "\"Infinity\""),
            f64::NEG_INFINITY => write!(out, "\"-Infinity\""),
            value if value.is_nan() => write!(out, "\"NaN\""),
            value if self.is_double => write!(out, "{value:?}"),
            value => write!(out, "{:?}", value as f32),
        };
    }
}
