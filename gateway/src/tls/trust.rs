//! Whom `exeat call` and `exeat connect` take to be the gateway.

use std::{path::Path, sync::Arc};

use exeat_base::{Error, Result};
use exeat_sources::wire;
use reqwest::{ClientBuilder, Url};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::certificates;

/// Takes a certificate that is in the file itself, under any name, since a gateway's own is
/// seldom for the address that it listens on; or else one that those in the file vouch for.
#[derive(Debug)]
struct FromFile {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
}

/// Without a file, it trusts the system's authorities.
pub(crate) fn client(url: &Url, trusted: Option<&Path>) -> Result<ClientBuilder> {
    let is_https = url.scheme() == "https";
    let Some(file) = trusted else { return Ok(wire::http_client(is_https)) };
    if !is_https {
        return Err(Error::new("--ca-file is given, but the address is not https")
            .help("write the address with https://"));
    }
    let certificates = certificates(file).map_err(|why| {
        Error::new(format!("{} {why}", file.display()))
            .help("name a PEM file with the gateway's certificate, or with its authority's")
    })?;
    let (provider, mut roots) = (Arc::new(aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add_parsable_certificates(certificates.iter().cloned());
    let as_authorities =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(Error::file("use", file))?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::cannot("set up TLS"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(FromFile { certificates, as_authorities }))
        .with_no_client_auth();
    Ok(wire::http_client(true).tls_backend_preconfigured(config))
}

/// What to do about a failure to connect, if TLS is behind it. It reaches us only as text.
pub(crate) fn advice(cause: &str) -> Option<&'static str> {
    if cause.contains("invalid peer certificate") {
        Some(
            "name its certificate or authority with --ca-file; if the file was renewed, run `exeat reload`",
        )
    } else if cause.contains("invalid HTTP version") {
        Some("it may speak TLS: write the address with https://")
    } else if cause.contains("corrupt message") {
        Some("it may not speak TLS: write the address with http://")
    } else {
        None
    }
}

impl ServerCertVerifier for FromFile {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.certificates.contains(own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.as_authorities.verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.as_authorities.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.as_authorities.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}
