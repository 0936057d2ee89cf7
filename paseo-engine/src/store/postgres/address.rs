//! From a URL to the settings of a connection. No message here repeats any part of the URL that could be a password.

use std::net::IpAddr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::database::failure;
use crate::store::StoreError;

/// Where the database is, and how its certificate is checked.
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(StoreError::unavailable("a PostgreSQL URL starts with `postgres://`"));
        }
        if url.matches('@').count() > 1 {
            return Err(StoreError::unavailable("the PostgreSQL URL has two `@`: in a name or password, write `%40`"));
        }
        let after_password = url.find('@').unwrap_or(0);
        let query_start = url[after_password..].find('?').map_or(url.len(), |at| after_password + at);
        let (base, query) = url.split_at(query_start);

        // The client library knows neither `sslrootcert` nor the modes that verify.
        let (mut mode, mut roots, mut rest) = (None, None, Vec::new());
        for parameter in query.trim_start_matches('?').split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => roots = Some(percent_decode_str(value).decode_utf8_lossy()),
                _ => rest.push(parameter),
            }
        }
        let mut config: Config = format!("{base}?{}", rest.join("&")).parse().map_err(|error| {
            // An `&` in such a password would have its remainder named as an unknown option.
            if query.contains("password=") {
                StoreError::unavailable("invalid connection string")
            } else {
                failure(error)
            }
        })?;

        let mode = match mode {
            None if roots.is_none() && is_this_machine(&config) => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(StoreError::unavailable("`sslmode` is `disable`, `prefer` or `verify-full`")),
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("paseo-flow");
        }
        Ok(Self { tls: tls(mode, roots.as_deref())?, config })
    }
}

fn is_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn tls(mode: SslMode, roots: Option<&str>) -> Result<MakeRustlsConnect, StoreError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failure)?;
    let builder = match roots {
        _ if mode == SslMode::Disable => builder.with_root_certificates(RootCertStore::empty()),
        None | Some("system") => builder.with_platform_verifier().map_err(failure)?,
        Some(path) => {
            let unreadable = |error| StoreError::unavailable(format!("cannot read `sslrootcert` {path}: {error}"));
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_file_iter(path).map_err(unreadable)? {
                roots.add(certificate.map_err(unreadable)?).map_err(failure)?;
            }
            builder.with_root_certificates(roots)
        }
    };
    let mut config = builder.with_no_client_auth();
    // A server demands this of a client that uses `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_server_is_local_or_the_url_says_otherwise() {
        for (url, mode) in [
            ("postgres://u:p@localhost/db", SslMode::Disable),
            ("postgresql://[::1]:5433/db\n", SslMode::Disable),
            ("postgres://u:p?sslmode=disable@db.example/db", SslMode::Require),
            ("postgres://localhost,db.example/db", SslMode::Require),
            ("postgres://localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost/db?sslmode=verify-full&connect_timeout=5", SslMode::Require),
            ("postgres://localhost/db?sslrootcert=system", SslMode::Require),
            ("postgres://db.example/db?sslmode=prefer", SslMode::Prefer),
            ("postgres://db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(Address::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, message) in [
            ("mysql://u:secret@host/db", "starts with `postgres://`"),
            ("postgres://u:a@b?secret=1@host/db", "write `%40`"),
            ("postgres://u:secret@host:port/db", "`port`"),
            ("postgres://u:secret@host/db?colour=red", "unknown option `colour`"),
            ("postgres://host/db?password=a&secret=b", "invalid connection string"),
            ("postgres://u:secret@host/db?sslmode=yes", "`sslmode` is"),
            ("postgres://u:secret@host/db?sslrootcert=%2Fno%20such.pem", "/no such.pem"),
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.to_string().contains(message), "{url}: {error}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }
}
