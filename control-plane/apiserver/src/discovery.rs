//! How clients learn what this server serves: all of it in one *aggregated* document, or else a
//! request for each group. Both are read off the table of resources and the stored definitions.
//!
//! Left out: OpenAPI v2, which is served empty because kubectl wants it to exist.

use std::{cmp::Reverse, sync::Arc};

use http::StatusCode;
use serde_json::{Map, Value, json};

use crate::{
    Server,
    custom::{self, Custom},
    error::{ApiError, Result},
    kinds::{self, Resource},
    output::{self, Response},
    route::Verb,
    schema::openapi,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The Kubernetes release whose behaviour this server follows.
pub const GIT_VERSION: &str = concat!("v1.34.3+quorumpi.", env!("CARGO_PKG_VERSION"));

/// The answer to `/version`.
pub fn version() -> Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1", "minor": "34", "gitVersion": GIT_VERSION,
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "",
        "compiler": "rustc", "platform": format!("linux/{architecture}"),
    })
}

/// One resource, and its definition if it is custom.
pub type Listed = (&'static Resource, Option<Arc<Custom>>);

/// Every resource. Those of a group are together, with its preferred version first.
fn catalogue(server: &Server) -> Result<Vec<Listed>> {
    let custom = custom::all(server)?
        .into_iter()
        .map(|custom| (custom.resource, Some(custom)));
    let mut all = Vec::from_iter(
        kinds::built_in()
            .map(|resource| (resource, None))
            .chain(custom),
    );
    let groups = Vec::from_iter(all.iter().map(|(resource, _)| resource.group));
    all.sort_by_cached_key(|(r, _)| {
        (
            groups.iter().position(|group| *group == r.group),
            Reverse(maturity(r.version)),
            r.version,
        )
    });
    Ok(all)
}

/// Sorts `v2` above `v1`, that above `v2beta1`, that above `v2alpha1`, and that above any other name.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let version = version.strip_prefix('v')?;
    let (stage, (major, minor)) = match (version.split_once("alpha"), version.split_once("beta")) {
        (Some(numbers), _) => (0, numbers),
        (_, Some(numbers)) => (1, numbers),
        _ => (2, (version, "0")),
    };
    Some((stage, major.parse().ok()?, minor.parse().ok()?))
}

fn groups(all: &[Listed]) -> impl Iterator<Item = &[Listed]> {
    all.chunk_by(|a, b| a.0.group == b.0.group)
}

fn versions(all: &[Listed]) -> impl Iterator<Item = &[Listed]> {
    all.chunk_by(|a, b| a.0.api_version == b.0.api_version)
}

/// Answers a discovery or OpenAPI path, given without its outer slashes.
pub fn answer(server: &Server, path: &str, accept: &str) -> Result<Response> {
    let all = catalogue(server)?;
    let in_version = |path: &str| versions(&all).find(|version| version[0].0.group_path() == path);
    let at_root = groups(&all).filter(|group| group[0].0.group.is_empty() == (path == "api"));
    let document = match path {
        "api" | "apis"
            if accept
                .split(',')
                .any(|offer| offer.trim().starts_with(AGGREGATED)) =>
        {
            let items = Value::from_iter(at_root.map(aggregated));
            let list = json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
            return Ok(output::respond(
                StatusCode::OK,
                AGGREGATED,
                list.to_string(),
            ));
        }
        "api" => {
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
        }
        "apis" => {
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": Value::from_iter(at_root.map(group))})
        }
        "openapi/v2" => {
            return Ok(output::respond(
                StatusCode::OK,
                "application/octet-stream",
                "",
            ));
        }
        "openapi/v3" => {
            let link = |path: String| {
                (
                    path.clone(),
                    json!({"serverRelativeURL": format!("/openapi/v3/{path}")}),
                )
            };
            let described = all
                .iter()
                .filter(|(resource, custom)| custom.is_some() || resource.is_described());
            json!({"paths": described.map(|(resource, _)| link(resource.group_path())).collect::<Map<_, _>>()})
        }
        _ => {
            if let Some(resources) = path.strip_prefix("openapi/v3/").and_then(in_version) {
                openapi::document(&server.store.local(), resources)?
            } else if let Some(resources) = in_version(path) {
                resource_list(resources)
            } else {
                let named =
                    groups(&all).find(|group| path.strip_prefix("apis/") == Some(group[0].0.group));
                group(named.ok_or_else(ApiError::no_route)?)
            }
        }
    };
    output::ok(&document)
}

fn group(group: &[Listed]) -> Value {
    let versions = versions(group).map(|version| json!({"groupVersion": version[0].0.api_version, "version": version[0].0.version}));
    let versions = Value::from_iter(versions);
    json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": group[0].0.group,
        "versions": versions, "preferredVersion": versions[0],
    })
}

fn names(verbs: &[Verb]) -> Value {
    verbs.iter().map(|verb| verb.name()).collect()
}

fn singular((resource, custom): &Listed) -> String {
    custom.as_ref().map_or_else(
        || resource.kind.to_lowercase(),
        |custom| custom.singular.clone(),
    )
}

fn resource_list(version: &[Listed]) -> Value {
    let mut entries = Vec::new();
    for listed @ (resource, _) in version {
        entries.push(json!({
            "name": resource.plural, "singularName": singular(listed),
            "namespaced": resource.namespaced, "kind": resource.kind, "verbs": names(resource.verbs()),
            "shortNames": resource.short_names, "categories": resource.categories,
        }));
        for subresource in resource.subresources {
            let mut entry = json!({
                "name": format!("{}/{}", resource.plural, subresource.name()), "singularName": "",
                "namespaced": resource.namespaced, "kind": resource.kind,
                "verbs": names(subresource.verbs()),
            });
            if let Some((group, kind)) = subresource.own_kind() {
                (entry["group"], entry["version"], entry["kind"]) =
                    (group.into(), "v1".into(), kind.into());
            }
            entries.push(entry);
        }
    }
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version[0].0.api_version, "resources": entries})
}

fn aggregated(group: &[Listed]) -> Value {
    let entry = |listed @ (resource, _): &Listed| {
        let own = json!({"group": "", "version": "", "kind": resource.kind});
        let subresources = resource.subresources.iter().map(|subresource| {
            let kind = subresource.own_kind().map(|(group, kind)| json!({"group": group, "version": "v1", "kind": kind}));
            json!({"subresource": subresource.name(), "responseKind": kind.as_ref().unwrap_or(&own), "verbs": names(subresource.verbs())})
        });
        json!({
            "resource": resource.plural, "singularResource": singular(listed), "responseKind": own,
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "verbs": names(resource.verbs()), "shortNames": resource.short_names,
            "categories": resource.categories, "subresources": Value::from_iter(subresources),
        })
    };
    let version = |version: &[Listed]| json!({"version": version[0].0.version, "resources": Value::from_iter(version.iter().map(entry)), "freshness": "Current"});
    json!({"metadata": {"name": group[0].0.group}, "versions": Value::from_iter(versions(group).map(version))})
}
