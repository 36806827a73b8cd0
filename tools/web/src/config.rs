//! The `[web]` table of `daemon.toml`.

use serde::{Deserialize, Serialize};

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct WebConfig {
    pub(super) listen: Option<HostAndPort>,
    /// What a scraper on another machine must show.
    pub(super) metrics_token: Option<MetricsToken>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct HostAndPort(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct MetricsToken(pub String);

impl TryFrom<String> for HostAndPort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_name = |host: &str| !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
        let is_named = text.rsplit_once(':').is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
        if is_named || text.parse::<std::net::SocketAddr>().is_ok() {
            Ok(Self(text))
        } else {
            Err("write a host and a port, such as \"0.0.0.0:8080\", \"[::]:8080\" or \"mill-1:8080\"")
        }
    }
}

impl TryFrom<String> for MetricsToken {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() >= SHORTEST_TOKEN && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(Self(text))
        } else {
            Err(format!("a token needs at least {SHORTEST_TOKEN} ASCII characters and no spaces"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_meant_is_refused() {
        let read = |text: &str| toml::from_str::<WebConfig>(text).map_err(|error| error.to_string());
        for listen in ["0.0.0.0:80", "[::1]:0", "mill-1.example:8080"] {
            let config = read(&format!("listen = {listen:?}")).unwrap();
            assert_eq!(read(&toml::to_string(&config).unwrap()), Ok(config));
        }
        for listen in ["8080", "0.0.0.0", ":80", "::1", "http://a:80", "a:80000"] {
            assert!(read(&format!("listen = {listen:?}")).unwrap_err().contains("a host and a port"), "{listen}");
        }
        assert!(read("metrics-token = 'short'").unwrap_err().contains("at least 16"));
        assert!(read("lissen = 'a:1'").unwrap_err().contains("unknown field"));
    }
}
