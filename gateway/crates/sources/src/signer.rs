//! The tokens that tell an application who is calling, and the public key that checks them.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use exeat_base::{Error, Result, deployment::read_text};
use exeat_ledger::{Hash, random_hex};
use exeat_policy::Grant;
use http::HeaderValue;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::Serialize;
use serde_json::{Value, json};

const LIFETIME_SECONDS: i64 = 60;
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub struct Signer {
    key: EncodingKey,
    public: String,
    id: String,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'a str>,
    agent: &'a str,
    iat: i64,
    exp: i64,
    jti: String,
}

impl Signer {
    /// Gives a deployment its key, if it has none.
    pub fn create(home: &Path) -> Result<()> {
        let path = Self::path(home);
        if path.symlink_metadata().is_ok() {
            return Ok(());
        }
        // It gets its name only once it is whole, and never takes that from another.
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(home))?;
            writeln!(file, "{}", random_hex::<32>()).and_then(|()| file.as_file().sync_all())?;
            file.persist_noclobber(&path).map_err(|failed| failed.error)
        };
        match write() {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(Error::file("write", &path)(error))
            }
            _ => Ok(()),
        }
    }

    /// A policy that is only being checked may have no deployment yet. It gets a key that nobody knows.
    pub fn load(home: &Path) -> Result<Self> {
        let path = Self::path(home);
        let seed = if path.exists() { read_text(&path)? } else { random_hex::<32>() };
        let seed = Hash::from_hex(seed.trim()).ok_or_else(|| {
            Error::new(format!("{} does not hold 64 hex digits", path.display()))
                .help("delete it to get a new key")
        })?;
        let public =
            ed25519_dalek::SigningKey::from_bytes(seed.as_bytes()).verifying_key().to_bytes();
        Ok(Self {
            key: EncodingKey::from_ed_der(&[PKCS8_PREFIX.as_slice(), seed.as_bytes()].concat()),
            public: BASE64_URL_SAFE_NO_PAD.encode(public),
            id: format!("{:.16}", Hash::of(public).to_string()),
        })
    }

    pub fn key_set(&self) -> Value {
        json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.id, "x": self.public }] })
    }

    /// Signs an `Authorization` header that names one source, so that no source can use it at
    /// another.
    pub(crate) fn authorization(&self, source: &str, grant: &Grant) -> Option<HeaderValue> {
        let now = Timestamp::now().as_second();
        let (tenant, role) = (grant.tenant.as_deref(), grant.role.as_deref());
        let claims = Claims {
            iss: "exeat",
            aud: source,
            sub: &grant.user,
            tenant,
            role,
            agent: &grant.agent,
            iat: now,
            exp: now + LIFETIME_SECONDS,
            jti: random_hex::<12>(),
        };
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.id.clone());
        let token = jsonwebtoken::encode(&header, &claims, &self.key).ok()?;
        let mut value = HeaderValue::from_str(&format!("Bearer {token}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    fn path(home: &Path) -> PathBuf {
        home.join("secrets/identity.key")
    }
}
