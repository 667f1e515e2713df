//! The application that a drill watches: two pods behind an Ingress, and a ConfigMap to write to.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Pod, Service},
    networking::v1::Ingress,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::NamespaceResourceScope,
};
use quorumpi_api::pod;
use serde_json::json;

use super::rig::{PATIENCE, Rig, until};
use crate::{client::explain, student::apply, visit::visit};

const NAMESPACE: &str = "quorumpi-drill";
const NAME: &str = "drill";
const HOST: &str = "drill.quorumpi.internal";
pub const REPLICAS: usize = 2;

/// A ready pod. A restart gives it another container.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Running {
    pub node: String,
    name: String,
    container: Option<String>,
}

fn api<K>(rig: &Rig<'_>) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    Api::namespaced(rig.venue.client.clone(), NAMESPACE)
}

/// Makes the application as it should be, and waits until it answers.
pub async fn start(rig: &Rig<'_>) -> Result<BTreeSet<Running>> {
    let backend = json!({"service": {"name": NAME, "port": {"number": 8080}}});
    let rule = json!({"host": HOST, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let service = json!({"selector": {"app": NAME}, "ports": [{"port": 8080}]});
    let made = async || {
        let namespaces = Api::<Namespace>::all(rig.venue.client.clone());
        apply(namespaces.clone(), NAMESPACE, json!({})).await?;
        let namespace = namespaces.get(NAMESPACE).await.map_err(explain)?;
        ensure!(
            namespace.metadata.deletion_timestamp.is_none(),
            "{NAMESPACE} is still being deleted"
        );
        apply(api::<ConfigMap>(rig), NAME, json!({})).await?;
        apply(api::<Service>(rig), NAME, json!({"spec": service})).await?;
        apply(
            api::<Ingress>(rig),
            NAME,
            json!({"spec": {"rules": [rule]}}),
        )
        .await?;
        scale(rig, REPLICAS).await
    };
    let serves = async || {
        answers(rig).await?;
        pods(rig, REPLICAS).await
    };
    let started = async {
        until(PATIENCE[0], made).await?;
        until(PATIENCE[0], serves).await
    };
    started
        .await
        .context("the drill's own pods did not come up")
}

pub async fn scale(rig: &Rig<'_>, replicas: usize) -> Result<()> {
    let labels = json!({"app": NAME});
    let spread = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    });
    let pod = json!({
        "containers": [{"name": "hello", "image": "quorumpi/hello:v1"}],
        "terminationGracePeriodSeconds": 1,
        "topologySpreadConstraints": [spread],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    apply(api::<Deployment>(rig), NAME, json!({"spec": spec})).await
}

/// The ready pods, if there are so many.
pub async fn pods(rig: &Rig<'_>, count: usize) -> Result<BTreeSet<Running>> {
    let all = api::<Pod>(rig)
        .list(&ListParams::default())
        .await
        .map_err(explain)?;
    let ready = all
        .iter()
        .filter(|it| pod::is_ready(it) && pod::is_active(it));
    let running = |it: &Pod| {
        let mut containers = it
            .status
            .iter()
            .flat_map(|it| &it.container_statuses)
            .flatten();
        Running {
            node: pod::node_name(it).unwrap_or_default().into(),
            name: it.name_any(),
            container: containers.next().and_then(|it| it.container_id.clone()),
        }
    };
    let ready = BTreeSet::from_iter(ready.map(running));
    ensure!(
        ready.len() == count,
        "{} of {count} pods are ready",
        ready.len()
    );
    Ok(ready)
}

/// Asks for a page through the Ingress, which needs no API.
pub async fn answers(rig: &Rig<'_>) -> Result<()> {
    let answer = visit(rig.venue.ingress, HOST).await;
    let (code, page) = answer.with_context(|| format!("the ingress at {}", rig.venue.ingress))?;
    ensure!(page.starts_with("hello v1"), "the ingress answers {code}");
    Ok(())
}

/// Adds a new key to the ConfigMap, and gives it.
pub async fn write(rig: &Rig<'_>) -> Result<String> {
    let key = format!("{:016x}", fastrand::u64(..));
    let patch = Patch::Merge(json!({"data": {&key: ""}}));
    let patched = api::<ConfigMap>(rig)
        .patch(NAME, &PatchParams::default(), &patch)
        .await;
    patched.map_err(explain)?;
    rig.written.borrow_mut().insert(key.clone());
    Ok(key)
}

pub async fn keys(rig: &Rig<'_>) -> Result<BTreeSet<String>> {
    let map = api::<ConfigMap>(rig).get(NAME).await.map_err(explain)?;
    Ok(map.data.unwrap_or_default().into_keys().collect())
}

/// Fails if an acknowledged write is missing.
pub async fn has_every_write(rig: &Rig<'_>) -> Result<()> {
    let written = rig.written.borrow().clone();
    let lost = written.difference(&keys(rig).await?).count();
    ensure!(lost == 0, "{lost} of {} are missing", written.len());
    Ok(())
}

/// Deletes the ConfigMap, as someone might by mistake.
pub async fn lose_the_writes(rig: &Rig<'_>) -> Result<()> {
    let deleted = api::<ConfigMap>(rig)
        .delete(NAME, &DeleteParams::default())
        .await;
    deleted.map(drop).map_err(explain)
}

pub async fn remove(rig: &Rig<'_>) -> Result<()> {
    let namespaces = Api::<Namespace>::all(rig.venue.client.clone());
    let is_going = async || match namespaces.delete(NAMESPACE, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        deleted => deleted.map(drop).map_err(explain),
    };
    let removed = until(PATIENCE[0] / 4, is_going).await;
    removed.with_context(|| format!("cannot delete the namespace {NAMESPACE}"))
}
