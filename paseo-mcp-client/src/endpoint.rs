//! Finding the daemon.

use std::fmt;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde_json::Value;
use url::{Host, Url};

use crate::error::Error;

const DEFAULT_PORT: u16 = 6767;

/// Where a daemon listens, and its password. It is displayed without any secret.
///
/// ```
/// use paseo_mcp_client::Endpoint;
///
/// let variable = |name: &str| (name == "PASEO_HOST").then(|| "0.0.0.0:7000".to_owned());
/// assert_eq!(Endpoint::discover(variable, |_| None)?.to_string(), "127.0.0.1:7000");
/// # Ok::<(), paseo_mcp_client::Error>(())
/// ```
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) url: Url,
    /// A Unix socket or Windows pipe to dial instead of the URL's host.
    pub(crate) socket: Option<PathBuf>,
    pub(crate) password: Option<SecretString>,
}

impl Endpoint {
    /// [Discovers](Self::discover) the daemon from this process's environment and the user's files.
    ///
    /// # Errors
    ///
    /// As `discover`.
    pub fn from_env() -> Result<Self, Error> {
        Self::discover(|name| std::env::var(name).ok(), |path| std::fs::read_to_string(path).ok())
    }

    /// Takes the first that is set of `PASEO_MCP_URL`, `PASEO_HOST`, the address in `paseo.pid`, the one in
    /// `config.json` (both under `PASEO_HOME`, or `~/.paseo`) and `127.0.0.1:6767`, with `PASEO_PASSWORD`.
    ///
    /// It looks at the world only through `variable` and `file`, and dials nothing.
    ///
    /// # Errors
    ///
    /// If the first that is set is not an address, or is an `ssh://` one.
    pub fn discover(
        variable: impl Fn(&str) -> Option<String>,
        file: impl Fn(&Path) -> Option<String>,
    ) -> Result<Self, Error> {
        let set = |name| variable(name).filter(|value| !value.trim().is_empty());
        let home = set("HOME").or_else(|| set("USERPROFILE")).map(PathBuf::from);
        let home = home.as_deref();
        let mut endpoint = if let Some(url) = set("PASEO_MCP_URL") {
            Self::parse_url(url.trim(), "PASEO_MCP_URL")?
        } else if let Some(host) = set("PASEO_HOST") {
            Self::parse_listen(host.trim(), "PASEO_HOST", home)?
        } else {
            let folder = set("PASEO_HOME").map(|path| expand(&path, home)).or_else(|| Some(home?.join(".paseo")));
            let recorded = match folder {
                Some(folder) => recorded_address(&folder, file)?,
                None => None,
            };
            let (listen, origin) = recorded.unwrap_or_else(|| (DEFAULT_PORT.to_string(), "the default".into()));
            Self::parse_listen(listen.trim(), &origin, home)?
        };
        endpoint.password = endpoint.password.or_else(|| set("PASEO_PASSWORD").map(Into::into));
        Ok(endpoint)
    }

    /// The endpoint at a complete URL, such as `http://127.0.0.1:6767/mcp/agents`.
    ///
    /// # Errors
    ///
    /// If it is not an HTTP or HTTPS URL.
    pub fn at(url: &str) -> Result<Self, Error> {
        Self::parse_url(url, "the URL")
    }

    /// Adds the daemon's password.
    #[must_use]
    pub fn password(mut self, password: impl Into<SecretString>) -> Self {
        self.password = Some(password.into());
        self
    }

