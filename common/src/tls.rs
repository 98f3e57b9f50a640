//! TLS settings from PEM files, which can be replaced while a program runs.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// The cryptography behind all of Belfry's TLS.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The files of a certificate chain and its private key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Pairs the values of the flags `--{prefix}-cert` and `--{prefix}-key`.
    pub fn from_flags(prefix: &str, cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<Self>, TlsError> {
        match (cert, key) {
            (Some(cert), Some(key)) => Ok(Some(Self { cert: cert.clone(), key: key.clone() })),
            (None, None) => Ok(None),
            _ => Err(TlsError(format!("--{prefix}-cert and --{prefix}-key go together: give both or neither"))),
        }
    }

    fn read(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
        let chain = certificates(&self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?)
            .map_err(|_| TlsError(format!("{} holds no unencrypted PEM private key", self.key.display())))?;
        Ok((chain, key))
    }

    fn unusable(&self, error: rustls::Error) -> TlsError {
        let (cert, key) = (self.cert.display(), self.key.display());
        TlsError(match error {
            rustls::Error::InconsistentKeys(_) => format!("{key} is not the key of the certificate in {cert}"),
            error => format!("cannot use the certificate {cert} with the key {key}: {error}"),
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    fs::read(path).map_err(|error| TlsError(format!("cannot read {}: {error}", path.display())))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(TlsError(format!("{} holds no PEM certificate", path.display()))),
        Err(error) => Err(TlsError(format!("{} is not valid PEM: {error}", path.display()))),
    }
}

/// The authorities in the file `ca`, or without one the system's.
pub fn roots(ca: Option<&Path>) -> Result<Arc<RootCertStore>, TlsError> {
    static SYSTEM: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    let mut roots = RootCertStore::empty();
    let Some(ca) = ca else {
        return Ok(Arc::clone(SYSTEM.get_or_init(|| {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        })));
    };
    for certificate in certificates(ca)? {
        roots.add(certificate).map_err(|error| TlsError(format!("cannot trust {}: {error}", ca.display())))?;
    }
    Ok(Arc::new(roots))
}

/// Whom a client trusts, and who it says that it is. The default trusts the system's authorities.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
}

impl ClientTls {
    /// Whether any file was named.
    pub fn is_given(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    /// Reads the files as they are now. No application protocol is set.
    pub fn config(&self) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| TlsError(error.to_string()))?
            .with_root_certificates(roots(self.ca.as_deref())?);
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let (chain, key) = identity.read()?;
        builder.with_client_auth_cert(chain, key).map_err(|error| identity.unusable(error))
    }
}

/// A server's settings, for HTTP/2 and HTTP/1.1.
///
/// With a client authority, a certificate that a client shows is verified, but a client that shows none gets through
/// the handshake, as health probes must. The server decides what such a client may ask.
#[derive(Debug)]
pub struct ServerTls {
    identity: Identity,
    client_ca: Option<PathBuf>,
    loaded: Mutex<(Contents, Arc<ServerConfig>)>,
}

type Contents = Vec<Option<Vec<u8>>>;

impl ServerTls {
    pub fn new(identity: Identity, client_ca: Option<PathBuf>) -> Result<Self, TlsError> {
        let loaded = (contents(&identity, client_ca.as_deref()), server_config(&identity, client_ca.as_deref())?);
        Ok(Self { identity, client_ca, loaded: Mutex::new(loaded) })
    }

    /// The settings for a new connection.
    pub fn config(&self) -> Arc<ServerConfig> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    /// Takes up the files if they have changed, and says whether they had. Files that cannot be used, as halfway
    /// through a rotation, give an error once and leave the settings as they were.
    pub fn reload(&self) -> Result<bool, TlsError> {
        let now = contents(&self.identity, self.client_ca.as_deref());
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.0 == now {
            return Ok(false);
        }
        loaded.0 = now;
        loaded.1 = server_config(&self.identity, self.client_ca.as_deref())?;
        Ok(true)
    }
}

fn contents(identity: &Identity, client_ca: Option<&Path>) -> Contents {
    [&*identity.cert, &*identity.key].into_iter().chain(client_ca).map(|path| fs::read(path).ok()).collect()
}

fn server_config(identity: &Identity, client_ca: Option<&Path>) -> Result<Arc<ServerConfig>, TlsError> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(ca) => WebPkiClientVerifier::builder_with_provider(roots(Some(ca))?, provider())
            .allow_unauthenticated()
            .build()
            .map_err(|error| TlsError(format!("cannot trust {}: {error}", ca.display())))?,
    };
    let (chain, key) = identity.read()?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| TlsError(error.to_string()))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .map_err(|error| identity.unusable(error))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
