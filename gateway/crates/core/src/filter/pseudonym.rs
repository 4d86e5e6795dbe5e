//! Pseudonyms: the same value gets the same one within a tenant, and an unrelated one elsewhere.

use exeat_base::json::string_bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// One tenant's pseudonyms. Users store them, so the construction must not change.
///
/// It is HMAC-SHA256 because a database can compute that too, so that pseudonyms join across sources.
#[derive(Clone, Copy)]
pub struct Pseudonyms<'a> {
    pub secret: &'a [u8; 32],
    pub tenant: Option<&'a str>,
}

impl Pseudonyms<'_> {
    /// Derives the tenant's own key from the deployment's secret.
    pub fn key(&self) -> [u8; 32] {
        blake3::keyed_hash(self.secret, self.tenant.unwrap_or_default().as_bytes()).into()
    }

    /// Returns the pseudonym of a string's text or a number's digits, so that 42 and "42" still join.
    pub(super) fn of(&self, json: &str) -> String {
        pseudonym(&self.key(), string_bytes(json).as_deref().unwrap_or(json.as_bytes()))
    }
}

#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
pub fn pseudonym(key: &[u8], value: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("any key fits").chain_update(value);
    let digest: [u8; 32] = mac.finalize().into_bytes().into();
    format!("psn_{:.32}", blake3::Hash::from(digest).to_hex().as_str())
}
