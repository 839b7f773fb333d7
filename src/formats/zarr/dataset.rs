//! The dimensions and columns of one store.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;

use super::assemble::Assembler;
use super::cf::{Decoding, calendar};
use super::chunks::{Chunk, Fetcher, StoredArray};
use super::element::Element;
use super::hierarchy::{Hierarchy, Node, Witness};
use super::json::{self, Object};
use super::metadata::{ArrayInfo, Chunking};
use super::{MAX_COORDINATE_LEN, ZarrOptions, borrow};
use crate::formats::nearest;
use crate::formats::storage::{CONCURRENT_REQUESTS, Place};
use crate::formats::time::CfTime;
use crate::grid::{Axis, Metadata, Positions, Selection, Window};

/// Metadata of a Zarr table and of each of its arrays' columns: all attributes, as one JSON object.
pub(crate) const ATTRIBUTES_KEY: &str = "latticeql.attributes";

/// Metadata of a column of dates as text: their calendar.
pub(crate) const CALENDAR_KEY: &str = "latticeql.calendar";

/// Metadata of a column that says where a value is, and is none itself.
pub(crate) const COORDINATE_KEY: &str = "latticeql.coordinate";

/// An attribute of our exports: the order of their columns, on which a later `INSERT` relies.
pub(super) const COLUMNS_KEY: &str = "latticeql.columns";

#[derive(Debug)]
pub(super) struct Dataset {
    pub place: Place,
    pub dims: Vec<Axis>,
    pub members: Vec<Member>,
    pub attributes: Object,
    /// Arrays with dimensions that the table does not have.
    pub left_out: Vec<ArrayInfo>,
    pub witnesses: Arc<Mutex<Vec<Witness>>>,
}

/// An array that is a column.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub name: String,
    pub info: ArrayInfo,
    pub place: Place,
    pub dims: Vec<String>,
    /// Those that decoding leaves.
    pub attributes: Object,
    /// How to read it, or why it cannot be read.
    pub access: Result<(Arc<Chunking>, Decoding), String>,
    pub is_coordinate: bool,
    /// A coordinate along one dimension. It is loaded at once, so that filters on it select chunks.
    pub is_index: bool,
    /// The document that describes it.
    pub witness: Option<Witness>,
}

