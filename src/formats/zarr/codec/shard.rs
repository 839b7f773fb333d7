//! Decodes a shard that lies within other codecs, and so must be decoded whole.

use bytes::Bytes;
use serde_json::Value;

use super::{Pipeline, PipelineBuilder};
use crate::formats::zarr::MAX_CHUNK_BYTES;
use crate::formats::zarr::element::{Element, Elements};
use crate::formats::zarr::metadata::{Sharding, chunk_shape};
use crate::grid::{Placement, Positions, Selection};

#[derive(Debug)]
pub(super) struct Shard {
    sharding: Sharding,
    cells: Selection,
    inner_shape: Vec<usize>,
    inner: Pipeline,
    fill: Bytes,
}

impl Shard {
    pub fn new(
        configuration: &Value,
        element: Element,
        shape: &[usize],
        fill: &Value,
    ) -> Result<Self, String> {
        let inner_shape = chunk_shape(&configuration["chunk_shape"], shape)?;
        Ok(Self {
            sharding: Sharding::new(shape, &inner_shape, configuration)?,
            cells: Selection::new(shape.iter().map(|len| Positions::from(0..*len)).collect()),
            inner: PipelineBuilder::new(element, &inner_shape)
                .version_3(&configuration["codecs"], fill)?,
            fill: element.bytes(fill).ok_or("the fill value does not fit")?.into(),
            inner_shape,
        })
    }

    pub fn decode(&self, bytes: &Bytes) -> Result<Elements, String> {
        let (mut unpacked, count) = (0, self.cells.cells());
        let mut output = match self.inner.width {
            Some(_) => Output::Packed(self.fill.repeat(count)),
            None => Output::Items(vec![self.fill.clone(); count]),
        };
        for (number, stored) in self.inner_chunks(bytes)?.into_iter().enumerate() {
            let Some(stored) = stored else { continue };
            match (&mut output, self.inner.decode(stored)?, self.placement(number)) {
                (Output::Packed(output), Elements::Packed(inner), placement) => {
                    placement.copy_bytes(self.fill.len(), &inner, output)
                }
                (Output::Items(output), Elements::Items(inner), placement) => {
                    unpacked += inner.iter().map(Bytes::len).sum::<usize>();
                    placement.for_each(|run| {
                        run.cells().for_each(|(from, to)| output[to] = inner[from].clone())
                    });
                }
                _ => return Err("its inner codecs do not fit its type".to_owned()),
            }
            if unpacked > MAX_CHUNK_BYTES {
                return Err("it unpacks to more than a chunk may have".to_owned());
            }
        }
        Ok(match output {
            Output::Packed(bytes) => Elements::Packed(bytes.into()),
            Output::Items(items) => Elements::Items(items),
        })
    }

    /// The bytes of each inner chunk; `None` for one that was never written.
    fn inner_chunks(&self, bytes: &Bytes) -> Result<Vec<Option<Bytes>>, String> {
        let (Sharding { index, index_bytes, index_first, .. }, damaged) =
            (&self.sharding, "its shard is damaged or cut off");
        let rest = bytes.len().checked_sub(*index_bytes as usize).ok_or(damaged)?;
        let stored =
            if *index_first { bytes.slice(..bytes.len() - rest) } else { bytes.slice(rest..) };
        let Elements::Packed(index) = index.decode(stored)? else { return Err(damaged.to_owned()) };
        let chunk = |entry: &[[u8; 8]; 2]| match entry.map(u64::from_ne_bytes) {
            [u64::MAX, u64::MAX] => Ok(None),
            [start, len] if start.checked_add(len).is_some_and(|end| end <= bytes.len() as u64) => {
                Ok(Some(bytes.slice(start as usize..(start + len) as usize)))
            }
            _ => Err(damaged.to_owned()),
        };
        index.as_chunks().0.as_chunks().0.iter().map(chunk).collect()
    }

    fn placement(&self, number: usize) -> Placement {
        let (counts, shape) = (&self.sharding.chunks, &self.inner_shape);
        Placement::new(&self.cells, |axis| {
            let start =
                number / counts[axis + 1..].iter().product::<usize>() % counts[axis] * shape[axis];
            (start..start + shape[axis], shape[axis + 1..].iter().product())
        })
    }
}

enum Output {
    Packed(Vec<u8>),
    Items(Vec<Bytes>),
}
