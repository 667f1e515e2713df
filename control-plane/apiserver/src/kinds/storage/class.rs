//! StorageClasses.

use jiff::Timestamp;
use k8s_openapi::api::storage::v1::StorageClass;
use quorumpi_api::volume::{self, NO_PROVISIONER, PROVISIONER};

use crate::kinds::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};

impl Kind for StorageClass {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Provisioner"),
        Plain("ReclaimPolicy"),
        Plain("VolumeBindingMode"),
        Plain("AllowVolumeExpansion"),
        Plain("Age"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        self.reclaim_policy.get_or_insert_with(|| "Delete".into());
        self.volume_binding_mode
            .get_or_insert_with(|| "Immediate".into());
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let problems = &mut admission.problems;
        match self.provisioner.as_str() {
            "" => problems.required("provisioner", ""),
            name => problems.label_key("provisioner", &name.to_ascii_lowercase()),
        }
        let (policy, mode) = (&self.reclaim_policy, &self.volume_binding_mode);
        problems.one_of("reclaimPolicy", policy.as_deref(), &["Delete", "Retain"]);
        let modes = &["Immediate", "WaitForFirstConsumer"];
        problems.one_of("volumeBindingMode", mode.as_deref(), modes);
        if let Some(old) = old {
            for (field, is_changed) in [
                ("provisioner", self.provisioner != old.provisioner),
                ("parameters", self.parameters != old.parameters),
                ("reclaimPolicy", *policy != old.reclaim_policy),
            ] {
                if is_changed {
                    problems.forbidden(field, "field is immutable");
                }
            }
            problems.immutable("volumeBindingMode", mode, &old.volume_binding_mode);
        }
        let is_ours = self.provisioner == PROVISIONER;
        for (field, is_set) in [
            (
                "allowVolumeExpansion",
                self.allow_volume_expansion == Some(true),
            ),
            ("mountOptions", self.mount_options.is_some()),
            ("parameters", is_ours && self.parameters.is_some()),
        ] {
            if is_set {
                admission.unheeded(field);
            }
        }
        if is_ours && !volume::waits_for_pod(self) {
            admission.warnings.push(format!(
                "volumeBindingMode: {PROVISIONER} makes volumes only with WaitForFirstConsumer"
            ));
        } else if !is_ours && self.provisioner != NO_PROVISIONER {
            admission.warnings.push(format!(
                "provisioner: quorumpi has only {PROVISIONER}, so it makes no volumes of this class"
            ));
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let mark = volume::is_default(self).then_some(" (default)");
        vec![
            cell::name(&self.metadata) + mark.unwrap_or_default(),
            self.provisioner.clone(),
            self.reclaim_policy.clone().unwrap_or_default(),
            self.volume_binding_mode.clone().unwrap_or_default(),
            self.allow_volume_expansion.unwrap_or(false).to_string(),
            cell::age(&self.metadata, now),
        ]
    }
}