impl Dataset {
    pub async fn open(place: Place, options: &ZarrOptions) -> Result<Self> {
        let store = Hierarchy::open(place.clone(), options.consolidated).await?;
        let (path, node) = store.start(&options.group).await?;
        let (mut arrays, attributes, is_single) = match node {
            Node::Array(array) => (vec![array], Object::new(), true),
            Node::Group(attributes) => {
                (arrays_of(&store, &path, options).await?, attributes, false)
            }
        };
        if options.decode && !is_single {
            fold_letters(&store, &path, options, &mut arrays).await;
        }
        inherit_time_units(&mut arrays);
        let requested = options.variables.as_deref().filter(|_| !is_single);
        let main = largest(&arrays, requested).ok_or_else(|| place.problem("has no arrays. zarr_arrays lists its groups' arrays, and `group` picks a group"))?.clone();
        let broken = |cause| store.root.child(&main.path).problem(cause);
        let dims: Vec<_> = main
            .dims()
            .into_iter()
            .zip(main.shape().map_err(broken)?)
            .map(|(name, len)| Axis::new(name, len))
            .collect();
        if arrays.len() == 1 {
            main.chunking().map_err(broken)?;
        }

        let coordinates = named_in(&arrays, &attributes, "coordinates");
        let (mut members, mut left_out) = (Vec::new(), Vec::new());
        for array in &arrays {
            if !fits(array, &main, &dims).map_err(|cause| place.problem(cause))? {
                if requested.is_some_and(|names| names.iter().any(|name| name == array.name())) {
                    let (ours, theirs) = (array.dims().join(", "), main.dims().join(", "));
                    let (name, other) = (array.name(), main.name());
                    return Err(place.problem(format!("'{name}' ({ours}) and '{other}' ({theirs}) do not fit one table. Read them apart and join them")));
                }
                left_out.push(array.clone());
                continue;
            }
            let mut member = Member::new(&store, array, options.decode).await?;
            if is_single {
                member.name =
                    if dims.iter().any(|dim| dim.name == "value") { "value_" } else { "value" }
                        .to_owned();
            }
            if member.dims == [member.name.clone()] || coordinates.contains(&member.name) {
                member.make_coordinate();
            }
            members.push(member);
        }
        if !is_single {
            borrow::coordinates(&store, &path, &main, options, &mut members).await?;
        }
        if let Some(order) = attributes.get(COLUMNS_KEY).and_then(Value::as_array) {
            members.sort_by_key(|member| {
                order.iter().position(|name| *name == member.name).unwrap_or(usize::MAX)
            });
        }
        Ok(Self { place, dims, members, attributes, left_out, witnesses: store.witnesses })
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// All values of a 1-dimensional array, as they are stored.
    pub async fn load(&self, member: &Member, fetcher: &Fetcher) -> Result<ArrayRef> {
        let array = &member
            .array_with(|decoding| Decoding::none(decoding.element))
            .map_err(|cause| member.place.problem(cause))?;
        let (len, step) = (array.shape[0], array.chunking.chunk[0]);
        if len == 0 {
            return Ok(new_empty_array(&array.decoding.data_type()));
        }
        let all = Selection::new(vec![Positions::from(0..len)]);
        let mut values = Assembler::new(array.decoding.data_type(), len);
        let fetch = |index: usize| async move {
            fetcher.fetch(array, &[index]).await.map(|found| (index, found))
        };
        let in_flight = ((64 << 20) / array.chunk_bytes()).clamp(1, CONCURRENT_REQUESTS);
        let mut chunks = stream::iter(0..len.div_ceil(step)).map(fetch).buffered(in_flight);
        while let Some((index, (chunk, place, version))) = chunks.try_next().await? {
            self.witnesses.lock().push((place, version));
            let (chunk, stride) = match chunk {
                Chunk::Values(values) => (values, 1),
                Chunk::Fill(value) => (value, 0),
            };
            values
                .add(&chunk, &Window::new(&all, |_| (index * step..(index + 1) * step, stride)))?;
        }
        values.finish()
    }
}

impl Member {
    pub async fn new(store: &Hierarchy, info: &ArrayInfo, decode: bool) -> Result<Self> {
        let place = store.root.child(&info.path);
        let mut attributes = info.attributes.clone();
        attributes.shift_remove("_ARRAY_DIMENSIONS");
        let mut chunking = info.chunking();
        if let Ok(chunking) = &mut chunking
            && info.is_version_2()
            && info.field("dimension_separator").is_null()
            && chunking.chunk.len() > 1
            && is_nested(&place, chunking.chunk.len()).await
        {
            chunking.nest();
        }
        let access = chunking.and_then(|chunking| {
            let decoding = match decode {
                true => {
                    Decoding::new(chunking.element, &mut attributes, info.masking_fill().as_ref())?
                }
                false => {
                    // Version 2 keeps this apart from the attributes, and an export needs it.
                    let mark = info.masking_fill().filter(|fill| !fill.is_null());
                    attributes.extend(mark.map(|mark| ("_FillValue".to_owned(), mark)));
                    Decoding::none(chunking.element)
                }
            };
            Ok((Arc::new(chunking), decoding))
        });
        let units = info.attributes.get("units").and_then(Value::as_str).filter(|_| decode);
        if let Some(doubt) =
            units.and_then(|units| CfTime::doubt(units, calendar(&info.attributes)))
            && access.as_ref().is_ok_and(|(_, own)| own.element.data_type().is_numeric())
        {
            log::warn!("{place}: {doubt}");
        }
        let document = store.root.child(&store.key_of(info)).identity();
        let witness =
            store.witnesses.lock().iter().find(|(place, _)| place.identity() == document).cloned();
        let (name, dims) = (info.name().to_owned(), info.dims());
        Ok(Self {
            name,
            info: info.clone(),
            place,
            dims,
            attributes,
            access,
            is_coordinate: false,
            is_index: false,
            witness,
        })
    }

    pub fn make_coordinate(&mut self) {
        self.is_coordinate = true;
        self.is_index = self.access.is_ok()
            && matches!(self.info.shape().as_deref(), Ok([..=MAX_COORDINATE_LEN]));
    }

