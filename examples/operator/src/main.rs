//! An operator that keeps a ConfigMap for each Greeting in its kubeconfig's namespace.
//!
//! Run several, each with a name of its own. One leads, and the others stand by. It uses nothing
//! that is particular to quorumpi.

mod election;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchParams,
    },
};
use serde_json::json;

use crate::election::Election;

/// The name of the Lease, and the name under which the operator owns the fields that it writes.
const NAME: &str = "greeter";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let identity = std::env::args()
        .nth(1)
        .context("give this greeter a name, as in `greeter one`")?;
    let mut config = Config::infer().await?;
    config.proxy_url = None;
    let client = Client::try_from(config)?;
    let mut election = Election::new(Api::default_namespaced(client.clone()), NAME, &identity);
    loop {
        println!("{identity} stands by");
        election.win().await;
        println!("{identity} leads");
        // The work is dropped the moment that the lease can no longer be counted on.
        tokio::select! {
            () = election.keep() => {}
            () = work(&client, &identity) => {}
        }
    }
}

async fn work(client: &Client, identity: &str) {
    loop {
        if let Err(error) = reconcile_and_wait(client, identity).await {
            eprintln!("trying again: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Makes every Greeting true, and waits until one changes or ten seconds have passed. It never asks
/// *what* changed, so a new leader needs no handover, and a deleted ConfigMap comes back.
async fn reconcile_and_wait(client: &Client, identity: &str) -> Result<()> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Greeting"));
    let greetings = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let list = greetings.list(&ListParams::default()).await?;
    // An apply that changes nothing writes nothing, so there is no need to look first.
    let as_owner = PatchParams::apply(NAME).force();
    for greeting in list
        .iter()
        .filter(|greeting| greeting.metadata.deletion_timestamp.is_none())
    {
        let (name, spec) = (greeting.name_any(), &greeting.data["spec"]);
        let [word, to] = ["word", "to"].map(|field| spec[field].as_str().unwrap_or_default());
        // With an owner, the ConfigMap is deleted when its Greeting is.
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"ownerReferences": [greeting.controller_owner_ref(&kind)]},
            "data": {"text": format!("{word}, {to}!")},
        });
        maps.patch(&name, &as_owner, &Patch::Apply(map)).await?;
        let status = json!({"apiVersion": kind.api_version, "kind": kind.kind, "status": {"writtenBy": identity}});
        greetings
            .patch_status(&name, &as_owner, &Patch::Apply(status))
            .await?;
    }
    let since = list.metadata.resource_version.unwrap_or_default();
    let changes = greetings
        .watch(&WatchParams::default().timeout(10), &since)
        .await?;
    pin!(changes).next().await.transpose()?;
    Ok(())
}