    fn parse_url(text: &str, origin: &str) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(|error| invalid(origin, error))?;
        match url.scheme() {
            "http" | "https" => Ok(Self { url, socket: None, password: None }),
            "ssh" => Err(Error::SshUnsupported),
            _ => Err(invalid(origin, "it must start with http:// or https://")),
        }
    }

    fn parse_listen(listen: &str, origin: &str, home: Option<&Path>) -> Result<Self, Error> {
        let socket = listen.strip_prefix("unix://").or_else(|| listen.strip_prefix("pipe://"));
        if let Some(path) = socket.or_else(|| listen.starts_with(['/', '~', '\\']).then_some(listen)) {
            let endpoint = Self::parse_url("http://localhost/mcp/agents", origin)?;
            return Ok(Self { socket: Some(expand(path, home)), ..endpoint });
        }
        let text = match listen.split_once("://") {
            Some(("tcp", _)) => listen.to_owned(),
            Some(("ssh", _)) => return Err(Error::SshUnsupported),
            Some(_) => {
                return Err(invalid(origin, "use host, host:port or tcp://host:port; PASEO_MCP_URL takes a URL"));
            }
            None if listen.bytes().all(|byte| byte.is_ascii_digit()) => format!("tcp://127.0.0.1:{listen}"),
            None => match listen.rsplit_once(':') {
                Some(("", port)) => format!("tcp://127.0.0.1:{port}"),
                // The daemon records an IPv6 address without its brackets.
                Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("tcp://[{host}]:{port}"),
                _ => format!("tcp://{listen}"),
            },
        };
        let given = Url::parse(&text).map_err(|error| invalid(origin, error))?;
        let host = match given.host().ok_or_else(|| invalid(origin, "it names no host"))? {
            Host::Domain("0.0.0.0") => "127.0.0.1".into(),
            Host::Ipv6(address) if address.is_unspecified() => "[::1]".into(),
            host => host.to_string(),
        };
        let option = |name| given.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        let scheme = if option("ssl").as_deref() == Some("true") { "https" } else { "http" };
        let port = given.port().unwrap_or(DEFAULT_PORT);
        let endpoint = Self::parse_url(&format!("{scheme}://{host}:{port}/mcp/agents"), origin)?;
        Ok(Self { password: option("password").map(Into::into), ..endpoint })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => path.display().fmt(f),
            None => f.write_str(&self.url[url::Position::BeforeHost..url::Position::AfterPort]),
        }
    }
}

/// A URL can hold a secret too.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}

/// The listen address that the daemon's own files give, and the file that gave it.
fn recorded_address(folder: &Path, file: impl Fn(&Path) -> Option<String>) -> Result<Option<(String, String)>, Error> {
    for (name, pointer) in [("paseo.pid", "/listen"), ("config.json", "/daemon/listen")] {
        let path = folder.join(name);
        let Some(text) = file(&path) else { continue };
        let origin = path.display().to_string();
        match serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')) {
            Ok(json) => {
                if let Some(listen) = json.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()) {
                    return Ok(Some((listen.to_owned(), origin)));
                }
            }
            // A daemon that is starting or was killed can leave this half written.
            Err(_) if name == "paseo.pid" => {}
            Err(error) => return Err(invalid(&origin, error)),
        }
    }
    Ok(None)
}

