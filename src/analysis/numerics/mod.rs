//! Statistics and linear algebra on plain numbers. An error is the text of a message.

pub(super) mod autocorrelation;
pub(super) mod effective_mass;
pub(super) mod exponentials;
pub(super) mod gevp;
pub(super) mod least_squares;
pub(super) mod model;
pub(super) mod one_state;
pub(super) mod resampling;
pub(super) mod state_search;
pub(super) mod weights;
