//! Statistics and linear algebra on plain numbers. An error is the text of a message.

pub(super) mod fit;
pub(super) mod gamma;
pub(super) mod gevp;
pub(super) mod jackknife;
pub(super) mod mass;
