//! Reads the certificates and keys of a client's or server's `tls` block. No error quotes their text.

use std::sync::Arc;

use profpipe_config::{FileContent, Problem, Secret};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::tls::provider;

/// The certificate of a `side` with its key. There is none if both are unset, or if one is a stand-in.
pub(crate) fn certified_key(
    cert: Option<Pem>,
    key: Option<Pem>,
    side: &str,
) -> Result<Option<Arc<CertifiedKey>>, Problem> {
    let (cert, key) = match (cert, key) {
        (None, None) => return Ok(None),
        (Some(cert), None) => return Err(cert.problem("needs key_file or key_pem as well")),
        (None, Some(key)) => return Err(key.problem("needs cert_file or cert_pem as well")),
        (Some(cert), Some(key)) => (cert, key),
    };
    let (Some(chain), Some(der)) = (cert.certificates()?, key.private_key()?) else {
        return Ok(None);
    };
    match CertifiedKey::from_der(chain, der, &provider()) {
        Ok(identity) => Ok(Some(Arc::new(identity))),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(key.problem(&format!("this key does not belong to the {side} certificate")))
        }
        Err(error @ rustls::Error::InvalidCertificate(_)) => {
            Err(cert.problem(&format!("expected an X.509 version 3 certificate: {error}")))
        }
        Err(_) => Err(key.problem("expected an RSA, ECDSA (P-256 or P-384) or Ed25519 key")),
    }
}

/// PEM text and the key that gave it. Parse errors are not passed on, since they quote the text.
pub(crate) struct Pem {
    key: &'static str,
    /// `None` for a stand-in, of which nothing can be checked.
    text: Option<String>,
}

impl Pem {
    pub(crate) fn choose(
        (file_key, file): (&'static str, &Option<FileContent>),
        (text_key, text): (&'static str, &Option<Secret>),
    ) -> Result<Option<Self>, Problem> {
        let (key, text) = match (file, text) {
            (None, None) => return Ok(None),
            (Some(file), None) => (file_key, (!file.is_stub()).then(|| tidy(file.text()))),
            (None, Some(text)) => (text_key, (!text.is_stub()).then(|| tidy(text.expose()))),
            (Some(_), Some(_)) => {
                let message = format!("only one of {file_key} and {text_key} may be set");
                return Err(Problem::at(text_key, message));
            }
        };
        Ok(Some(Self { key, text }))
    }

    fn problem(&self, message: &str) -> Problem {
        Problem::at(self.key, message)
    }

    fn certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>, Problem> {
        let parse = |text: &String| {
            CertificateDer::pem_slice_iter(text.as_bytes())
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .filter(|certificates| !certificates.is_empty())
                .ok_or_else(|| self.problem("expected PEM certificates (BEGIN CERTIFICATE)"))
        };
        self.text.as_ref().map(parse).transpose()
    }

    fn private_key(&self) -> Result<Option<PrivateKeyDer<'static>>, Problem> {
        let parse = |text: &String| {
            PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| self.problem("expected an unencrypted PEM private key"))
        };
        self.text.as_ref().map(parse).transpose()
    }

    pub(crate) fn authorities(&self) -> Result<RootCertStore, Problem> {
        let mut store = RootCertStore::empty();
        if let Some(certificates) = self.certificates()?
            && let (0, _) = store.add_parsable_certificates(certificates)
        {
            return Err(self.problem("none of these certificates can be parsed"));
        }
        Ok(store)
    }
}

/// PEM as the parser wants it. It skips in silence a block whose `BEGIN` does not start a line, as after indentation,
/// or where files were joined that have a byte-order mark or no final newline. A variable often has `\n` spelled out.
fn tidy(pem: &str) -> String {
    let pem = pem.replace("\\n", "\n").replace("-----BEGIN ", "\n-----BEGIN ");
    pem.split(['\r', '\n', '\u{feff}']).flat_map(|line| [line.trim(), "\n"]).collect()
}
