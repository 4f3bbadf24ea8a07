//! Checks a `tls` block and performs handshakes with it.
//!
//! All that a user configures is parsed up front. The system's authorities are not: reading them
//! costs time and memory that most set-ups never need, so the first handshake does it.

use std::sync::{Arc, OnceLock};

use profpipe_config::Problem;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
    WantsVerifier, version,
};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::pem::{Pem, certified_key};
use crate::stream::BoxedIo;
use crate::{ClientTls, ErrorKind, TlsVersion, TransportError};

pub(crate) struct Tls {
    builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    skip_verify: bool,
    authorities: RootCertStore,
    trust_system: bool,
    identity: Option<Arc<CertifiedKey>>,
    server_name: Option<ServerName<'static>>,
    config: OnceCell<Arc<ClientConfig>>,
}

impl Tls {
    pub(crate) fn new(settings: &ClientTls) -> Result<Self, Problem> {
        let ca = Pem::choose(("ca_file", &settings.ca_file), ("ca_pem", &settings.ca_pem))?;
        let server_name = match settings.server_name_override.as_deref() {
            None | Some("") => None,
            Some(name) => Some(ServerName::try_from(name.to_owned()).map_err(|_| {
                let message = "expected a host name or IP address, without scheme or port";
                Problem::at("server_name_override", message)
            })?),
        };
        Ok(Self {
            builder: builder(settings)?,
            skip_verify: settings.insecure_skip_verify,
            trust_system: ca.is_none() || settings.include_system_ca_certs_pool,
            authorities: ca.map_or(Ok(RootCertStore::empty()), |ca| ca.authorities())?,
            identity: identity(settings)?,
            server_name,
            config: OnceCell::new(),
        })
    }

    /// Secures `io` to the server `host`, offering the application protocols `alpn`.
    pub(crate) async fn to_server(
        &self,
        io: BoxedIo,
        host: &str,
        alpn: &[&[u8]],
    ) -> Result<TlsStream<BoxedIo>, TransportError> {
        let name = self.server_name.clone().map_or_else(|| server_name(host), Ok)?;
        self.handshake(io, name, alpn).await
    }

    /// Secures `io` to a proxy, to which `server_name_override` does not apply.
    pub(crate) async fn to_proxy(&self, io: BoxedIo, host: &str) -> Result<TlsStream<BoxedIo>, TransportError> {
        self.handshake(io, server_name(host)?, &[]).await
    }

    async fn handshake(
        &self,
        io: BoxedIo,
        name: ServerName<'static>,
        alpn: &[&[u8]],
    ) -> Result<TlsStream<BoxedIo>, TransportError> {
        let config = self.config.get_or_try_init(|| self.build()).await?;
        TlsConnector::from(Arc::clone(config))
            .with_alpn(alpn.iter().map(|protocol| protocol.to_vec()).collect())
            .connect(name, io)
            .await
            .map_err(|io| match TransportError::caused_by(ErrorKind::Connect, &io) {
                error if error.kind() == ErrorKind::Tls => error,
                error => error.and(" during the TLS handshake; it may not speak TLS on this port"),
            })
    }

    async fn build(&self) -> Result<Arc<ClientConfig>, TransportError> {
        let builder = self.builder.clone();
        let builder = if self.skip_verify {
            let algorithms = builder.crypto_provider().signature_verification_algorithms;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        } else {
            let system = if self.trust_system { system_authorities().await } else { Arc::new(RootCertStore::empty()) };
            builder.with_root_certificates(combine(&self.authorities, system)?)
        };
        Ok(Arc::new(match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        }))
    }
}

// rustls deprecates ring for its lack of post-quantum key exchange; it keeps the build light.
#[allow(deprecated)]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn server_name(host: &str) -> Result<ServerName<'static>, TransportError> {
    ServerName::try_from(host.to_owned()).map_err(|_| {
        let message = format!("{host} is no valid name for TLS; set tls.server_name_override");
        TransportError::new(ErrorKind::Tls, message)
    })
}

async fn system_authorities() -> Arc<RootCertStore> {
    static SYSTEM: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    let load = || {
        let found = rustls_native_certs::load_native_certs();
        for error in found.errors {
            tracing::warn!(%error, "cannot read some of the system's certificate authorities");
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(found.certs);
        Arc::new(store)
    };
    tokio::task::spawn_blocking(move || Arc::clone(SYSTEM.get_or_init(load)))
        .await
        .unwrap_or_else(|_| Arc::new(RootCertStore::empty()))
}

fn combine(configured: &RootCertStore, mut system: Arc<RootCertStore>) -> Result<Arc<RootCertStore>, TransportError> {
    if !configured.is_empty() {
        Arc::make_mut(&mut system).extend(configured.roots.iter().cloned());
    }
    if system.is_empty() {
        let message = "this machine has no certificate authorities; \
                       install ca-certificates, or set tls.ca_file or SSL_CERT_FILE";
        return Err(TransportError::new(ErrorKind::Tls, message));
    }
    Ok(system)
}

pub(crate) fn versions(min: Option<TlsVersion>, max: Option<TlsVersion>) -> Vec<&'static SupportedProtocolVersion> {
    let allowed = min.unwrap_or(TlsVersion::V1_2)..=max.unwrap_or(TlsVersion::V1_3);
    [(TlsVersion::V1_3, &version::TLS13), (TlsVersion::V1_2, &version::TLS12)]
        .into_iter()
        .filter_map(|(number, version)| allowed.contains(&number).then_some(version))
        .collect()
}

pub(crate) fn no_version(_: rustls::Error) -> Problem {
    Problem::at("max_version", "must be at least 1.2, and at least min_version")
}

fn builder(settings: &ClientTls) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Problem> {
    ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_protocol_versions(&versions(settings.min_version, settings.max_version))
        .map_err(no_version)
}

fn identity(settings: &ClientTls) -> Result<Option<Arc<CertifiedKey>>, Problem> {
    let cert = Pem::choose(("cert_file", &settings.cert_file), ("cert_pem", &settings.cert_pem))?;
    let key = Pem::choose(("key_file", &settings.key_file), ("key_pem", &settings.key_pem))?;
    certified_key(cert, key, "client")
}

/// `insecure_skip_verify`: the server need only hold the key of the certificate that it shows.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_without_authorities_is_told_what_to_do() {
        let error = combine(&RootCertStore::empty(), Arc::new(RootCertStore::empty())).unwrap_err();
        assert!(error.to_string().contains("install ca-certificates"));
    }
}
