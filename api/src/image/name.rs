//! Images' names: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
//!
//! `oci-spec` can parse these too, but with a regular expression that takes megabytes to compile and
//! stays in memory. An agent would pay for that with its first pod.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Digest;

/// The registry of a name that gives none.
pub const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// An image's full name. Different spellings of one name are equal.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name {
    registry: String,
    repository: String,
    version: Version,
}

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Version {
    Tag(String),
    Digest(Digest),
}

/// What is wrong with a name.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum InvalidName {
    #[error("invalid reference format: write [REGISTRY/]REPOSITORY[:TAG][@DIGEST]")]
    Format,
    #[error("invalid reference format: repository name must be lowercase")]
    UpperCase,
    #[error("repository name must not be more than {MAX_NAME_BYTES} characters")]
    TooLong,
    #[error("invalid tag format: use up to {MAX_TAG_BYTES} letters, digits, `_`, `.` and `-`")]
    Tag,
    #[error("invalid digest format: write `sha256:` and 64 lower-case hexadecimal digits")]
    Digest,
}

impl Name {
    /// The registry's host, with any port.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry, such as `library/busybox`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The digest if there is one, and else the tag.
    pub fn version(&self) -> &str {
        match &self.version {
            Version::Tag(tag) => tag,
            Version::Digest(digest) => digest.as_str(),
        }
    }

    /// The digest, if the name has one.
    pub fn digest(&self) -> Option<&Digest> {
        match &self.version {
            Version::Tag(_) => None,
            Version::Digest(digest) => Some(digest),
        }
    }

    /// The name of the version of this repository that has `digest`.
    pub fn at(&self, digest: &Digest) -> Self {
        Self {
            version: Version::Digest(digest.clone()),
            ..self.clone()
        }
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => (text, Some(digest.parse()?)),
            None => (text, None),
        };
        // A colon before a slash begins a port.
        let tagged = text.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (path, tag) = tagged.unwrap_or((text, "latest"));
        let names_a_host = |first: &str| {
            first == "localhost" || first.contains(|c| matches!(c, '.' | ':' | 'A'..='Z'))
        };
        let (registry, repository) = match path.split_once('/') {
            Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((first, rest)) if names_a_host(first) => (first, rest),
            _ => (DOCKER_HUB, path),
        };
        if !is_host(registry) || !repository.to_ascii_lowercase().split('/').all(is_step) {
            return Err(InvalidName::Format);
        } else if !repository.split('/').all(is_step) {
            return Err(InvalidName::UpperCase);
        } else if !is_tag(tag) {
            return Err(InvalidName::Tag);
        }
        let repository = match registry {
            DOCKER_HUB if !repository.contains('/') => format!("library/{repository}"),
            _ => repository.into(),
        };
        if registry.len() + 1 + repository.len() > MAX_NAME_BYTES {
            return Err(InvalidName::TooLong);
        }
        Ok(Self {
            registry: registry.into(),
            repository,
            version: digest.map_or_else(|| Version::Tag(tag.into()), Version::Digest),
        })
    }
}

/// Whether this is a host's name or IPv4 address, with or without a port.
pub fn is_host(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "443"));
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    host.split('.').all(is_label) && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

/// Words of letters and digits, joined by `.`, `_`, `__` or any number of hyphens.
fn is_step(step: &str) -> bool {
    let in_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |it: &str| matches!(it, "." | "_" | "__") || it.chars().all(|c| c == '-');
    step.starts_with(in_word) && step.ends_with(in_word) && step.split(in_word).all(is_joint)
}

fn is_tag(tag: &str) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= MAX_TAG_BYTES
        && tag.starts_with(in_word)
        && tag.chars().all(|c| in_word(c) || c == '.' || c == '-')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint = if self.digest().is_some() { '@' } else { ':' };
        let (registry, repository) = (&self.registry, &self.repository);
        write!(f, "{registry}/{repository}{joint}{}", self.version())
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed_as_docker_completes_them() {
        let digest = Digest::of(b"");
        for (short, full) in [
            ("app", "docker.io/library/app:latest"),
            ("app:5000", "docker.io/library/app:5000"),
            ("index.docker.io/app:V1.0", "docker.io/library/app:V1.0"),
            ("a/b__c.d--e", "docker.io/a/b__c.d--e:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("shelf:5000/app", "shelf:5000/app:latest"),
            ("10.0.0.5:5000/a/b/c:_1", "10.0.0.5:5000/a/b/c:_1"),
            (
                &format!("a.test/b:1@{digest}"),
                &format!("a.test/b@{digest}"),
            ),
        ] {
            let name: Name = short.parse().unwrap();
            assert_eq!(name.to_string(), full);
            assert_eq!(full.parse(), Ok(name));
        }
    }

    #[test]
    fn a_name_that_could_bend_a_path_or_a_url_is_refused() {
        use InvalidName::*;
        for (name, why) in [
            ("", Format),
            ("a b", Format),
            ("a//b", Format),
            ("a.test/../b", Format),
            ("a.test/b?c", Format),
            ("a.test:99999/b", Format),
            ("http://a.test/b", Format),
            ("a___b", Format),
            ("é", Format),
            ("App", UpperCase),
            ("app:", Tag),
            ("app:..", Tag),
            ("app:a#b", Tag),
            (&format!("app:{}", "a".repeat(129)), Tag),
            ("app@sha256:../x", Digest),
            (&format!("app@sha512:{}", "0".repeat(128)), Digest),
            (&"a".repeat(255), TooLong),
        ] {
            assert_eq!(name.parse::<Name>(), Err(why), "{name}");
        }
    }
}
