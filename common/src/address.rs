//! A server's address, and the socket to it.

use std::{error::Error, fmt, io, net::IpAddr, sync::Arc};

use rustls::{CertificateError, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::tls::ClientTls;

/// The port that schedulers listen on unless told otherwise.
pub const DEFAULT_PORT: u16 = 7420;

/// `HOST` or `HOST:PORT`, with or without `http://` or `https://`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// What the scheme says, if there is one.
    pub tls: Option<bool>,
}

/// A connected socket, plain or TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        if text.contains('@') {
            return Err("an address cannot hold a user or a password: write HOST:PORT".into());
        }
        let wrong = || format!("{text:?} is not an address: write HOST, HOST:PORT or https://HOST:PORT");
        let (tls, rest) = match text.trim().split_once("://") {
            None => (None, text.trim()),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(false), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(true), rest),
            Some(_) => return Err(wrong()),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') && rest.parse::<IpAddr>().is_err() => {
                (host, port.parse().map_err(|_| wrong())?)
            }
            _ => (rest, default_port),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        ServerName::try_from(host).map_err(|_| wrong())?;
        Ok(Self { host: host.to_owned(), port, tls })
    }

    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    }

    /// Connects for HTTP/2, reading `tls`'s files afresh. It sets no time limit. An error's advice names the flag
    /// `ca_flag`.
    pub async fn open(&self, tls: Option<&ClientTls>, ca_flag: &str) -> io::Result<Box<dyn Socket>> {
        let config = tls.map(ClientTls::config).transpose().map_err(io::Error::other)?;
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(mut config) = config else { return Ok(Box::new(socket)) };
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        match TlsConnector::from(Arc::new(config)).connect(name, socket).await {
            Ok(socket) => Ok(Box::new(socket)),
            Err(error) => Err(io::Error::other(self.explain_handshake(&error, ca_flag))),
        }
    }

    fn explain_handshake(&self, error: &io::Error, ca_flag: &str) -> String {
        use rustls::Error::{InvalidCertificate, InvalidMessage};
        match error.get_ref().and_then(|error| error.downcast_ref()) {
            Some(InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
                format!("its certificate is from an unknown authority; give that authority's certificate as {ca_flag}")
            }
            Some(InvalidCertificate(why)) => format!("its certificate is not acceptable: {why}"),
            Some(InvalidMessage(_)) => format!("it does not speak TLS; if that is intended, use http://{self}"),
            Some(error) => format!("the TLS handshake failed: {error}"),
            None => format!("it hung up on the TLS handshake; if it does not speak TLS, use http://{self}"),
        }
    }
}

/// `HOST:PORT`.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// The innermost cause of a network error, which is the one that means something to a person.
pub fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.raw_os_error().is_some() => {
            let text = error.to_string().to_lowercase();
            text.split(" (os error").next().unwrap_or_default().to_owned()
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_read() {
        for (text, shown, tls) in [
            ("belfry", "belfry:7420", None),
            (" 10.0.0.1:80 ", "10.0.0.1:80", None),
            ("https://belfry.example/", "belfry.example:7420", Some(true)),
            ("http://[::1]:9", "[::1]:9", Some(false)),
            ("[::1]", "[::1]:7420", None),
            ("::1", "[::1]:7420", None),
        ] {
            let address = Address::parse(text, DEFAULT_PORT).unwrap();
            assert_eq!((address.to_string().as_str(), address.tls), (shown, tls));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ":1", "a:", "a:70000", "a b", "grpc://a", "http://a/path", "http://u:p@a", "[", "é"] {
            assert!(Address::parse(text, DEFAULT_PORT).is_err(), "{text}");
        }
    }
}
