//! Hive partition columns, which a Parquet file has in its folders' names, as in `time=3/`.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use percent_encoding::percent_decode_str;

use crate::grid::Metadata;

/// What Hive, Spark, pyarrow and DuckDB call the folder of NULL.
pub(crate) const NULL_KEY: &str = "__HIVE_DEFAULT_PARTITION__";

/// The key, in an exported file's metadata, of each partition column's name, type and metadata, as JSON.
const COLUMNS_KEY: &str = "latticeql.partition_columns";

pub(crate) fn columns_to_metadata(keys: &Schema) -> Option<(String, String)> {
    let columns = keys
        .fields()
        .iter()
        .map(|field| (field.name(), field.data_type().to_string(), field.metadata()));
    let text = serde_json::to_string(&columns.collect::<Vec<_>>()).ok();
    text.filter(|_| !keys.fields().is_empty()).map(|text| (COLUMNS_KEY.to_owned(), text))
}

/// The columns that a file's metadata describes. Early exports describe none.
pub(crate) fn columns_from_metadata(metadata: &Metadata) -> Vec<Field> {
    let columns: Option<Vec<(String, String, Metadata)>> =
        metadata.get(COLUMNS_KEY).and_then(|text| serde_json::from_str(text).ok());
    let field = |(name, data_type, metadata): (String, String, _)| {
        Some(Field::new(name, data_type.parse().ok()?, true).with_metadata(metadata))
    };
    columns.into_iter().flatten().filter_map(field).collect()
}

/// A column's text in a file's path, if the path has it.
pub(crate) fn value_in_path(path: &str, column: &str) -> Option<String> {
    let folders = path.rsplit('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy());
    folders.filter_map(|part| Some(part.strip_prefix(column)?.strip_prefix('=')?.to_owned())).next()
}

/// The value that a folder's text gives a column.
pub(crate) fn parse_value(text: &str, column: &Field) -> Result<ScalarValue, String> {
    let (name, data_type) = (column.name(), column.data_type());
    let value = match text {
        NULL_KEY => ScalarValue::try_new_null(data_type),
        _ => ScalarValue::try_from_string(text.to_owned(), data_type),
    };
    value.map_err(|_| format!("its folder gives {name} as '{text}', which is no {data_type}"))
}

/// The numeric type that prints its values exactly as these texts, if there is one.
pub(crate) fn infer_type(texts: &[String]) -> Option<DataType> {
    fn spell<T: std::str::FromStr + ToString>(texts: &[String]) -> bool {
        texts.iter().all(|text| {
            text == NULL_KEY || text.parse::<T>().is_ok_and(|number| number.to_string() == *text)
        })
    }
    let types = [
        (spell::<i32>(texts), DataType::Int32),
        (spell::<i64>(texts), DataType::Int64),
        (spell::<f64>(texts), DataType::Float64),
    ];
    types.into_iter().find(|(fits, _)| *fits).map(|(_, data_type)| data_type)
}
