//! What an array of raw bytes holds: records, or text in an encoding that the array names.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::formats::json::Object;
use crate::formats::zarr::records::RecordType;

#[derive(Clone, Debug)]
pub(crate) enum RawContent {
    Records(Arc<RecordType>),
    Text(&'static Encoding),
}

impl RawContent {
    /// Takes xarray's attribute `_Encoding` of an array of characters. `None` for the encodings in which such an
    /// array is read anyway.
    pub(super) fn of_characters(attributes: &mut Object) -> Result<Option<Self>, String> {
        let Some(name) = attributes.get("_Encoding").and_then(|name| name.as_str()) else {
            return Ok(None);
        };
        // Python knows more spellings than the web does.
        let spellings = [name.to_owned(), name.replace('_', "-"), name.replace(['_', '-'], "")];
        match spellings.iter().find_map(|label| Encoding::for_label(label.as_bytes())) {
            None => Err(format!("its text has the encoding '{name}', which is not supported")),
            Some(usual) if usual == UTF_8 || usual == WINDOWS_1252 && !name.contains("1252") => {
                Ok(None)
            }
            Some(encoding) => {
                attributes.shift_remove("_Encoding");
                Ok(Some(Self::Text(encoding)))
            }
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Records(record) => record.data_type(),
            Self::Text(_) => DataType::Utf8,
        }
    }

    pub(super) fn unpack(
        &self,
        bytes: &ArrayRef,
        nan_is_missing: bool,
    ) -> Result<ArrayRef, String> {
        let encoding = match self {
            Self::Records(record) => return record.unpack(bytes, nan_is_missing),
            Self::Text(encoding) => encoding,
        };
        let text = |bytes: &[u8]| {
            let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
            text.map(|text| text.trim_end_matches('\0').to_owned())
                .ok_or_else(|| format!("a string is not {}", encoding.name()))
        };
        let texts = bytes.as_binary::<i32>().iter().map(|bytes| bytes.map(text).transpose());
        Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?))
    }
}
