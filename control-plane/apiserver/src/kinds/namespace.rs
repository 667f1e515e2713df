//! Namespaces, and the rule that objects are created only in living ones.
//!
//! Deleting a namespace marks it `Terminating`. Its controller then empties it, and removes the
//! `kubernetes` finalizer from its spec through the `finalize` subresource.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use quorumpi_api::lease::{NODE_NAMESPACE, SYSTEM_NAMESPACE};
use quorumpi_store::Revision;
use serde_json::{Value, json};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, NAMESPACES, PROJECTS, Selectable, cell,
    resource::View,
};
use crate::{
    call::Call,
    error::{ApiError, Result},
    object::{Object, peek},
    subresources::Subresource,
};

const FINALIZER: &str = "kubernetes";
const PERMANENT: [&str; 4] = ["default", "kube-public", SYSTEM_NAMESPACE, NODE_NAMESPACE];

impl Kind for Namespace {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Status"), Plain("Age")];
    const SELECTABLE: &[Selectable] = &[Selectable::text("status.phase")];

    fn complete(&mut self, old: Option<&Self>, admission: &Admission) {
        if let Some(name) = &self.metadata.name {
            let labels = self.metadata.labels.get_or_insert_default();
            labels.insert("kubernetes.io/metadata.name".into(), name.clone());
        }
        let phase = if self.metadata.deletion_timestamp.is_some() {
            "Terminating"
        } else {
            "Active"
        };
        self.status.get_or_insert_default().phase = Some(phase.into());
        match old {
            Some(_) if admission.subresource == Some(Subresource::Finalize) => {}
            Some(old) => self.spec.clone_from(&old.spec),
            None => {
                let finalizers = self
                    .spec
                    .get_or_insert_default()
                    .finalizers
                    .get_or_insert_default();
                if !finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
                    finalizers.push(FINALIZER.into());
                }
            }
        }
    }

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        for finalizer in self
            .spec
            .iter()
            .flat_map(|spec| spec.finalizers.iter().flatten())
        {
            admission.problems.label_key("spec.finalizers", finalizer);
            if finalizer != FINALIZER && !finalizer.contains('/') {
                let rule = "a finalizer of your own needs a domain, as in 'example.com/hold'";
                admission
                    .problems
                    .invalid("spec.finalizers", finalizer, rule);
            }
        }
        let enforced = crate::admission::pod_security::LABEL;
        let level = self
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(enforced));
        if level.is_some_and(|level| level != "privileged" && level != "baseline") {
            admission.warnings.push(format!(
                "metadata.labels[{enforced}]: quorumpi enforces no more than `baseline`"
            ));
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let phase = self.status.as_ref().and_then(|status| status.phase.clone());
        vec![
            cell::name(&self.metadata),
            phase.unwrap_or_default(),
            cell::age(&self.metadata, now),
        ]
    }
}

/// The annotation that holds a project's name for people.
pub const DISPLAY_NAME: &str = "openshift.io/display-name";
pub const PROJECT_COLUMNS: &[Column] = &[Plain("Name"), Plain("Display Name"), Plain("Status")];

/// A namespace as OpenShift shows it. Nothing is written through this view.
pub const AS_PROJECT: View = View {
    show: |namespace| {
        let mut project = namespace.clone();
        project
            .rest
            .insert("apiVersion".into(), PROJECTS.api_version.into());
        project.rest.insert("kind".into(), PROJECTS.kind.into());
        Ok(project)
    },
    store: |_, _| Err(ApiError::wrong_method()),
};

pub fn project_cells(namespace: &Object, _: Timestamp) -> Result<Vec<String>> {
    let value = namespace.to_value()?;
    let cells = [
        &value["metadata"]["name"],
        &value["metadata"]["annotations"][DISPLAY_NAME],
        &value["status"]["phase"],
    ];
    Ok(cells
        .map(|cell| cell.as_str().unwrap_or_default().into())
        .into())
}

/// Checks that the request's namespace takes new objects, and returns the guards that make a
/// write depend on that. So nothing can slip in after the namespace's controller has emptied it.
pub fn guard_creation(call: &Call, name: &str) -> Result<Vec<(String, Option<Revision>)>> {
    let (resource, namespace) = (call.route.resource, &call.route.namespace);
    if !resource.namespaced {
        return Ok(Vec::new());
    }
    let entry = call
        .server
        .store
        .local()
        .get(&NAMESPACES.key("", namespace));
    let entry = entry.ok_or_else(|| ApiError::not_found(&NAMESPACES, namespace))?;
    if peek::<Value>(&entry.value, "metadata.deletionTimestamp")?.is_some() {
        let why = format!(
            "unable to create new content in namespace {namespace} because it is being terminated"
        );
        let cause = json!({"reason": "NamespaceTerminating", "message": why, "field": "metadata.namespace"});
        let details = json!({"name": name, "group": resource.group, "kind": resource.plural, "causes": [cause]});
        return Err(ApiError::forbidden(resource, name, why).with_details(details));
    }
    Ok(vec![(entry.key.clone(), Some(entry.revision))])
}

/// Marks a namespace as `Terminating`, unless the cluster cannot do without it.
pub fn begin_termination(object: &mut Object) -> Result<()> {
    if PERMANENT.contains(&object.name()) {
        return Err(ApiError::forbidden(
            &NAMESPACES,
            object.name(),
            "this namespace may not be deleted",
        ));
    }
    let mut namespace: Namespace = object.to_typed()?;
    namespace.status.get_or_insert_default().phase = Some("Terminating".into());
    *object = Object::from_typed(&namespace)?;
    Ok(())
}
