//! Reloads, connections and overload.

use prometheus::Registry;

pub(crate) struct Serving {}

impl Serving {
    pub(super) fn register(_registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {})
    }
}
