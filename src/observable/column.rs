//! Observables as an Arrow column: a struct of `value` and a list of parts.
//!
//! The type is known by its fields' names, and not by metadata, which expressions and aggregates lose.
//! `docs/observables.md` describes the fields. Exports hold them, so they must stay readable.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, LargeListArray, ListArray, PrimitiveArray,
    StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, FieldRef, Fields, Float64Type, Int64Type,
};
use datafusion::common::{Result, exec_datafusion_err};

use super::{Chain, Configurations, Input, Kind, Observable, Part, ResamplingMethod};

/// The name of the list of parts.
pub(crate) const SOURCES: &str = "latticeql.sources";

static PART: LazyLock<Fields> = LazyLock::new(|| {
    let list = |item| DataType::new_large_list(item, true);
    let fields = [
        ("source", DataType::Utf8),
        ("kind", DataType::Utf8),
        ("deltas", list(DataType::Float64)),
        ("replica", DataType::Utf8),
        ("mc_start", DataType::Int64),
        ("mc_step", DataType::Int64),
        ("mc_time", list(DataType::Int64)),
        ("offset", DataType::Float64),
        ("counted", DataType::Int64),
        ("means", list(DataType::Float64)),
        ("covariance", list(DataType::Float64)),
    ];
    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
});

static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let parts = DataType::new_list(DataType::Struct(PART.clone()), true);
    vec![Field::new("value", DataType::Float64, true), Field::new(SOURCES, parts, true)].into()
});

pub(crate) fn data_type() -> DataType {
    DataType::Struct(FIELDS.clone())
}

/// Whether a column of this type holds observables, also if another program has rewritten it with other types
/// of lists and texts.
pub fn is_observable(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.len() == 2 && fields[1].name() == SOURCES)
}

/// Whether the type is that of an observable, or of lists and structs with one.
pub(crate) fn has_observables(data_type: &DataType) -> bool {
    match data_type {
        _ if is_observable(data_type) => true,
        DataType::List(item) => has_observables(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_observables(field.data_type())),
        _ => false,
    }
}

fn item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

fn lists<'a, T: ArrowPrimitiveType>(
    parts: &[&'a Part],
    items: impl Fn(&'a Part) -> &'a [T::Native],
) -> ArrayRef {
    let slices = Vec::from_iter(parts.iter().map(|part| items(part)));
    let offsets = OffsetBuffer::from_lengths(slices.iter().map(|slice| slice.len()));
    let values = PrimitiveArray::<T>::new(slices.concat().into(), None);
    Arc::new(LargeListArray::new(item(T::DATA_TYPE), offsets, Arc::new(values), None))
}

fn encode_parts(parts: &[&Part]) -> StructArray {
    fn input(part: &Part) -> Option<&Input> {
        if let Kind::Input(input) = &part.kind { Some(input) } else { None }
    }
    let chains = || parts.iter().map(|part| part.chain());
    let even = || {
        chains().map(|chain| match chain?.configurations {
            Configurations::Even { first, step, .. } => Some((first, step)),
            Configurations::Listed(_) => None,
        })
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(parts.iter().map(|part| &part.source))),
        Arc::new(StringArray::from_iter_values(parts.iter().map(|part| part.kind.name()))),
        lists::<Float64Type>(parts, |part| &part.deltas),
        Arc::new(StringArray::from_iter(chains().map(|chain| Some(&chain?.replica)))),
        Arc::new(Int64Array::from_iter(even().map(|even| Some(even?.0)))),
        Arc::new(Int64Array::from_iter(even().map(|even| Some(even?.1)))),
        lists::<Int64Type>(parts, |part| match part.chain() {
            Some(Chain { configurations: Configurations::Listed(numbers), .. }) => numbers,
            _ => &[],
        }),
        Arc::new(Float64Array::from_iter(chains().map(|chain| Some(chain?.offset)))),
        Arc::new(Int64Array::from_iter(chains().map(|chain| chain?.counted))),
        lists::<Float64Type>(parts, |part| input(part).map_or(&[], |input| &input.means)),
        lists::<Float64Type>(parts, |part| input(part).map_or(&[], |input| &input.covariance)),
    ];
    StructArray::new(PART.clone(), columns, None)
}