fn expand(path: &str, home: Option<&Path>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

fn invalid(origin: &str, problem: impl fmt::Display) -> Error {
    Error::InvalidAddress { origin: origin.to_owned(), problem: problem.to_string() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use secrecy::ExposeSecret;

    use super::*;

    fn discover(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Result<Endpoint, Error> {
        let find = |pairs: &[(&str, &str)], key: &str| pairs.iter().find(|p| p.0 == key).map(|p| p.1.to_owned());
        Endpoint::discover(
            |name| find(variables, name).or_else(|| (name == "HOME").then(|| "/home/u".into())),
            |path| find(files, path.to_str().unwrap()),
        )
    }

    #[test]
    fn the_first_source_that_is_set_wins() {
        let variables = [("PASEO_MCP_URL", "https://a.test/x"), ("PASEO_HOST", "b.test")];
        let files = [
            ("/home/u/.paseo/paseo.pid", r#"{"listen":"127.0.0.1:3"}"#),
            ("/home/u/.paseo/config.json", "\u{feff}{\"daemon\":{\"listen\":\"4\"}}"),
        ];
        let url = |variables, files| discover(variables, files).unwrap().url.to_string();
        assert_eq!(url(&variables, &files), "https://a.test/x");
        assert_eq!(url(&variables[1..], &files), "http://b.test:6767/mcp/agents");
        assert_eq!(url(&[("PASEO_HOST", " ")], &files), "http://127.0.0.1:3/mcp/agents");
        assert_eq!(url(&[], &files[1..]), "http://127.0.0.1:4/mcp/agents");
        assert_eq!(url(&[("PASEO_HOME", "/elsewhere")], &files), "http://127.0.0.1:6767/mcp/agents");
    }

    #[test]
    fn a_pid_file_without_an_address_is_passed_over_and_a_broken_config_is_not() {
        for pid in [r#"{"listen":null}"#, "{\"pid", ""] {
            let files = [("/home/u/p/paseo.pid", pid), ("/home/u/p/config.json", r#"{"daemon":{"listen":":9"}}"#)];
            assert_eq!(discover(&[("PASEO_HOME", "~/p")], &files).unwrap().to_string(), "127.0.0.1:9");
        }
        let error = discover(&[], &[("/home/u/.paseo/config.json", "{")]).unwrap_err();
        assert!(error.to_string().starts_with("/home/u/.paseo/config.json is not"), "{error}");
    }

    #[test]
    fn every_form_of_address() {
        for (host, shown) in [
            ("box:80", "box"),
            ("tcp://box:7000", "box:7000"),
            ("7000", "127.0.0.1:7000"),
            ("0.0.0.0:7000", "127.0.0.1:7000"),
            ("[::]:7000", "[::1]:7000"),
            (":::7000", "[::1]:7000"),
            ("::1:7000", "[::1]:7000"),
            ("[fd00::1]", "[fd00::1]:6767"),
            ("unix:///run/p.sock", "/run/p.sock"),
            ("~/p.sock", "/home/u/p.sock"),
            (r"\\.\pipe\paseo", r"\\.\pipe\paseo"),
        ] {
            assert_eq!(discover(&[("PASEO_HOST", host)], &[]).unwrap().to_string(), shown);
        }
        for (host, code) in [
            ("ssh://me@box", "paseo_ssh_unsupported"),
            ("box:port", "paseo_address_invalid"),
            ("70000", "paseo_address_invalid"),
            ("http://box", "paseo_address_invalid"),
        ] {
            assert_eq!(discover(&[("PASEO_HOST", host)], &[]).unwrap_err().code(), code, "{host}");
        }
    }

    #[test]
    fn a_password_is_kept_and_never_shown() {
        for variables in [
            [("PASEO_HOST", "tcp://box:1?ssl=true&password=hunter2"), ("PASEO_PASSWORD", "other")],
            [("PASEO_MCP_URL", "https://box:1/mcp/agents"), ("PASEO_PASSWORD", "hunter2")],
        ] {
            let endpoint = discover(&variables, &[]).unwrap();
            assert_eq!(endpoint.url.as_str(), "https://box:1/mcp/agents");
            assert_eq!(endpoint.password.as_ref().unwrap().expose_secret(), "hunter2");
            assert!(!format!("{endpoint} {endpoint:?}").contains("hunter2"));
        }
        let endpoint = Endpoint::at("https://me:hunter2@box/mcp/agents?key=hunter2").unwrap();
        assert_eq!(format!("{endpoint:?}"), "Endpoint(box)");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_host_is_refused_or_leads_to_the_endpoint(host in r"(tcp://)?[a-c0-9:\[\]./@?#% é]{1,12}") {
            if let Ok(endpoint) = discover(&[("PASEO_HOST", &host)], &[]) {
                prop_assert_eq!(endpoint.url.path(), "/mcp/agents");
            }
        }
    }
}
