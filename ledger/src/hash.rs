//! BLAKE3 hashes in their one spelling, and randomness.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Hash([u8; 32]);

impl Hash {
    /// The `prev` of entry 0.
    pub const ZERO: Self = Self([0; 32]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        blake3::hash(bytes.as_ref()).into()
    }

    /// Only lowercase is read: with a second spelling, a byte could change unnoticed.
    pub fn from_hex(hex: impl AsRef<[u8]>) -> Option<Self> {
        // With a fixed length and no branch, this can work on many digits at once. Decoders for any
        // length take a tenth of `verify`'s time.
        let hex: &[u8; 64] = hex.as_ref().try_into().ok()?;
        let is_digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(b'a') < 6);
        let (value, mut bytes) = (|digit: u8| (digit & 15) + 9 * (digit >> 6), [0; 32]);
        for (byte, &[high, low]) in bytes.iter_mut().zip(hex.as_chunks().0) {
            *byte = value(high) << 4 | value(low);
        }
        hex.iter().fold(true, |all, &byte| all & is_digit(byte)).then_some(Self(bytes))
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Gives `N` bytes from the operating system's generator, in hex.
pub fn random_hex<const N: usize>() -> String {
    const { assert!(N <= 32) };
    hex(&random(), &mut [0; 64]).split_at(2 * N).0.into()
}

fn hex<'a>(bytes: &[u8; 32], digits: &'a mut [u8; 64]) -> &'a str {
    base16ct::lower::encode_str(bytes, digits).unwrap_or_default()
}

#[expect(clippy::expect_used, reason = "without randomness nothing can safely go on")]
pub(crate) fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system has a random number generator");
    bytes
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(hex(&self.0, &mut [0; 64]))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(hex(&self.0, &mut [0; 64]))
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Hex;
        impl de::Visitor<'_> for Hex {
            type Value = Hash;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("64 lowercase hex digits")
            }
            fn visit_str<E: de::Error>(self, hex: &str) -> Result<Hash, E> {
                Hash::from_hex(hex).ok_or_else(|| E::custom("a hash is 64 lowercase hex digits"))
            }
        }
        deserializer.deserialize_str(Hex)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hex_is_read_as_the_library_reads_it() {
        let good = Hash::of("x").to_string().into_bytes();
        for (at, byte) in (0..64).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut hex = good.clone();
            hex[at] = byte;
            let ours = Hash::from_hex(&hex).map(|hash| hash.0.to_vec());
            assert_eq!(ours, base16ct::lower::decode_vec(&hex).ok());
        }
        assert_eq!(Hash::from_hex(&good[2..]), None);
    }
}