pub(crate) fn encode(rows: &[Option<Observable>]) -> ArrayRef {
    let parts = Vec::from_iter(rows.iter().flatten().flat_map(Observable::parts));
    let lens = rows.iter().map(|row| row.as_ref().map_or(0, |row| row.parts().len()));
    let (offsets, parts) = (OffsetBuffer::from_lengths(lens), Arc::new(encode_parts(&parts)));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Float64Array::from_iter(rows.iter().map(|row| Some(row.as_ref()?.value)))),
        Arc::new(ListArray::new(item(parts.data_type().clone()), offsets, parts, None)),
    ];
    let nulls = NullBuffer::from_iter(rows.iter().map(Option::is_some));
    Arc::new(StructArray::new(FIELDS.clone(), columns, Some(nulls)))
}

fn decode_part(parts: &StructArray, at: usize) -> Option<Part> {
    fn list<T: ArrowPrimitiveType>(lists: &ArrayRef, at: usize) -> ScalarBuffer<T::Native> {
        let lists = lists.as_list::<i64>();
        let (start, len) = (lists.value_offsets()[at] as usize, lists.value_length(at) as usize);
        lists.values().as_primitive::<T>().values().slice(start, len)
    }
    let [source, kind, deltas, replica, start, step, mc_time, offset, counted, means, covariance] =
        parts.columns()
    else {
        return None;
    };
    let text = |column: &ArrayRef| Arc::<str>::from(column.as_string::<i32>().value(at));
    let whole = |column: &ArrayRef| {
        column.is_valid(at).then(|| column.as_primitive::<Int64Type>().value(at))
    };
    let deltas = list::<Float64Type>(deltas, at);
    let kind = match kind.as_string::<i32>().value(at) {
        "chain" => Kind::Chain(Chain {
            replica: text(replica),
            configurations: match whole(start).zip(whole(step)) {
                Some((first, step)) => Configurations::Even { first, step, len: deltas.len() },
                None => Configurations::Listed(list::<Int64Type>(mc_time, at)),
            },
            offset: offset.as_primitive::<Float64Type>().value(at),
            counted: whole(counted),
        }),
        "input" => Kind::Input(Input {
            means: list::<Float64Type>(means, at),
            covariance: list::<Float64Type>(covariance, at),
        }),
        method => Kind::Samples(ResamplingMethod::named(method)?),
    };
    Some(Part { source: text(source), kind, deltas })
}

/// The values of a column of observables or of numbers.
pub(crate) fn values(column: &ArrayRef) -> Result<Float64Array> {
    let numbers =
        if is_observable(column.data_type()) { column.as_struct().column(0) } else { column };
    let numbers = cast(numbers, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let nulls = NullBuffer::union(numbers.nulls(), column.nulls());
    Ok(Float64Array::new(numbers.values().clone(), nulls))
}

/// Reads a column of observables, or of numbers, which are exact. No deviations are copied.
pub(crate) fn decode(column: &ArrayRef) -> Result<Vec<Option<Observable>>> {
    let values = values(column)?;
    if !is_observable(column.data_type()) {
        return Ok(values.iter().map(|value| value.map(Observable::exact)).collect());
    }
    let lists = cast(column.as_struct().column(1), FIELDS[1].data_type())?;
    let lists = lists.as_list::<i32>();
    let observable = |value: f64, ends: &[i32]| {
        let parts =
            (ends[0]..ends[1]).map(|at| decode_part(lists.values().as_struct(), at as usize));
        let parts =
            parts.collect::<Option<_>>().ok_or("one of its sources is of an unknown kind")?;
        Observable::new(value, parts)
    };
    let rows = values.iter().zip(lists.value_offsets().windows(2));
    let rows = rows.map(|(value, ends)| value.map(|value| observable(value, ends)).transpose());
    rows.collect::<Result<_, String>>()
        .map_err(|cause| exec_datafusion_err!("an observable cannot be read: {cause}"))
}
