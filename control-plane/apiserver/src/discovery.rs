//! How clients learn what this server serves. All of it is read off the table of resources.
//!
//! Left out: aggregated discovery, for which clients fall back to one request a group, and OpenAPI
//! v2, which is served empty because kubectl wants it to exist.

use http::StatusCode;
use serde_json::{Map, Value, json};

use crate::{
    error::{ApiError, Result},
    kinds::{RESOURCES, Resource},
    output::{self, Response},
    route::Verb,
    schema::openapi,
};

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

/// Answers a discovery or OpenAPI path, given without its outer slashes.
pub fn answer(path: &str) -> Result<Response> {
    let in_version = |path: &str| {
        let resources = RESOURCES.into_iter().filter(|r| r.group_path() == path);
        Some(resources.collect::<Vec<_>>()).filter(|resources| !resources.is_empty())
    };
    let document = match path {
        "api" => {
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
        }
        "apis" => {
            let groups: Value = one_of_each_group()
                .filter(|r| !r.group.is_empty())
                .map(group)
                .collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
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
            let described = RESOURCES.iter().filter(|r| !r.is_measured());
            json!({"paths": described.map(|r| link(r.group_path())).collect::<Map<_, _>>()})
        }
        _ => {
            if let Some(resources) = path.strip_prefix("openapi/v3/").and_then(in_version) {
                openapi::document(&resources)
            } else if let Some(resources) = in_version(path) {
                resource_list(&resources)
            } else {
                let named =
                    one_of_each_group().find(|r| path.strip_prefix("apis/") == Some(r.group));
                group(named.ok_or_else(ApiError::no_route)?)
            }
        }
    };
    output::ok(&document)
}

fn one_of_each_group() -> impl Iterator<Item = &'static Resource> {
    RESOURCES
        .chunk_by(|a, b| a.group == b.group)
        .map(|group| group[0])
}

fn group(member: &Resource) -> Value {
    let versions = RESOURCES.chunk_by(|a, b| a.api_version == b.api_version);
    let versions = versions
        .map(|version| version[0])
        .filter(|r| r.group == member.group);
    let versions = versions.map(|r| json!({"groupVersion": r.api_version, "version": r.version}));
    let versions = Value::from_iter(versions);
    json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": member.group,
        "versions": versions, "preferredVersion": versions[0],
    })
}

fn resource_list(resources: &[&Resource]) -> Value {
    let names = |verbs: &[Verb]| Value::from_iter(verbs.iter().map(|verb| verb.name()));
    let mut listed = Vec::new();
    for resource in resources {
        listed.push(json!({
            "name": resource.plural, "singularName": resource.kind.to_lowercase(),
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
            listed.push(entry);
        }
    }
    json!({
        "kind": "APIResourceList", "apiVersion": "v1",
        "groupVersion": resources[0].api_version, "resources": listed,
    })
}
