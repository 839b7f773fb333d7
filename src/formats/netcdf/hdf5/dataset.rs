//! Describes an HDF5 dataset as a variable, from its header.

use rust_hdf5::DatatypeMessage as Datatype;
use rust_hdf5::format::messages::data_layout::DataLayoutMessage;
use rust_hdf5::format::messages::dataspace::DataspaceMessage;
use rust_hdf5::format::messages::fill_value::FillValueMessage;
use rust_hdf5::format::messages::{
    MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_EXTERNAL_FILE_LIST, MSG_FILL_VALUE,
    MSG_FILL_VALUE_OLD, MSG_FILTER_PIPELINE,
};
use rust_hdf5::format::{FormatError, FormatResult, UNDEF_ADDR};

use super::attributes::Attributes;
use super::chunk_index::ChunkIndex;
use super::chunked::ChunkedLayout;
use super::file::Hdf5File;
use super::filters::Filters;
use super::object::Object;
use super::types::{ElementType, decode_type, enum_attributes};
use super::{DimensionScope, describe_flaw, invalid};
use crate::errors::catch_panic;
use crate::formats::netcdf::contiguous::{ContiguousLayout, Start};
use crate::formats::netcdf::default_fill::default_fill_bytes;
use crate::formats::netcdf::variable::{Layout, Values, Variable};

pub(super) const UNLIMITED: u64 = u64::MAX;

pub(super) struct Dataset {
    pub header: Object,
    pub space: DataspaceMessage,
    pub attributes: Attributes,
}

impl Dataset {
    pub fn new(file: &Hdf5File, header: Object) -> FormatResult<Self> {
        let space =
            header.message(MSG_DATASPACE).ok_or_else(|| invalid("a dataset has no shape"))?;
        let (space, _) = DataspaceMessage::decode(space, &file.widths)?;
        let dataset = Self { attributes: Attributes::of(file, &header)?, header, space };
        match (dataset.shape(), dataset.max_shape()) {
            (shape, limits) if shape.iter().zip(limits).all(|(len, limit)| len <= limit) => {
                Ok(dataset)
            }
            (shape, limits) => {
                Err(invalid(format!("the shape {shape:?} exceeds its maximum, {limits:?}")))
            }
        }
    }

    pub fn shape(&self) -> &[u64] {
        &self.space.dims
    }

    pub fn max_shape(&self) -> &[u64] {
        self.space.max_dims.as_deref().unwrap_or(self.shape())
    }

    pub fn can_grow(&self, axis: usize) -> bool {
        self.max_shape().get(axis) == Some(&UNLIMITED)
    }

    pub fn describe(&self, file: &Hdf5File, scope: &DimensionScope) -> Variable {
        let dims = match scope.dimensions(file, self) {
            Ok(dims) => dims,
            Err(damage) => return Variable::unreadable(describe_flaw(damage)),
        };
        let datatype =
            self.header.message(MSG_DATATYPE).ok_or_else(|| invalid("a dataset has no type"));
        let datatype =
            datatype.and_then(|message| decode_type(file, message)).map_err(describe_flaw);
        let mut attributes = datatype.as_ref().map(enum_attributes).unwrap_or_default();
        attributes.extend(self.attributes.shown());
        Variable::new(dims, attributes, scope.is_netcdf, |shape| {
            catch_panic(|| self.values(file, &datatype?, shape))
        })
    }

    /// `shape` is longer than the stored one where another variable has lengthened a dimension.
    fn values(
        &self,
        file: &Hdf5File,
        datatype: &Datatype,
        shape: &[usize],
    ) -> Result<Values, String> {
        if self.header.message(MSG_EXTERNAL_FILE_LIST).is_some() {
            return Err(
                "its values are in other files, and external storage is not followed".to_owned()
            );
        } else if self.space.is_null() {
            return Err("it has no values, not even a scalar".to_owned());
        }
        let element = ElementType::of(file, datatype)?;
        let width = element.form.width;
        let is_short = shape.iter().zip(self.shape()).any(|(len, stored)| *len as u64 > *stored);
        let stated =
            self.stated_fill().map_err(describe_flaw)?.filter(|bytes| bytes.len() == width);
        let fill = stated.or_else(|| default_fill_bytes(&element.dtype).filter(|_| is_short));
        let fill = fill.unwrap_or_else(|| vec![0; width]);
        let flat = |start| {
            ContiguousLayout::new(start, shape, width, None, file.size()).map(Layout::Contiguous)
        };
        let layout = match self.layout(file, datatype, width).map_err(describe_flaw)? {
            DataLayoutMessage::Virtual { .. } => {
                return Err("it is a virtual dataset, and its sources are not followed".to_owned());
            }
            DataLayoutMessage::Compact { .. } | DataLayoutMessage::Contiguous { .. }
                if is_short =>
            {
                return Err(describe_flaw(invalid("an unlimited dimension has no chunks")));
            }
            DataLayoutMessage::Compact { data, .. } => flat(Start::Inline(data.into()))?,
            DataLayoutMessage::Contiguous { address: UNDEF_ADDR, .. } => flat(Start::NeverWritten)?,
            DataLayoutMessage::Contiguous { address, .. } => {
                flat(Start::At(address.saturating_add(file.base)))?
            }
            chunked => {
                let filters = self
                    .header
                    .message(MSG_FILTER_PIPELINE)
                    .map(|message| Filters::new(message, width));
                let index = ChunkIndex::new(self, chunked).map_err(describe_flaw)?;
                let layout = ChunkedLayout::new(
                    file,
                    index,
                    filters.transpose()?.unwrap_or_default(),
                    fill.clone(),
                );
                Layout::Chunked(Box::new(layout?))
            }
        };
        Ok(Values {
            fill: element.fill_value(file, &fill)?,
            dtype: element.dtype,
            form: element.form,
            layout,
        })
    }

    /// The older message is a length in four bytes, and then the value.
    fn stated_fill(&self) -> FormatResult<Option<Vec<u8>>> {
        let newer =
            self.header.message(MSG_FILL_VALUE).map(FillValueMessage::decode).transpose()?;
        let older = || {
            let (len, value) = self.header.message(MSG_FILL_VALUE_OLD)?.split_first_chunk()?;
            Some(value.get(..u32::from_le_bytes(*len) as usize)?.to_vec())
        };
        Ok(newer.map_or_else(older, |(message, _)| message.fill_value))
    }

    fn layout(
        &self,
        file: &Hdf5File,
        datatype: &Datatype,
        width: usize,
    ) -> FormatResult<DataLayoutMessage> {
        const CONTIGUOUS: u8 = 1;
        let needed =
            self.shape().iter().fold(width as u64, |bytes, len| bytes.saturating_mul(*len));
        let layout = match self
            .header
            .message(MSG_DATA_LAYOUT)
            .ok_or_else(|| invalid("a dataset has no layout"))?
        {
            // HDF5 1.6 does not state the size, and the library then gives up.
            [version @ (1 | 2), _, CONTIGUOUS, _, _, _, _, _, address @ ..] => {
                DataLayoutMessage::Contiguous {
                    version: *version,
                    address: file.address_in(address)?,
                    size: needed,
                }
            }
            message => DataLayoutMessage::decode(message, &file.widths)?.0,
        };
        layout.check_against_dataset(&self.space, datatype, &file.widths)?;
        match layout {
            // The stated size is the only check that the older headers allow.
            DataLayoutMessage::Contiguous { size, .. } if size != needed => {
                Err(FormatError::InvalidData(format!(
                    "{size} bytes do not fit the shape {:?}",
                    self.shape()
                )))
            }
            layout => Ok(layout),
        }
    }
}
