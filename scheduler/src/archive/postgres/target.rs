//! Where PostgreSQL is and how to log in, from a URL as libpq reads it. No error here shows the password.

use std::{error::Error, path::PathBuf, sync::Arc, time::Duration};

use belfry_common::tls::{self, ClientTls, Identity};
use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio_postgres::{Config, config::SslMode};

use crate::archive::ArchiveOptions;

pub struct Target {
    config: Config,
    password_file: Option<PathBuf>,
    tls: ClientTls,
    check: Check,
}

/// How much of the server's certificate is checked.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

impl Target {
    pub fn new(url: &str, options: &ArchiveOptions) -> Result<Self, String> {
        // Part of such a password would be taken for a host or a user, which errors do show.
        let (_, after_scheme) = url.split_once("://").unwrap_or_default();
        if after_scheme.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            let advice = "write @, / and ? in a user or password as %40, %2F and %3F, or use --archive-password-file";
            return Err(format!("the URL is ambiguous: {advice}"));
        }

        // tokio-postgres knows neither the files nor the verifying modes.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let ArchiveOptions { archive_ca: mut ca, archive_cert: mut cert, archive_key: mut key, .. } = options.clone();
        let (mut mode, mut rest) = (None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            let (file, flag) = match name {
                "sslrootcert" => (&mut ca, "ca"),
                "sslcert" => (&mut cert, "cert"),
                "sslkey" => (&mut key, "key"),
                "sslmode" => {
                    mode = Some(value);
                    continue;
                }
                _ => {
                    rest.push(pair);
                    continue;
                }
            };
            if file.replace(value.into()).is_some() {
                return Err(format!("both {name} and --archive-{flag} are given: use one"));
            }
        }
        let url = if rest.is_empty() { base.into() } else { format!("{base}?{}", rest.join("&")) };
        let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
            let cause = error.source().filter(|_| !query.contains("password="));
            let cause = cause.map_or_else(String::new, |cause| format!(" ({cause})"));
            format!(
                "the URL cannot be read{cause}: write it like postgres://USER@HOST:5432/DATABASE?sslmode=verify-full"
            )
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("the URL names no host".into());
        }
        if config.get_password().is_some() && options.archive_password_file.is_some() {
            return Err("both the URL and --archive-password-file give a password: use one".into());
        }

        let system = ca.take_if(|ca| ca.as_os_str() == "system").is_some();
        let identity = Identity::from_flags("archive", &cert, &key).map_err(|error| error.to_string())?;
        let tls = ClientTls { ca, identity };
        let chain_if_given = if tls.ca.is_some() { Check::Chain } else { Check::Nothing };
        let default = if system || tls.is_given() { "verify-full" } else { "prefer" };
        let (ssl_mode, check) = match mode.as_deref().unwrap_or(default) {
            "verify-full" => (SslMode::Require, Check::ChainAndName),
            _ if system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            "verify-ca" if tls.ca.is_none() => return Err("sslmode=verify-ca needs --archive-ca".into()),
            "verify-ca" | "require" => (SslMode::Require, chain_if_given),
            "prefer" => (SslMode::Prefer, chain_if_given),
            "disable" if tls.is_given() => return Err("sslmode=disable leaves no use for certificates".into()),
            "disable" => (SslMode::Disable, Check::Nothing),
            _ => return Err("sslmode is one of disable, prefer, require, verify-ca and verify-full".into()),
        };
        config.ssl_mode(ssl_mode);
        if config.get_application_name().is_none() {
            config.application_name("belfry");
        }
        // Short enough that a dead first host leaves time for the second.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(2));
        }
        let target = Self { config, password_file: options.archive_password_file.clone(), tls, check };
        target.settings().map(|_| target)
    }

    /// Reads the files as they are now, so that a new connection takes up a rotated password or certificate.
    pub fn settings(&self) -> Result<(Config, ClientConfig), String> {
        let mut config = self.config.clone();
        if let Some(file) = &self.password_file {
            let text =
                std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            config.password(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        }
        let mut client = self.tls.config().map_err(|error| error.to_string())?;
        client.alpn_protocols = vec![b"postgresql".to_vec()];
        if self.check != Check::ChainAndName {
            let roots = (self.check == Check::Chain).then(|| tls::roots(self.tls.ca.as_deref()));
            let roots = roots.transpose().map_err(|error| error.to_string())?;
            let algorithms = tls::provider().signature_verification_algorithms;
            client.dangerous().set_certificate_verifier(Arc::new(AnyName { roots, algorithms }));
        }
        Ok((config, client))
    }
}

/// The modes below `verify-full`: any name will do, and without `roots` any issuer.
#[derive(Debug)]
struct AnyName {
    roots: Option<Arc<RootCertStore>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
