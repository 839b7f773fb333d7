//! A dataset: the dimensions and columns of one store.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;

use super::cf::{Decoding, calendar};
use super::options::ZarrOptions;
use super::raw_content::RawContent;
use super::valid_range::ValidRange;
use super::variables::{
    arrays_of, fits_table, fold_letters, inherit_time_units, main_array, named_in,
    with_exported_dims,
};
use super::{
    MAX_COORDINATE_BYTES, dimension_sets, inherited_coordinates, open_store, whole_arrays,
};
use crate::formats::json;
use crate::formats::json::Object;
use crate::formats::time::CfTime;
use crate::formats::zarr::chunks::{ChunkFetcher, StoredArray};
use crate::formats::zarr::element::Element;
use crate::formats::zarr::hierarchy::{FileVersion, Hierarchy, Node};
use crate::formats::zarr::metadata::{ArrayInfo, Chunking};
use crate::grid::{Axis, Metadata};
use crate::storage::{CONCURRENT_REQUESTS, FolderId, Location, Storage};
use crate::warnings::warning;

/// Metadata of a Zarr table and of each of its arrays' columns: all attributes, as one JSON object.
pub(crate) const ATTRIBUTES_KEY: &str = "latticeql.attributes";

/// Metadata of a column of dates as text: their calendar.
pub(crate) const CALENDAR_KEY: &str = "latticeql.calendar";

/// Metadata of a column that says where a value is, and is none itself.
pub(crate) const COORDINATE_KEY: &str = "latticeql.coordinate";

/// Metadata of a column whose NULLs were stored as a value: that value, as JSON.
pub(crate) const FILL_KEY: &str = "latticeql.fill_value";

/// An attribute of our exports: the order of their columns, on which a later `INSERT` relies.
pub(crate) const COLUMNS_KEY: &str = "latticeql.columns";

/// The names that [`COLUMNS_KEY`] lists. A NetCDF file has the list as text.
pub(super) fn exported_columns(group: &Object) -> Option<Vec<Value>> {
    serde_json::from_str(&json::text(group.get(COLUMNS_KEY)?)).ok()
}

#[derive(Debug)]
pub(crate) struct Dataset {
    pub location: Location,
    /// The top folder of the store, which may be in a container.
    pub top: Location,
    pub dims: Vec<Axis>,
    pub members: Vec<Member>,
    pub attributes: Object,
    /// Arrays with dimensions that the table does not have.
    pub left_out: Vec<ArrayInfo>,
    /// The paths of the groups within its group.
    pub groups: Vec<String>,
    /// The files that were read to open the store, and their versions then.
    pub file_versions: Arc<Mutex<Vec<FileVersion>>>,
}

/// An array that is a column.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub name: String,
    pub info: ArrayInfo,
    pub location: Location,
    pub dims: Vec<String>,
    /// The attributes that decoding has not used up.
    pub attributes: Object,
    /// How to read the array, or why it cannot be read.
    pub access: Result<(Arc<Chunking>, Decoding), String>,
    pub is_coordinate: bool,
    /// Whether it is a coordinate along one dimension that is loaded at once, so that filters on it select
    /// chunks.
    pub is_index: bool,
    /// The metadata document that describes the array, and its version.
    pub metadata_version: Option<FileVersion>,
    pub folder: Option<FolderId>,
}

