//! TLS settings for both ends of a connection.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct,
    RootCertStore, ServerConfig, ServerConnection, SignatureScheme,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokentime_record::inputs;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {}: {cause}; give a PEM file", path.display())]
    File { path: PathBuf, cause: String },
    #[error("{0} is not a host name that TLS can check")]
    Name(String),
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly anywhere")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // By default P-384 comes first, which costs each connection over 1 ms at both ends.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    rustls::crypto::CryptoProvider { kx_groups, ..default_provider() }.into()
}

fn unusable(path: &Path, cause: impl ToString) -> TlsError {
    TlsError::File { path: path.into(), cause: cause.to_string() }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let bytes =
        inputs::protect(path).and_then(|()| std::fs::read(path)).map_err(|e| unusable(path, e))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate")),
        result => result.map_err(|e| unusable(path, e)),
    }
}

/// Whether a stream's error came from TLS and not from the socket under it.
pub fn is_tls_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>())
}

fn unbuffered(connection: Result<impl Into<Connection>, rustls::Error>) -> io::Result<Connection> {
    let mut connection = connection.map_err(io::Error::other)?.into();
    // The stream holds what the socket has not taken, so rustls must never refuse bytes.
    connection.set_buffer_limit(None);
    Ok(connection)
}

/// Which servers' certificates are accepted.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    System,
    /// Those in this PEM file, and those that they have signed.
    File(&'a Path),
    Any,
}

#[derive(Clone)]
pub struct TlsClient {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl TlsClient {
    pub fn new(host: &str, trust: Trust, http2: bool) -> Result<Self, TlsError> {
        let name =
            ServerName::try_from(host.to_owned()).map_err(|_| TlsError::Name(host.into()))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match trust {
            Trust::System => builder.with_platform_verifier()?,
            Trust::File(path) => {
                builder.dangerous().with_custom_certificate_verifier(CustomRoots::load(path)?)
            }
            Trust::Any => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate))
            }
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
        Ok(Self { config: config.into(), name })
    }

    /// For another event loop's own use of rustls.
    pub fn parts(&self) -> (Arc<ClientConfig>, ServerName<'static>) {
        (self.config.clone(), self.name.clone())
    }

    pub(crate) fn connection(&self) -> io::Result<Connection> {
        unbuffered(ClientConnection::new(self.config.clone(), self.name.clone()))
    }
}

#[derive(Clone)]
pub struct TlsServer(Arc<ServerConfig>);

impl TlsServer {
    pub fn new(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let key = PrivateKeyDer::from_pem_file(key).map_err(|e| unusable(key, e))?;
        // rustls would insist on P-384 if it had it. OpenSSL and Go take the client's X25519.
        let mut usual = Arc::unwrap_or_clone(provider());
        usual.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
        let builder = ServerConfig::builder_with_provider(usual.into())
            .with_safe_default_protocol_versions()?;
        Ok(Self(builder.with_no_client_auth().with_single_cert(certificates(chain)?, key)?.into()))
    }

    pub(crate) fn connection(&self) -> io::Result<Connection> {
        unbuffered(ServerConnection::new(self.0.clone()))
    }
}

/// Checks chains against the given certificates, and also accepts one of them as the server's
/// own: `openssl req -x509` marks a self-signed certificate as a CA, which webpki refuses there.
#[derive(Debug)]
struct CustomRoots {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl CustomRoots {
    fn load(path: &Path) -> Result<Arc<Self>, TlsError> {
        let certificates = certificates(path)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.clone());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .map_err(|e| unusable(path, e))?;
        Ok(Arc::new(Self { certificates, chains }))
    }
}

impl ServerCertVerifier for CustomRoots {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(own, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.certificates.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// Checks nothing. A signature by a key that anyone could have made would prove nothing either.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
