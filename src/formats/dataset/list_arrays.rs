//! The rows of `list_arrays`: one for each array of a store, unreadable ones included.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, ListArray, ListBuilder, RecordBatch, StringArray, StringBuilder,
};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;

use super::open_store;
use super::options::ZarrOptions;
use crate::errors::message;
use crate::formats::zarr::hierarchy::Node;
use crate::formats::zarr::metadata::ArrayInfo;
use crate::storage::{Location, Storage};

pub(crate) async fn list_arrays(
    storage: &Storage,
    locations: Vec<Location>,
    options: &ZarrOptions,
) -> Result<RecordBatch> {
    let mut arrays = Vec::new();
    for location in &locations {
        let found = async {
            let store = open_store::open(location, options, storage).await?;
            match store.resolve_group(&options.group).await? {
                (_, Node::Array(array)) => Ok(vec![array]),
                (path, Node::Group(_)) => store.arrays_below(&path).await,
            }
        };
        let mut found = match found.await {
            Ok(found) => found,
            Err(error) if locations.len() == 1 && !message(&error).contains("JSON") => {
                return Err(error);
            }
            Err(error) => vec![ArrayInfo::new("", Err(message(&error)), Default::default())],
        };
        // Several stores have arrays of the same names.
        if locations.len() > 1 {
            found.iter_mut().for_each(|array| array.path = location.child(&array.path).to_string());
        }
        // The listing shows arrays as they are stored.
        arrays.extend(found.into_iter().map(|array| ArrayInfo { is_folded: false, ..array }));
    }

    let readable = || arrays.iter().map(|array| Some(array).filter(|array| array.document.is_ok()));
    let text = |property: fn(&ArrayInfo) -> String| {
        Arc::new(readable().map(|array| array.map(property)).collect::<StringArray>()) as ArrayRef
    };
    let texts = |property: fn(&ArrayInfo) -> Vec<String>| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(
            readable().map(|array| array.map(|array| property(array).into_iter().map(Some))),
        );
        Arc::new(lists.finish()) as ArrayRef
    };
    let lengths = |property: fn(&ArrayInfo) -> Result<Vec<usize>, String>| {
        let lists = arrays
            .iter()
            .map(|array| Some(property(array).ok()?.into_iter().map(|len| Some(len as i64))));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)) as ArrayRef
    };
    let paths =
        arrays.iter().map(|array| Some(if array.path.is_empty() { "/" } else { &array.path }));
    let columns = [
        ("path", Arc::new(paths.collect::<StringArray>()) as ArrayRef),
        ("dims", texts(ArrayInfo::dims)),
        ("shape", lengths(ArrayInfo::shape)),
        (
            "chunks",
            lengths(|array| {
                array.chunking().map(|chunking| chunking.chunk).or_else(|_| array.stored_chunk())
            }),
        ),
        ("dtype", text(ArrayInfo::type_name)),
        ("codecs", texts(ArrayInfo::codec_names)),
        ("attributes", text(|array| crate::formats::json::text(&array.attributes.clone().into()))),
        (
            "problem",
            Arc::new(arrays.iter().map(|array| array.chunking().err()).collect::<StringArray>()),
        ),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