    pub fn array_with(
        &self,
        decoding: impl FnOnce(&Decoding) -> Decoding,
    ) -> Result<StoredArray, String> {
        let (chunking, own) = self.access.as_ref().map_err(String::clone)?;
        StoredArray::new(self.place.clone(), &self.info, chunking.clone(), decoding(own))
    }

    /// An unreadable array has the null type, which every function accepts, so that a query gets as
    /// far as the error that names the cause.
    pub fn data_type(&self) -> DataType {
        self.access.as_ref().map_or(DataType::Null, |(_, decoding)| decoding.data_type())
    }

    pub fn metadata(&self) -> Metadata {
        let mut metadata = to_metadata(&self.attributes);
        if self.access.as_ref().is_ok_and(|(_, decoding)| decoding.time.is_some())
            && self.data_type() == DataType::Utf8
        {
            metadata.insert(CALENDAR_KEY.to_owned(), calendar(&self.info.attributes).to_owned());
        }
        metadata.extend(self.is_coordinate.then(|| (COORDINATE_KEY.to_owned(), "true".to_owned())));
        metadata
    }
}

/// Each attribute as text under its own name, and all of them as JSON, which keeps their types.
pub(super) fn to_metadata(attributes: &Object) -> Metadata {
    let all = (ATTRIBUTES_KEY.to_owned(), Value::from(attributes.clone()).to_string());
    attributes.iter().map(|(name, value)| (name.clone(), json::text(value))).chain([all]).collect()
}

/// Whether an array that names no separator keeps its chunks in folders. Its first chunk shows that,
/// and on this machine any other does too.
async fn is_nested(array: &Place, rank: usize) -> bool {
    let exists = async |separator| {
        matches!(array.child(&vec!["0"; rank].join(separator)).version().await, Ok(Some(_)))
    };
    match array.local_path().and_then(|path| path.read_dir().ok()) {
        Some(entries) => {
            let mut chunks = entries.flatten().filter(|entry| {
                entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
            });
            chunks.next().is_some_and(|entry| entry.path().is_dir())
        }
        None => !exists(".").await && exists("/").await,
    }
}

/// The arrays of a group; with `variables`, those and their dimensions' coordinates, with no listing.
async fn arrays_of(
    store: &Hierarchy,
    group: &str,
    options: &ZarrOptions,
) -> Result<Vec<ArrayInfo>> {
    let arrays_named = async |names| -> Result<Vec<ArrayInfo>> {
        let members = store.members(group, names).await?.into_iter();
        Ok(members
            .filter_map(|(_, node)| if let Node::Array(array) = node { Some(array) } else { None })
            .collect())
    };
    let Some(requested) = &options.variables else { return arrays_named(None).await };
    if let Some(twice) = requested
        .iter()
        .enumerate()
        .find_map(|(at, name)| requested[..at].contains(name).then_some(name))
    {
        return Err(store.root.problem(format!("variables names '{twice}' twice")));
    }
    let mut arrays = arrays_named(Some(requested.clone())).await?;
    if let Some(missing) =
        requested.iter().find(|name| arrays.iter().all(|array| array.name() != *name))
    {
        let all = arrays_named(None).await.unwrap_or_default();
        let hint = nearest(missing, all.iter().map(ArrayInfo::name))
            .map(|name| format!(". Did you mean '{name}'?"));
        return Err(store
            .root
            .problem(format!("has no variable '{missing}'{}", hint.unwrap_or_default())));
    }
    for array in &arrays {
        array.chunking().map_err(|cause| store.root.child(&array.path).problem(cause))?;
    }
    let mut dims: Vec<_> =
        arrays.iter().flat_map(|array| array.written_names().unwrap_or_default()).collect();
    dims.sort();
    dims.dedup();
    dims.retain(|dim| !requested.contains(dim));
    arrays.extend(arrays_named(Some(dims)).await?);
    Ok(arrays)
}

/// Makes texts of arrays of single letters, as xarray does: along a last dimension that serves for
/// nothing else.
async fn fold_letters(
    store: &Hierarchy,
    group: &str,
    options: &ZarrOptions,
    arrays: &mut [ArrayInfo],
) {
    let letters_along = |array: &ArrayInfo| match array.element() {
        Ok((Element::Chars(1), _)) if !array.is_folded => array.written_names()?.pop(),
        _ => None,
    };
    if arrays.iter().all(|array| letters_along(array).is_none()) {
        return;
    }
    let mut all = arrays.to_vec();
    if options.variables.is_some() {
        let everything = ZarrOptions { variables: None, ..options.clone() };
        all.extend(arrays_of(store, group, &everything).await.unwrap_or_default());
    }
    let needs = |other: &ArrayInfo, dim: &String| {
        let mut names = other.written_names().unwrap_or_default();
        names.pop_if(|_| matches!(other.element(), Ok((Element::Chars(_), _))));
        other.name() == dim || names.contains(dim)
    };
    for array in arrays {
        array.is_folded |=
            letters_along(array).is_some_and(|dim| !all.iter().any(|other| needs(other, &dim)));
    }
}

/// The names that an attribute lists, on the group or on any array.
fn named_in(arrays: &[ArrayInfo], group: &Object, attribute: &str) -> Vec<String> {
    let lists = arrays
        .iter()
        .map(|array| &array.attributes)
        .chain([group])
        .filter_map(|own| own.get(attribute)?.as_str());
    lists.flat_map(str::split_whitespace).map(str::to_owned).collect()
}

/// The bounds of a time have its units, without saying so.
fn inherit_time_units(arrays: &mut [ArrayInfo]) {
    let is_time = |attributes: &Object| {
        attributes
            .get("units")
            .and_then(Value::as_str)
            .is_some_and(|units| units.contains(" since "))
    };
    let times: Vec<_> =
        arrays.iter().map(|array| array.attributes.clone()).filter(is_time).collect();
    for array in arrays {
        let name = Value::from(array.name());
        for time in times.iter().filter(|time| time.get("bounds") == Some(&name)) {
            for (key, value) in time.iter().filter(|(key, _)| *key == "units" || *key == "calendar")
            {
                array.attributes.entry(key).or_insert_with(|| value.clone());
            }
        }
    }
}

/// The variable that gives the table its dimensions. Coordinates and bounds count only if there is
/// nothing else.
fn largest<'a>(arrays: &'a [ArrayInfo], requested: Option<&[String]>) -> Option<&'a ArrayInfo> {
    let auxiliary = ["bounds", "climatology", "coordinates"]
        .map(|attribute| named_in(arrays, &Object::new(), attribute))
        .concat();
    let rank = |array: &&ArrayInfo| {
        let (name, shape) = (array.name().to_owned(), array.shape().ok());
        let is_data = match requested {
            Some(requested) => requested.contains(&name),
            None => {
                array.dims() != [name.clone()]
                    && !auxiliary.contains(&name)
                    && shape.as_ref().is_none_or(|shape| !shape.is_empty())
            }
        };
        let size = shape.map(|shape| {
            (
                shape.iter().fold(1_usize, |cells, len| cells.saturating_mul(*len.max(&1))),
                shape.len(),
            )
        });
        (is_data, size)
    };
    arrays.iter().rev().max_by_key(rank)
}

/// Whether an array is a column of the table. An array of unknown shape is, so that it gets noticed.
fn fits(array: &ArrayInfo, main: &ArrayInfo, dims: &[Axis]) -> Result<bool, String> {
    let Ok(shape) = array.shape() else { return Ok(true) };
    let Some(names) = array.dimension_names() else {
        return Ok(shape.is_empty()
            || (main.dimension_names().is_none() && main.shape().is_ok_and(|main| main == shape)));
    };
    for (name, len) in names.iter().zip(shape) {
        match dims.iter().find(|dim| dim.name == *name) {
            Some(dim) if dim.len != len => {
                let (ours, theirs) = (array.name(), main.name());
                return Err(format!(
                    "dimension '{name}' has length {len} in '{ours}', but {} in '{theirs}'. variables => [..] reads arrays that agree",
                    dim.len
                ));
            }
            Some(_) => {}
            None => return Ok(false),
        }
    }
    Ok(true)
}
