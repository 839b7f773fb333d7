//! Statistics and linear algebra on plain numbers. An error is the text of a message.

pub(super) mod exponentials;
pub(super) mod fit;
pub(super) mod gamma;
pub(super) mod gevp;
pub(super) mod least_squares;
pub(super) mod mass;
pub(super) mod model;
pub(super) mod resampling;
pub(super) mod search;
pub(super) mod weights;
