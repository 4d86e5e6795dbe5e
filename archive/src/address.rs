//! `s3://bucket/prefix`.

use std::{fmt, path::PathBuf, str::FromStr};

use object_store::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) bucket: String,
    pub(crate) key: Path,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "an archive's address is s3://BUCKET or s3://BUCKET/PREFIX, of letters, digits and the signs - _ . = /"
)]
pub struct BadAddress;

impl Address {
    /// What a ledger at this address is mounted on.
    pub fn path(&self) -> PathBuf {
        self.to_string().into()
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        let key =
            name.split('/').filter(|part| !part.is_empty()).fold(self.key.clone(), Path::join);
        Self { bucket: self.bucket.clone(), key }
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let rest = text.trim().strip_prefix("s3://").ok_or(BadAddress)?.trim_end_matches('/');
        if !rest.split('/').all(is_plain) {
            return Err(BadAddress);
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(Self { bucket: bucket.into(), key: Path::parse(key).map_err(|_| BadAddress)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.key.is_root() { "" } else { "/" };
        write!(f, "s3://{}{slash}{}", self.bucket, self.key)
    }
}

/// Whether it is the same as part of a key, of a URL and of a path on disk.
pub(crate) fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling() {
        for (typed, spelled) in [(" s3://b/ ", "s3://b"), ("s3://b/x/y=1//", "s3://b/x/y=1")] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), spelled);
        }
        for bad in ["b/x", "s3://", "s3:///x", "s3://b//x", "s3://b/../x", "s3://k:s@b", "s3://b?x"]
        {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
