//! The `tls` block of a server, with the OpenTelemetry Collector's keys, and handshakes with it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use profpipe_config::{FileContent, Problem, Secret};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCertUsingSni, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ProtocolVersion, ServerConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::time::timeout;

use crate::TlsVersion;
use crate::pem::{Pem, certified_key};
use crate::stream::BoxedIo;
use crate::tls::{no_version, provider, versions};

/// How long a refused client may go on sending. Closing on unread data would reset the connection
/// before it has read why.
const LINGER: Duration = Duration::from_millis(500);

/// How a server secures its connections. A change of any file here is picked up by a reload.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTls {
    /// A PEM file of the server's certificate and its chain. Required unless there is `cert_pem`.
    pub cert_file: Option<FileContent>,
    /// The certificate as PEM text, in place of `cert_file`.
    pub cert_pem: Option<Secret>,
    /// A PEM file of the certificate's private key, unencrypted. Required unless there is `key_pem`.
    pub key_file: Option<FileContent>,
    /// The private key as PEM text, in place of `key_file`.
    pub key_pem: Option<Secret>,
    /// A PEM file of authorities, one of which must have signed each client's certificate.
    /// Default: clients need no certificate.
    pub client_ca_file: Option<FileContent>,
    /// The oldest TLS version to accept. `1.0` and `1.1` mean `1.2`. Default: 1.2.
    pub min_version: Option<TlsVersion>,
    /// The newest TLS version to accept. Default: 1.3.
    pub max_version: Option<TlsVersion>,
}

/// A checked [`ServerTls`].
#[derive(Clone)]
pub struct TlsAcceptor {
    config: Arc<ServerConfig>,
    clients: Arc<dyn ClientCertVerifier>,
    versions: Vec<ProtocolVersion>,
}

/// What a handshake established, by which later settings can judge the connection.
pub(super) struct Session {
    version: Option<ProtocolVersion>,
    certificates: Vec<CertificateDer<'static>>,
}

impl TlsAcceptor {
    /// Parses the certificates and the key. It reads no file.
    pub fn new(settings: &ServerTls) -> Result<Self, Problem> {
        let cert = Pem::choose(("cert_file", &settings.cert_file), ("cert_pem", &settings.cert_pem))?;
        let key = Pem::choose(("key_file", &settings.key_file), ("key_pem", &settings.key_pem))?;
        if cert.is_none() && key.is_none() {
            return Err(Problem::new("a server needs cert_file and key_file").help("for no TLS, leave `tls` out"));
        }
        let (provider, versions) = (Arc::new(provider()), versions(settings.min_version, settings.max_version));
        let clients = match Pem::choose(("client_ca_file", &settings.client_ca_file), ("", &None))? {
            Some(ca) if !settings.client_ca_file.as_ref().is_some_and(FileContent::is_stub) => {
                WebPkiClientVerifier::builder_with_provider(Arc::new(ca.authorities()?), Arc::clone(&provider))
                    .build()
                    .map_err(|error| Problem::at("client_ca_file", error))?
            }
            _ => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions);
        let builder = builder.map_err(no_version)?.with_client_cert_verifier(Arc::clone(&clients));
        let mut config = match certified_key(cert, key, "server")? {
            Some(identity) => builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            // A stand-in, which is only ever checked.
            None => builder.with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new())),
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // Connections are long-lived, and a resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self { config: Arc::new(config), clients, versions: versions.iter().map(|known| known.version).collect() })
    }

    /// Gives nothing for a client that merely hung up, as a health check does.
    pub(super) async fn accept(&self, stream: BoxedIo) -> Result<Option<(BoxedIo, Session)>, String> {
        match tokio_rustls::TlsAcceptor::from(Arc::clone(&self.config)).accept(stream).into_fallible().await {
            Ok(stream) => {
                let connection = stream.get_ref().1;
                let certificates = connection.peer_certificates().unwrap_or_default().to_vec();
                let session = Session { version: connection.protocol_version(), certificates };
                Ok(Some((Box::new(stream), session)))
            }
            Err((error, stream)) => explain(&error, stream).await.map_or(Ok(None), Err),
        }
    }

    /// Whether a handshake like this one would succeed now.
    pub(super) fn admits(&self, session: &Session) -> bool {
        let is_trusted = |(own, chain)| self.clients.verify_client_cert(own, chain, UnixTime::now()).is_ok();
        session.version.is_some_and(|version| self.versions.contains(&version))
            && (!self.clients.client_auth_mandatory() || session.certificates.split_first().is_some_and(is_trusted))
    }
}

/// Sees to it that the client can read its refusal, and gives the cause.
async fn explain(error: &io::Error, mut stream: BoxedIo) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let _ = timeout(LINGER, async {
        stream.shutdown().await?;
        copy(&mut stream, &mut sink()).await
    })
    .await;
    Some(match error {
        rustls::Error::InvalidMessage(_) => "the client does not speak TLS".to_owned(),
        error => error.to_string(),
    })
}
