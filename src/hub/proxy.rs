//! Which proxy the environment names for an address.
//!
//! ureq's own choice puts `ALL_PROXY` first. curl and Python take the scheme's own variable first.

use ureq::Proxy;

use crate::base::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Proxies {
    https: Option<String>,
    http: Option<String>,
    all: Option<String>,
    exceptions: String,
}

impl Proxies {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
        Self {
            https: either_case("https_proxy"),
            http: either_case("http_proxy"),
            all: either_case("all_proxy"),
            exceptions: either_case("no_proxy").unwrap_or_default(),
        }
    }

    /// A proxy that cannot be understood is an error, and never a direct connection.
    pub fn for_address(&self, address: &str) -> Result<Option<Proxy>> {
        let order = match address.starts_with("https:") {
            true => [&self.https, &self.all, &self.http],
            false => [&self.http, &self.all, &self.https],
        };
        let named = order.into_iter().flatten().next();
        named.map(|named| self.with_exceptions(named.trim())).transpose().map_err(|_| {
            let problem = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an address. \
                           Write it as http://HOST:PORT or socks5://HOST:PORT.";
            Error::Download(problem.into())
        })
    }

    fn with_exceptions(&self, address: &str) -> Result<Proxy, ureq::Error> {
        let parsed = Proxy::new(address)?;
        let mut builder = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
        if let Some(name) = parsed.username() {
            builder = builder.username(name);
        }
        if let Some(password) = parsed.password() {
            builder = builder.password(password);
        }
        for host in self.exceptions.split(',').map(str::trim).filter(|host| !host.is_empty()) {
            // A name also covers its subdomains.
            builder = builder.no_proxy(host).no_proxy(&format!(".{host}"));
        }
        builder.build()
    }
}
