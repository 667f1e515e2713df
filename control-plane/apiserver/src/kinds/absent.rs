//! The kinds that upstream has and quorumpi lacks.
//!
//! Discovery lists them. If it did not, kubectl would blame a missing CustomResourceDefinition, and
//! never ask. As it is, a manifest that has one is refused with the reason.

use k8s_openapi::api::core::v1::Node;

use super::{Nature, Resource};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const NO_WEBHOOKS: &str = "quorumpi calls no admission webhooks; install without them";
const NO_CEL: &str = "quorumpi evaluates no CEL rules";
const NO_FLOWS: &str = "quorumpi gives each user a fixed share of the API server";
const NO_DEVICES: &str = "quorumpi allocates no devices; use a hostPath volume";
const NO_CSI: &str = "quorumpi has no CSI; use the local-path StorageClass";
const NO_RANGES: &str =
    "quorumpi has one range for Services, which is in the boards' configuration";

const fn global(
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    why: &'static str,
) -> Resource {
    Resource {
        nature: Nature::Absent(why),
        ..Resource::question::<Node>().named(api_version, kind, plural)
    }
}

const fn namespaced(resource: Resource) -> Resource {
    Resource {
        namespaced: true,
        ..resource
    }
}

#[rustfmt::skip]
pub static ALL: [Resource; 23] = [
    namespaced(global("v1", "Binding", "bindings", "post it to the pod's binding subresource")),
    global("v1", "ComponentStatus", "componentstatuses", "use `quorumpi status`"),
    namespaced(global("v1", "PodTemplate", "podtemplates", "put the template in its workload")),
    global(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", NO_WEBHOOKS),
    global(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", NO_WEBHOOKS),
    global(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", NO_CEL),
    global(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", NO_CEL),
    global("apiregistration.k8s.io/v1", "APIService", "apiservices", "quorumpi has no extension API servers, and serves metrics itself"),
    global("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", "boards use `quorumpi join`, and people `quorumpi student add`"),
    global("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "flowschemas", NO_FLOWS),
    global("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration", "prioritylevelconfigurations", NO_FLOWS),
    global("networking.k8s.io/v1", "IPAddress", "ipaddresses", NO_RANGES),
    global("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", NO_RANGES),
    global("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", "quorumpi runs every container with runc"),
    global("resource.k8s.io/v1", "DeviceClass", "deviceclasses", NO_DEVICES),
    namespaced(global("resource.k8s.io/v1", "ResourceClaim", "resourceclaims", NO_DEVICES)),
    namespaced(global("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", NO_DEVICES)),
    global("resource.k8s.io/v1", "ResourceSlice", "resourceslices", NO_DEVICES),
    global("storage.k8s.io/v1", "CSIDriver", "csidrivers", NO_CSI),
    global("storage.k8s.io/v1", "CSINode", "csinodes", NO_CSI),
    namespaced(global("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", NO_CSI)),
    global("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", NO_CSI),
    global("storage.k8s.io/v1", "VolumeAttributesClass", "volumeattributesclasses", NO_CSI),
];