impl Dataset {
    pub async fn open(
        location: Location,
        options: &ZarrOptions,
        storage: &Storage,
    ) -> Result<Self> {
        let location = options.apply_to(location)?;
        let store = open_store::open(&location, options, storage).await?;
        let (path, node) = store.resolve_group(&options.group).await?;
        let ((mut arrays, groups), attributes, is_lone_array) = match node {
            Node::Array(array) => ((vec![array], Vec::new()), Object::new(), true),
            Node::Group(attributes) => {
                (arrays_of(&store, &path, options).await?, attributes, false)
            }
        };
        if options.decode && !is_lone_array {
            fold_letters(&store, &path, options, &mut arrays).await;
        }
        inherit_time_units(&store, &path, options, &mut arrays).await;
        let requested = options.variables.as_deref().filter(|_| !is_lone_array);
        let main = match &options.dims {
            Some(dims) => dimension_sets::main_array_with_dims(&arrays, dims),
            None => main_array(&arrays, requested).ok_or_else(|| no_arrays(&groups)),
        };
        let main = main.map_err(|cause| location.problem(cause))?.clone();
        let broken = |cause| store.root.child(&main.path).problem(cause);
        let dims: Vec<_> = main
            .dims()
            .into_iter()
            .zip(main.shape().map_err(broken)?)
            .map(|(name, len)| Axis::new(name, len))
            .collect();
        let is_picked = requested.is_some() || options.dims.is_some();
        let dims = with_exported_dims(dims, &arrays, &attributes, is_picked);
        if arrays.len() == 1 {
            main.chunking().map_err(broken)?;
        }

        let coordinates = named_in(&arrays, &attributes, "coordinates");
        let (mut opening, mut left_out) = (Vec::new(), Vec::new());
        for array in &arrays {
            if !fits_table(array, &main, &dims).map_err(|cause| location.problem(cause))? {
                if requested.is_some_and(|names| names.iter().any(|name| name == array.name())) {
                    let (array_dims, main_dims) = (array.dims().join(", "), main.dims().join(", "));
                    let (name, other) = (array.name(), main.name());
                    return Err(location.problem(format!("'{name}' ({array_dims}) and '{other}' ({main_dims}) do not fit one table. Read them apart and join them")));
                }
                left_out.push(array.clone());
                continue;
            }
            opening.push(Member::new(&store, array, options));
        }
        let mut members: Vec<_> =
            stream::iter(opening).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        for member in &mut members {
            if is_lone_array {
                member.name =
                    if dims.iter().any(|dim| dim.name == "value") { "value_" } else { "value" }
                        .to_owned();
            }
            if member.dims == [member.name.clone()] || coordinates.contains(&member.name) {
                member.make_coordinate();
            }
            rename_if_named_like_other_dim(member, &dims);
        }
        if !is_lone_array {
            inherited_coordinates::add_inherited_coordinates(
                &store,
                &path,
                &main,
                options,
                &mut members,
            )
            .await?;
        }
        if let Some(order) = exported_columns(&attributes) {
            members.sort_by_key(|member| {
                order.iter().position(|name| *name == member.name).unwrap_or(usize::MAX)
            });
        }
        Ok(Self {
            location,
            top: store.root,
            dims,
            members,
            attributes,
            left_out,
            groups,
            file_versions: store.file_versions,
        })
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// Loads all values of an array, as they are stored.
    pub async fn load(&self, member: &Member, fetcher: &ChunkFetcher) -> Result<ArrayRef> {
        let record_version = |location: Location, version| {
            let may_change =
                location.container().is_none_or(|container| container.points_elsewhere());
            self.file_versions.lock().extend(may_change.then_some((location, version)));
        };
        whole_arrays::load(member, fetcher, record_version).await
    }
}

/// An array that is named like a dimension and does not have it would take the place of that dimension's column.
fn rename_if_named_like_other_dim(member: &mut Member, dims: &[Axis]) {
    let is_shaped = member.info.shape().is_ok();
    if is_shaped
        && !member.dims.contains(&member.name)
        && dims.iter().any(|dim| dim.name == member.name)
    {
        member.name += "_value";
        warning!(
            "{} is named like a dimension that it does not have, so its column is {}",
            member.location,
            member.name
        );
    }
}

fn no_arrays(groups: &[String]) -> String {
    let example =
        groups.first().map(|group| format!(", as in group => '{group}'")).unwrap_or_default();
    format!(
        "has no arrays. In Zarr and HDF5 they may be in groups: list_arrays lists them all, and `group` picks a group{example}"
    )
}

impl Member {
    pub async fn new(store: &Hierarchy, info: &ArrayInfo, options: &ZarrOptions) -> Result<Self> {
        let location = store.root.child(&info.path);
        let mut attributes = info.attributes.clone();
        attributes.shift_remove("_ARRAY_DIMENSIONS");
        let mut chunking = info.chunking();
        if let Ok(chunking) = &mut chunking
            && info.is_version_2()
            && info.field("dimension_separator").is_null()
            && chunking.chunk.len() > 1
            && is_nested(&location, chunking.chunk.len()).await
        {
            chunking.nest();
        }
        let access = chunking.and_then(|chunking| {
            let decoding = decoding_of(info, chunking.element, &mut attributes, options)?;
            Ok((Arc::new(chunking), decoding))
        });
        let units = info.attributes.get("units").and_then(Value::as_str).filter(|_| options.decode);
        if let Some(warning) =
            units.and_then(|units| CfTime::warning(units, calendar(&info.attributes)))
            && access.as_ref().is_ok_and(|(_, decoding)| decoding.element.data_type().is_numeric())
        {
            warning!("{location}: {warning}");
        }
        let (name, dims) = (info.name().to_owned(), info.dims());
        Ok(Self {
            name,
            folder: location.folder_id(),
            info: info.clone(),
            location,
            dims,
            attributes,
            access,
            is_coordinate: false,
            is_index: false,
            metadata_version: store.metadata_version_of(info),
        })
    }

