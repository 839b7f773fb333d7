//! Corrects the types in which stored values are compared and computed with.
//!
//! Arrays are stored in narrow types, which SQL's usual coercion serves badly. This is about results
//! and not speed, so no setting turns it off.

pub(crate) mod floats;
pub(crate) mod instants;
pub(crate) mod integers;
