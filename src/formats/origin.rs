//! Finds the files that a stored grid comes from, whatever their format.

use std::any::Any;

use super::correlator::{BinaryFiles, Loaded};
use super::zarr::Stores;
use crate::grid::Grid;
use crate::storage::Place;

#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Binary(&'a BinaryFiles),
    Zarr(&'a Stores),
    Loaded(&'a Loaded),
}

impl<'a> Origin<'a> {
    /// The grid's origin, or `None` if the grid is not stored in files.
    pub fn of(grid: &'a Grid) -> Option<Self> {
        let source = grid.source().as_ref() as &dyn Any;
        let stored =
            source.downcast_ref().map(Self::Binary).or(source.downcast_ref().map(Self::Zarr));
        stored.or(source.downcast_ref().map(Self::Loaded))
    }

    pub fn places(self) -> &'a [Place] {
        match self {
            Self::Binary(files) => &files.places,
            Self::Zarr(stores) => &stores.places,
            Self::Loaded(files) => &files.places,
        }
    }
}