    pub fn make_coordinate(&mut self) {
        self.is_coordinate = true;
        self.access.iter_mut().for_each(|(_, decoding)| decoding.unpack_as_labels());
        self.is_index = self.label_bytes().is_some_and(|bytes| bytes <= MAX_COORDINATE_BYTES);
    }

    /// Whether it holds longitudes that an option wraps.
    pub fn is_wrapped(&self) -> bool {
        self.access.as_ref().is_ok_and(|(_, decoding)| decoding.least_longitude.is_some())
    }

    /// About how much memory a readable array of one dimension takes.
    pub fn label_bytes(&self) -> Option<usize> {
        let (chunking, decoding) = self.access.as_ref().ok()?;
        let letters = if self.info.is_folded { self.info.stored_shape().ok()?.pop()? } else { 1 };
        let stored = chunking.element.memory_size().saturating_mul(letters);
        let [len] = self.info.shape().ok()?[..] else { return None };
        Some(len.saturating_mul(stored.max(decoding.data_type().primitive_width().unwrap_or(32))))
    }

    /// The array's own metadata document, as opposed to the store's consolidated one.
    pub fn array_document(&self) -> Location {
        self.location.child(if self.info.is_version_2() { ".zarray" } else { "zarr.json" })
    }

    pub fn array_with(
        &self,
        adjust: impl FnOnce(&Decoding) -> Decoding,
    ) -> Result<StoredArray, String> {
        let (chunking, decoding) = self.access.as_ref().map_err(String::clone)?;
        StoredArray::new(self.location.clone(), &self.info, chunking.clone(), adjust(decoding))
    }

    /// The column's type. An unreadable array has the null type, which every function accepts, so that a
    /// query gets as far as the error that names the cause.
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
        metadata.extend(self.fill_value().map(|fill| (FILL_KEY.to_owned(), fill.to_string())));
        metadata
    }

    /// The stored value that stands for NULL in integers and strings, which have no missing value of their
    /// own. NetCDF's default does not count, since most variables that have it lack no value.
    fn fill_value(&self) -> Option<Value> {
        let (_, decoding) = self.access.as_ref().ok()?;
        let stated =
            decoding.missing.len().saturating_sub(self.info.default_fill().is_some().into());
        let mark = decoding.missing[..stated]
            .first()
            .filter(|mark| *mark.data_type() == self.data_type())?;
        let text = array_value_to_string(mark, 0).ok()?;
        match mark.data_type() {
            data_type if data_type.is_integer() => serde_json::from_str(&text).ok(),
            data_type => (data_type.is_string() && decoding.time.is_none()).then(|| text.into()),
        }
    }
}

/// How to decode an array of `stored` elements. The attributes that this applies are taken out.
fn decoding_of(
    info: &ArrayInfo,
    stored: Element,
    attributes: &mut Object,
    options: &ZarrOptions,
) -> Result<Decoding, String> {
    let records = info.record_type().map(|record| RawContent::Records(record.into()));
    if !options.decode {
        // Version 2 keeps this apart from the attributes, and an export needs it.
        let mark = info.masking_fill().filter(|fill| !fill.is_null());
        attributes.extend(mark.map(|mark| ("_FillValue".to_owned(), mark)));
        let mut decoding = Decoding::none(stored);
        decoding.content = records;
        return Ok(decoding);
    }
    let (element, content) = match stored {
        Element::Chars(width) if let Some(text) = RawContent::of_characters(attributes)? => {
            (Element::Raw(width), Some(text))
        }
        _ => (stored, records),
    };
    let mut decoding = Decoding::new(element, attributes, info.masking_fill().as_ref())?;
    decoding.content = content;
    decoding.missing.extend(info.default_fill().and_then(|fill| decoding.element.scalar(fill)));
    let range = ValidRange::take(attributes, stored, &decoding, options.valid_range == Some(true));
    decoding.valid_range = range.filter(|_| options.valid_range != Some(false));
    Ok(decoding)
}

/// Each attribute as text under its own name, and all of them as JSON, which keeps their types.
pub(crate) fn to_metadata(attributes: &Object) -> Metadata {
    let as_json = (ATTRIBUTES_KEY.to_owned(), json::to_strict(&attributes.clone().into()));
    attributes
        .iter()
        .map(|(name, value)| (name.clone(), json::text(value)))
        .chain([as_json])
        .collect()
}

/// Like [`to_metadata`], for attributes in JSON as Python writes it.
pub(crate) fn metadata_of_json(attributes: &str) -> Result<Metadata, String> {
    let attributes = json::parse(attributes.as_bytes())?;
    attributes.as_object().map(to_metadata).ok_or_else(|| "its attributes are no object".to_owned())
}

/// Whether an array that names no separator keeps its chunks in folders. Its first chunk shows that,
/// and on this machine any other does too.
async fn is_nested(array: &Location, rank: usize) -> bool {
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
