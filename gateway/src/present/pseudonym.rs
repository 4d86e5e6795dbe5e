//! Pseudonyms: the same value gets the same one within a tenant, and an unrelated one elsewhere.

/// One tenant's pseudonyms. Users store them, so the construction must not change.
pub(crate) struct Pseudonyms<'a> {
    pub secret: &'a [u8; 32],
    pub tenant: Option<&'a str>,
}

impl Pseudonyms<'_> {
    /// `value` is a string's text or a number's digits, so 42 and "42" still join.
    pub(super) fn of(&self, value: &str) -> String {
        let mut hasher = blake3::Hasher::new_keyed(self.secret);
        // No tenant's name holds a line feed.
        hasher
            .update(self.tenant.unwrap_or_default().as_bytes())
            .update(b"\n")
            .update(value.as_bytes());
        format!("psn_{:.32}", hasher.finalize().to_hex().as_str())
    }
}
