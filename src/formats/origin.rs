//! Finds the files that a stored grid comes from, whatever their format.

use std::any::Any;

use super::binary::LaidOutFiles;
use super::correlator::BinaryFiles;
use super::dataset::{CombinedFiles, Stores};
use super::memory::{LoadedFiles, MemoryArrays};
use crate::grid::Grid;
use crate::storage::Location;

#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Binary(&'a BinaryFiles),
    LaidOut(&'a LaidOutFiles),
    Zarr(&'a Stores),
    Combined(&'a CombinedFiles),
    Loaded(&'a LoadedFiles),
}

impl<'a> Origin<'a> {
    /// The grid's origin, or `None` if the grid is not stored in files.
    pub fn of(grid: &'a Grid) -> Option<Self> {
        let source = grid.source().as_ref() as &dyn Any;
        let binary = source.downcast_ref().map(Self::Binary);
        let stored = binary
            .or(source.downcast_ref().map(Self::LaidOut))
            .or(source.downcast_ref().map(Self::Zarr))
            .or(source.downcast_ref().map(Self::Combined));
        stored.or_else(|| source.downcast_ref::<MemoryArrays>()?.files.as_ref().map(Self::Loaded))
    }

    pub fn locations(self) -> &'a [Location] {
        match self {
            Self::Binary(files) => &files.locations,
            Self::LaidOut(files) => &files.locations,
            Self::Zarr(stores) => &stores.locations,
            Self::Combined(files) => &files.locations,
            Self::Loaded(files) => &files.locations,
        }
    }
}
