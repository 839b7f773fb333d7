//! Creates the metadata of a new store, as xarray would write it.

use datafusion::common::Result;
use serde_json::{Value, json};

use super::{ArrayWriter, Compressor};
use crate::formats::dataset::encoding::{ArraySpec, Encoding, NewDataset};
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;
use crate::storage::Location;

/// A store that no reader takes for one until it is finished.
pub(crate) struct NewStore {
    root: Location,
    is_version_2: bool,
    compressor: Compressor,
    /// Each document by its key.
    documents: Object,
}

impl NewDataset for NewStore {
    fn add(&mut self, spec: &ArraySpec) -> Result<ArrayWriter> {
        let name = spec.field.name();
        let of_column = |cause: String| self.root.problem(format!("column '{name}': {cause}"));
        if name.is_empty()
            || name.contains(['/', '\\'])
            || name.starts_with(['.'])
            || name.starts_with("__")
            || name == "zarr.json"
        {
            return Err(of_column(
                "this cannot be the name of an array. Rename it with AS".to_owned(),
            ));
        }
        let encoding = Encoding::new(spec, "Zarr").map_err(of_column)?;
        let document = match self.is_version_2 {
            true => self.version_2_document(spec, &encoding),
            false => self.version_3_document(spec, &encoding),
        };
        let writer = ArrayWriter::of_new_array(self.root.child(name), &document, encoding.decoding);
        let writer = writer.map_err(of_column)?;
        if self.is_version_2 {
            let mut attributes = encoding.attributes;
            attributes.insert("_ARRAY_DIMENSIONS".to_owned(), json!(spec.dims));
            self.documents.insert(format!("{name}/.zarray"), document);
            self.documents.insert(format!("{name}/.zattrs"), attributes.into());
        } else {
            self.documents.insert(format!("{name}/zarr.json"), document);
        }
        Ok(writer)
    }
}

/// The codec that stores elements whose lengths differ.
fn codec_of_items(element: Element) -> Option<&'static str> {
    match element {
        Element::Text => Some("vlen-utf8"),
        Element::Bytes => Some("vlen-bytes"),
        _ => None,
    }
}

impl NewStore {
    pub fn new(root: Location, is_version_2: bool, compressor: Compressor) -> Self {
        Self { root, is_version_2, compressor, documents: Object::new() }
    }

    fn version_2_document(&self, spec: &ArraySpec, encoding: &Encoding) -> Value {
        let element = encoding.element;
        let compressor = self.compressor.describe(true, element.width().unwrap_or(1));
        let compressor = compressor.map(|(id, mut settings)| {
            settings["id"] = id.into();
            settings
        });
        json!({
            "zarr_format": 2, "shape": spec.shape, "chunks": spec.chunks, "dtype": element.names().1,
            "fill_value": encoding.fill(), "order": "C", "filters": codec_of_items(element).map(|id| [json!({"id": id})]),
            "compressor": compressor, "dimension_separator": ".",
        })
    }

    fn version_3_document(&self, spec: &ArraySpec, encoding: &Encoding) -> Value {
        let (element, mut attributes) = (encoding.element, encoding.attributes.clone());
        // xarray fails on a `_FillValue` of strings.
        let key = if element == Element::Text { "missing_value" } else { "_FillValue" };
        attributes
            .extend(encoding.mark.clone().map(|mark| (key.into(), element.xarray_fill(mark))));
        let fill = encoding.fill().unwrap_or(match element {
            Element::Bool => json!(false),
            Element::Text | Element::Bytes => json!(""),
            _ => json!(0),
        });
        let named = |(name, configuration): (&str, Value)| json!({"name": name, "configuration": configuration});
        let bytes = named(("bytes", json!({"endian": "little"})));
        let mut codecs =
            vec![codec_of_items(element).map_or(bytes.clone(), |name| named((name, json!({}))))];
        codecs.extend(self.compressor.describe(false, element.width().unwrap_or(1)).map(named));
        if spec.shards.is_some() {
            let index = json!([bytes, {"name": "crc32c"}]);
            codecs = vec![named((
                "sharding_indexed",
                json!({"chunk_shape": spec.chunks, "codecs": codecs, "index_codecs": index, "index_location": "end"}),
            ))];
        }
        json!({
            "zarr_format": 3, "node_type": "array", "shape": spec.shape, "data_type": element.names().0, "fill_value": fill,
            "chunk_grid": named(("regular", json!({"chunk_shape": spec.shards.as_ref().unwrap_or(&spec.chunks)}))),
            "chunk_key_encoding": named(("default", json!({"separator": "/"}))),
            "codecs": codecs, "attributes": attributes, "dimension_names": spec.dims,
        })
    }

    /// Writes the metadata, consolidated too, with the group's attributes. The root's comes last.
    pub async fn finish(mut self, attributes: Object) -> Result<()> {
        if self.is_version_2 {
            self.documents.extend([
                (".zattrs".to_owned(), attributes.into()),
                (".zgroup".to_owned(), json!({"zarr_format": 2})),
            ]);
            let consolidated = json!({"zarr_consolidated_format": 1, "metadata": self.documents});
            self.documents.insert(".zmetadata".to_owned(), consolidated);
        } else {
            let nodes: Object = self
                .documents
                .iter()
                .map(|(key, document)| {
                    (key.trim_end_matches("/zarr.json").to_owned(), document.clone())
                })
                .collect();
            let consolidated =
                json!({"kind": "inline", "must_understand": false, "metadata": nodes});
            let root = json!({"zarr_format": 3, "node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated});
            self.documents.insert("zarr.json".to_owned(), root);
        }
        for (key, document) in &self.documents {
            json::write(&self.root.child(key), document).await?;
        }
        Ok(())
    }
}
