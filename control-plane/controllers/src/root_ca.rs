//! Keeps the cluster CA's certificate in a ConfigMap in every namespace. Pods mount it beside their
//! token, to know the API server by.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use quorumpi_api::{cache::Key, pki::CA_FILE};
use serde::Deserialize;

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, partial_view},
    plan::{Plan, Write},
};

const NAME: &str = "kube-root-ca.crt";

/// Holds the certificate, as PEM.
pub struct RootCa(pub String);

impl Controller for RootCa {
    fn name(&self) -> &'static str {
        "root-ca-certificate-publisher-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.is::<ConfigMap>() && change.key().name == NAME {
                return vec![Wake::global::<Namespace>(&change.key().namespace)];
            }
            Vec::from_iter(change.is::<Namespace>().then(|| change.itself()))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let namespace = seen.cluster.item(id);
        if namespace.is_none_or(|namespace| namespace.is_being_deleted()) {
            return Plan::default();
        }
        let mut wanted = ConfigMap {
            data: Some([(CA_FILE.into(), self.0.clone())].into()),
            ..ConfigMap::default()
        };
        Plan::of(
            match seen
                .cluster
                .get::<TrimmedMap>(&Key::new(&id.key.name, NAME))
            {
                Some(existing) if existing.data.certificate == self.0 => None,
                Some(existing) => {
                    wanted.metadata = existing.metadata.clone();
                    Some(Write::Update(wanted.into()))
                }
                None => {
                    wanted.metadata.namespace = Some(id.key.name.clone());
                    wanted.metadata.name = Some(NAME.into());
                    Some(Write::Create(wanted.into()))
                }
            },
        )
    }
}

/// As much of a ConfigMap as is cached. The rest of its data may be large.
#[derive(Clone, Debug, Deserialize)]
pub struct TrimmedMap {
    metadata: ObjectMeta,
    #[serde(default)]
    data: Data,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Data {
    #[serde(default, rename = "ca.crt")]
    certificate: String,
}

partial_view!(TrimmedMap of ConfigMap);
