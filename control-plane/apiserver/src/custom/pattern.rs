//! A schema's `pattern`, which is written for Go's regular expressions, and its `format`.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::OnceLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::limits::MAX_PATTERN_BYTES;

/// A pattern, which is compiled when it is first needed.
#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    pub text: String,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self {
            text,
            compiled: OnceLock::new(),
        }
    }
}

impl Pattern {
    pub fn regex(&self) -> &Result<Regex, regex::Error> {
        self.compiled.get_or_init(|| {
            RegexBuilder::new(&from_go(&self.text))
                .size_limit(MAX_PATTERN_BYTES)
                .build()
        })
    }
}

/// Go's classes are ASCII, its brackets do not nest, and a brace that begins no count is itself.
fn from_go(pattern: &str) -> String {
    let (mut rust, mut in_class, mut rest) = (String::new(), false, pattern);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |place| place + end.len());
        let is_count = || rest[1..].starts_with(|next: char| next.is_ascii_digit());
        let length = match first {
            '\\' if [r"\p{", r"\P{", r"\x{"]
                .iter()
                .any(|start| rest.starts_with(start)) =>
            {
                through("}")
            }
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if in_class && rest.starts_with("[:") => through(":]"),
            '[' if !in_class => ["[^]", "[]"]
                .iter()
                .find(|start| rest.starts_with(**start))
                .map_or(1, |start| start.len()),
            '{' if !in_class && is_count() => through("}"),
            other => other.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        match token {
            r"\d" => rust.push_str("[0-9]"),
            r"\w" => rust.push_str("[0-9A-Za-z_]"),
            r"\s" => rust.push_str(r"[\t\n\f\r ]"),
            r"\<" | r"\>" => rust.push_str(&token[1..]),
            "{" | "&" | "~" => rust.extend([r"\", token]),
            "[" if in_class => rust.push_str(r"\["),
            _ => rust.push_str(token),
        }
        in_class = (in_class || first == '[') && token != "]";
    }
    rust
}

/// Whether a string has this format. One that is not known here asks for nothing.
pub fn has_format(text: &str, format: &str) -> bool {
    match format {
        "byte" => BASE64_STANDARD.decode(text).is_ok(),
        "cidr" => text.parse::<ipnet::IpNet>().is_ok(),
        "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
        "date-time" | "datetime" => text.parse::<jiff::Timestamp>().is_ok(),
        "hostname" => quorumpi_api::selector::is_dns_subdomain(&text.to_ascii_lowercase()),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "uuid" => text.parse::<uuid::Uuid>().is_ok(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_means_what_it_does_in_go() {
        for (pattern, good, bad) in [
            (r"^\w{1,253}$", "a_1", "é"),
            (r"^[\d[]+$", "1[", "]"),
            (r"^[]a&&b]$", "&", "c"),
            (r"^{{\<[[:alpha:]]\p{Greek}}}$", "{{<aβ}}", "{{<ab}}"),
        ] {
            let pattern = Pattern::from(pattern.to_owned());
            let regex = pattern.regex().as_ref().unwrap();
            assert!(regex.is_match(good) && !regex.is_match(bad), "{regex}");
        }
    }
}
