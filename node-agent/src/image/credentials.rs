//! Pull secrets: which of a pod's logins are meant for an image.
//!
//! A secret holds Docker's `config.json`, or the older `.dockercfg`. As with a kubelet, a key fits
//! if its host does, where `*` stands for part of one label; its port is the same; and its path
//! begins the image's.
//!
//! Left out: identity tokens and credential helpers.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use quorumpi_api::image::DOCKER_HUB;
use serde::Deserialize;

use super::registry::Login;

/// The most logins that are tried for one image.
const MAX_LOGINS: usize = 8;

/// A pod's logins, each with the key that says where it is for.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Keyring(Vec<(String, Login)>);

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(default)]
    auths: BTreeMap<String, Auth>,
}

#[derive(Deserialize)]
struct Auth {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

impl Keyring {
    /// The logins in those of a pod's pull secrets that can be read, and a complaint about the rest.
    pub fn of(pod: &Pod, secrets: &[Secret]) -> (Self, Option<String>) {
        let (mut keyring, mut useless) = (Self::default(), Vec::new());
        for wanted in pod
            .spec
            .iter()
            .flat_map(|spec| &spec.image_pull_secrets)
            .flatten()
        {
            let secret = secrets
                .iter()
                .find(|secret| secret.name_any() == wanted.name);
            match secret.map(logins_in) {
                Some(Some(logins)) => keyring.0.extend(logins),
                Some(None) => useless.push(format!(
                    "{}, which holds no Docker configuration",
                    wanted.name
                )),
                None => useless.push(wanted.name.clone()),
            }
        }
        let complaint = format!(
            "Unable to retrieve some image pull secrets ({}); attempting to pull the image may not succeed.",
            useless.join(", ")
        );
        (keyring, (!useless.is_empty()).then_some(complaint))
    }

    /// The logins for a repository on a host, the one with the longest key first.
    pub fn logins(&self, host: &str, repository: &str) -> Vec<Login> {
        let fitting = self.0.iter().filter(|(key, _)| fits(key, host, repository));
        let mut fitting = Vec::from_iter(fitting);
        fitting.sort_by_key(|(key, _)| std::cmp::Reverse(key.len()));
        let logins = fitting.into_iter().map(|(_, login)| login.clone());
        logins.take(MAX_LOGINS).collect()
    }
}

/// No error is passed on, since it could quote a password.
fn logins_in(secret: &Secret) -> Option<Vec<(String, Login)>> {
    let data = secret.data.as_ref()?;
    let auths = match data.get(".dockerconfigjson") {
        Some(json) => serde_json::from_slice::<DockerConfig>(&json.0).ok()?.auths,
        None => serde_json::from_slice(&data.get(".dockercfg")?.0).ok()?,
    };
    let logins = auths.into_iter().filter_map(|(key, auth): (String, Auth)| {
        let login = match auth.auth.filter(|encoded| !encoded.is_empty()) {
            Some(encoded) => Login::decode(&encoded)?,
            None => Login {
                user: auth.username?,
                password: auth.password.unwrap_or_default(),
            },
        };
        Some((without_url(&key), login))
    });
    Some(logins.collect())
}

impl Login {
    /// Reads `USER:PASSWORD` in Base64, as HTTP and Docker write it.
    pub fn decode(encoded: &str) -> Option<Self> {
        let bytes = STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('='));
        let text = String::from_utf8(bytes.ok()?).ok()?;
        let (user, password) = text.split_once(':')?;
        Some(Self {
            user: user.into(),
            password: password.into(),
        })
    }
}

/// A key as `HOST/PATH`. `docker login` writes some as the URL of an API.
fn without_url(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    match host {
        "index.docker.io" | "registry-1.docker.io" => format!("{DOCKER_HUB}/{path}"),
        _ => format!("{host}/{path}"),
    }
}

fn fits(key: &str, host: &str, repository: &str) -> bool {
    let (pattern, path) = key.split_once('/').unwrap_or((key, ""));
    let [(pattern, wanted_port), (host, port)] =
        [pattern, host].map(|it| it.split_once(':').unwrap_or((it, "")));
    let label_fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    wanted_port == port
        && repository.starts_with(path)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_fits)
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use serde_json::{Value, json};

    use super::*;

    fn keyring(secrets: &[(&str, Value)]) -> (Keyring, Option<String>) {
        let names = (0..=secrets.len()).map(|n| json!({"name": format!("s{n}")}));
        let pod = json!({"spec": {"containers": [], "imagePullSecrets": Vec::from_iter(names)}});
        let secrets = secrets.iter().enumerate().map(|(n, (key, value))| {
            let data = json!({*key: STANDARD.encode(value.to_string())});
            serde_json::from_value(json!({"metadata": {"name": format!("s{n}")}, "data": data}))
                .unwrap()
        });
        Keyring::of(
            &serde_json::from_value(pod).unwrap(),
            &Vec::from_iter(secrets),
        )
    }

    #[test]
    fn a_login_goes_only_where_its_key_says() {
        let login = |user| json!({"username": user, "password": "p"});
        let auths = json!({"https://index.docker.io/v1/": login("hub"), "*.a.test": login("any"),
            "x.a.test/team": login("team"), "b.test:5000": login("port")});
        let (keyring, _) = keyring(&[(".dockerconfigjson", json!({"auths": auths}))]);
        for (host, repository, users) in [
            ("docker.io", "library/app", &["hub"][..]),
            ("x.a.test", "team/app", &["team", "any"]),
            ("x.a.test", "app", &["any"]),
            ("b.test:5000", "app", &["port"]),
            ("b.test", "app", &[]),
            ("a.test", "app", &[]),
            ("x.a.test.other", "app", &[]),
        ] {
            let logins = keyring.logins(host, repository);
            assert_eq!(
                Vec::from_iter(logins.iter().map(|it| &it.user)),
                users,
                "{host}"
            );
        }
    }

    #[test]
    fn the_old_format_is_read_and_useless_secrets_are_named_but_not_quoted() {
        let old = json!({"a.test": {"auth": STANDARD.encode("ada:p:w").trim_end_matches('=')}});
        let (keyring, complaint) =
            keyring(&[(".dockercfg", old), (".dockercfg", json!("hunter2"))]);
        assert_eq!(keyring.logins("a.test", "app")[0].password, "p:w");
        let complaint = complaint.unwrap();
        assert!(
            complaint.contains("(s1, which holds no Docker configuration, s2)"),
            "{complaint}"
        );
    }
}
