//! TLS: the gateway's certificate, and the trust that its own clients put in one.

mod trust;

use std::{os::unix::fs::MetadataExt, path::Path, sync::Arc};

use exeat_base::{Error, Result};
use exeat_ledger::files::check_private;
use exeat_policy::{Policy, Problem, TlsFiles, is_private};
use jiff::Timestamp;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

pub(crate) use self::trust::{advice, client};

const CHAIN_HELP: &str =
    "name a PEM file that holds the gateway's certificate, and then any intermediate ones";
const KEY_HELP: &str =
    "name a PEM file that holds the certificate's private key, with no passphrase";

pub(crate) struct Certificate {
    pub acceptor: TlsAcceptor,
    pub expires: Timestamp,
}

/// Fails if an agent's key would travel to `url` unencrypted, unless that is allowed.
pub(crate) fn check_encrypted(url: &reqwest::Url, allows_plain_http: bool) -> Result<()> {
    if allows_plain_http || is_private(url) {
        return Ok(());
    }
    let host = url.host_str().unwrap_or_default();
    Err(Error::new(format!("the key and all results would travel to and from {host} unencrypted"))
        .help("use https, or add --plain-http if the network in between is private"))
}

impl Certificate {
    /// Loads the certificate, or returns `None` if the policy has no `tls`. `home` is the data folder.
    pub fn load(policy: &Policy, home: &Path) -> Result<Option<Self>> {
        let loaded = policy.server.tls.as_ref().map(|files| Self::read(files, home));
        loaded.transpose().map_err(|problem| policy.report(problem.into()))
    }

    /// An expired one is served all the same, so that it cannot hold up a change of policy.
    pub fn warning(&self) -> Option<String> {
        (self.expires < Timestamp::now())
            .then(|| format!("the TLS certificate expired at {}", self.expires))
    }

    fn read(files: &TlsFiles, home: &Path) -> Result<Self, Problem> {
        let (chain_file, key_file) = files.paths(home)?;
        let bad_chain = |why: String| {
            let message = format!("the certificate {} {why}", chain_file.display());
            files.certificate.problem(message, CHAIN_HELP)
        };
        let bad_key = |why: String| {
            files.key.problem(format!("the key {} {why}", key_file.display()), KEY_HELP)
        };
        let chain = certificates(&chain_file).map_err(bad_chain)?;
        let expires = chain.first().and_then(expiry);
        let expires = expires.ok_or_else(|| bad_chain("is damaged".into()))?;
        let key = private_key(&key_file).map_err(bad_key)?;
        if !is_in_private_folder(&key_file) {
            let help = "if someone may have read it, get a new certificate too";
            check_private(&key_file).map_err(|why| files.key.problem(why, help))?;
        }
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => files.key.problem(
                format!(
                    "the key {} does not belong to the first certificate in {}",
                    key_file.display(),
                    chain_file.display()
                ),
                "renew both files together, and put the gateway's own certificate first",
            ),
            rustls::Error::InvalidCertificate(why) => bad_chain(format!("cannot be used: {why}")),
            _ => bad_key("is not RSA of 2048 bits or more, ECDSA or Ed25519".into()),
        })?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self { acceptor: Arc::new(config).into(), expires })
    }
}

/// Some tools that renew certificates protect the folder, and leave the key's own mode open.
fn is_in_private_folder(file: &Path) -> bool {
    let is_private = |folder: &Path| folder.metadata().is_ok_and(|it| it.mode() & 0o011 == 0);
    file.canonicalize().is_ok_and(|file| file.ancestors().skip(1).any(is_private))
}

fn expiry(certificate: &CertificateDer<'_>) -> Option<Timestamp> {
    let validity = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate.validity;
    Timestamp::from_second(validity.not_after.to_unix_duration().as_secs().try_into().ok()?).ok()
}

/// Reads at least one certificate. As below, the error ends a sentence about the file.
fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem_text(file)?).collect();
    let found = found.map_err(|_| DAMAGED)?;
    if found.is_empty() { Err("holds no certificate in PEM".into()) } else { Ok(found) }
}

fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let text = pem_text(file)?;
    let says_encrypted = String::from_utf8_lossy(&text).contains("ENCRYPTED");
    PrivateKeyDer::from_pem_slice(&text).map_err(|error| match error {
        _ if says_encrypted => "has a passphrase".into(),
        pem::Error::NoItemsFound => "holds no private key in PEM".into(),
        _ => DAMAGED.into(),
    })
}

/// The parser's own words could quote a line of the key.
const DAMAGED: &str = "is cut short or damaged";

fn pem_text(file: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(file).map_err(|error| format!("cannot be read: {error}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}
