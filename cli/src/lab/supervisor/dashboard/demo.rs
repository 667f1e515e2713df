//! The dashboard's demo: `examples/hello.yaml`, behind the Ingress of `examples/ingress.yaml`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::Ingress};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
    core::NamespaceResourceScope,
};
use quorumpi_api::alert::tame;
use quorumpi_dashboard::Knock;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    client::explain,
    lab::{folder::Folder, plan::FLOATING_ADDRESS, provision},
    visit::visit,
};

const MANIFESTS: [&str; 2] = [
    include_str!("../../../../../examples/hello.yaml"),
    include_str!("../../../../../examples/ingress.yaml"),
];
const HOST: &str = "hello.example";
const VERSIONS: [&str; 3] = ["v1", "v2", "broken"];
const MAX_REPLICAS: u8 = 12;
/// Longer than an election with any timing.
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn deploy(folder: &Folder) -> Result<()> {
    as_administrator(folder, async |client| {
        create::<Deployment>(&client).await?;
        create::<Service>(&client).await?;
        create::<Ingress>(&client).await
    })
    .await
}

/// Creates the first object of a kind in the manifests, unless it exists.
async fn create<K>(client: &Client) -> Result<()>
where
    K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + DeserializeOwned + Serialize + std::fmt::Debug,
{
    let mut documents = MANIFESTS.iter().flat_map(|text| text.split("\n---\n"));
    let object = documents.find_map(|text| serde_saphyr::from_str::<K>(text).ok());
    let object = object.context("the example lacks one of its objects")?;
    let api = Api::<K>::default_namespaced(client.clone());
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(()),
        created => created.map(drop).map_err(explain),
    }
}

pub async fn scale(folder: &Folder, replicas: u8) -> Result<()> {
    ensure!(
        replicas <= MAX_REPLICAS,
        "the page scales up to {MAX_REPLICAS} pods; use kubectl for more"
    );
    patch(folder, json!({"replicas": replicas})).await
}

pub async fn update(folder: &Folder, version: &str) -> Result<()> {
    ensure!(
        VERSIONS.contains(&version),
        "the demo's versions are {}",
        VERSIONS.join(", ")
    );
    let container = json!({"name": "hello", "image": format!("quorumpi/hello:{version}")});
    patch(
        folder,
        json!({"template": {"spec": {"containers": [container]}}}),
    )
    .await
}

async fn patch(folder: &Folder, spec: Value) -> Result<()> {
    as_administrator(folder, async move |client| {
        let (api, patch) = (
            Api::<Deployment>::default_namespaced(client),
            json!({"spec": spec}),
        );
        let patched = api
            .patch("hello", &PatchParams::default(), &Patch::Strategic(patch))
            .await;
        patched.map(drop).map_err(explain)
    })
    .await
}

/// Goes through the floating address, so that a click fares just as kubectl would.
async fn as_administrator<F>(folder: &Folder, work: impl FnOnce(Client) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut config = provision::supervisor_config(folder)?;
    config.cluster.members.clear();
    let client = quorumpi_api::client::connect(&config)?;
    timeout(PATIENCE, work(client))
        .await
        .context("the API does not answer")?
}

pub async fn knock() -> Option<Knock> {
    let (ok, text) = match visit((FLOATING_ADDRESS, 80).into(), HOST).await {
        Ok((http::StatusCode::NOT_FOUND, _)) => return None,
        Ok((code, text)) => (code.is_success(), text),
        Err(error) => (false, format!("{error:#}")),
    };
    Some(Knock {
        ok,
        text: tame(text.trim()),
    })
}
