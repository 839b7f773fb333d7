//! The files that a grid comes from.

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
    /// `None` unless the grid is stored.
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
