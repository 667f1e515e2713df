//! The `[images]` table: where images are pulled from, and when unused ones are removed.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::mistake::Mistake;
use crate::image::is_host;

/// The key in `images.registries` for every registry that has none of its own.
pub const ANY_REGISTRY: &str = "*";

/// How a board gets and keeps images.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ImagesConfig {
    /// How full the disk is, in percent, when unused images begin to be removed.
    pub collect_above_percent: u8,
    /// How full it is when that stops.
    pub collect_down_to_percent: u8,
    /// Settings by host, with its port if it has one.
    pub registries: BTreeMap<String, RegistryConfig>,
}

impl Default for ImagesConfig {
    fn default() -> Self {
        Self {
            collect_above_percent: 85,
            collect_down_to_percent: 80,
            registries: BTreeMap::new(),
        }
    }
}

/// How one registry is reached.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RegistryConfig {
    /// URLs to try, in order, before the registry itself.
    pub mirrors: Vec<String>,
    /// Whether those are trusted with the registry's pull secrets.
    pub mirrors_get_credentials: bool,
    /// Whether it speaks HTTP without TLS. Unless this is set, only a loopback address does.
    pub plain_http: Option<bool>,
    /// A PEM file of authorities to trust besides the system's.
    pub ca_file: Option<PathBuf>,
}

/// One place to ask for a registry's images.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Endpoint {
    /// Its host, with any port.
    pub host: String,
    /// Whether it speaks HTTP without TLS.
    pub plain_http: bool,
    /// Further authorities to trust.
    pub ca_file: Option<PathBuf>,
    /// Whether it stands in for the registry.
    pub is_mirror: bool,
    /// Whether it may see the registry's credentials.
    pub gets_credentials: bool,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.is_mirror { "mirror " } else { "" };
        let scheme = if self.plain_http { "http" } else { "https" };
        write!(f, "{role}{scheme}://{}", self.host)
    }
}

impl ImagesConfig {
    /// Where to ask for a registry's images: its mirrors, and then itself.
    pub fn endpoints(&self, registry: &str) -> Vec<Endpoint> {
        let own = self.settings(registry);
        let mirrors = own.mirrors.iter().filter_map(|url| split_url(url));
        let mirrors = mirrors.map(|(host, plain_http)| Endpoint {
            host: host.into(),
            plain_http,
            ca_file: self.settings(host).ca_file,
            is_mirror: true,
            gets_credentials: own.mirrors_get_credentials,
        });
        mirrors.chain([self.origin(registry)]).collect()
    }

    /// The registry itself.
    pub fn origin(&self, registry: &str) -> Endpoint {
        let own = self.settings(registry);
        let host = registry.split(':').next().unwrap_or_default();
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback());
        Endpoint {
            host: registry.into(),
            plain_http: own.plain_http.unwrap_or(is_loopback),
            ca_file: own.ca_file,
            is_mirror: false,
            gets_credentials: true,
        }
    }

    fn settings(&self, host: &str) -> RegistryConfig {
        let own = self.registries.get(host);
        let settings = own.or_else(|| self.registries.get(ANY_REGISTRY));
        settings.cloned().unwrap_or_default()
    }

    pub(super) fn check(&self) -> Result<(), Mistake> {
        let (high, low) = (self.collect_above_percent, self.collect_down_to_percent);
        if high > 100 {
            let problem = "it takes up to 100, which turns collecting off";
            return Err(Mistake::new("images.collect_above_percent", problem));
        } else if low >= high {
            let problem = format!("it is {low}, and must be below collect_above_percent, {high}");
            return Err(Mistake::new("images.collect_down_to_percent", problem));
        }
        for (host, settings) in &self.registries {
            let key = format!("images.registries.{host}");
            if host != ANY_REGISTRY && !is_host(host) {
                let problem =
                    "name a registry as its images do, such as \"10.0.0.5:5000\", or \"*\"";
                return Err(Mistake::new(key, problem));
            }
            let mut mirrors = settings.mirrors.iter();
            if let Some(place) = mirrors.position(|url| split_url(url).is_none()) {
                let problem = "write http://HOST:PORT or https://HOST, with no path";
                return Err(Mistake::new(format!("{key}.mirrors[{place}]"), problem));
            }
        }
        Ok(())
    }
}

/// A mirror's host, and whether it speaks plain HTTP.
fn split_url(url: &str) -> Option<(&str, bool)> {
    let (scheme, host) = url.trim_end_matches('/').split_once("://")?;
    (matches!(scheme, "http" | "https") && is_host(host)).then_some((host, scheme == "http"))
}
