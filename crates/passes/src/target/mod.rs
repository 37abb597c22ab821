//! What the passes know of machines, as data.

pub(crate) mod costs;
