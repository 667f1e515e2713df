//! OpenShift's Route, which leads one host name, or one path under it, to a Service.
//!
//! A Route is the older cousin of an Ingress. It has one host, may carry its own certificate, and
//! can share its requests between several Services by weight. `k8s-openapi` does not have it, so its
//! types are written here, with the traits that `kube` and the caches ask for.
//!
//! Left out: the insides of `httpHeaders`, which are kept as they came.

use k8s_openapi::{
    NamespaceResourceScope,
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, Time},
        util::intstr::IntOrString,
    },
};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

/// The domain under which a Route that names no host is given one.
pub const DOMAIN: &str = "apps.quorumpi.internal";
/// The weight of a backend that names none.
pub const DEFAULT_WEIGHT: i32 = 100;
/// The type of the condition which says whether a Route is served.
pub const ADMITTED: &str = "Admitted";

/// A Route.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Route {
    /// Its name, namespace and labels.
    pub metadata: ObjectMeta,
    /// What its user asks for.
    pub spec: RouteSpec,
    /// What has become of that.
    pub status: RouteStatus,
}

/// Which requests a Route takes, and where they go.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    /// The host. The API server fills it in if the user does not.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub host: String,
    /// What to put before [`DOMAIN`] when the host is filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdomain: Option<String>,
    /// Only requests for this path, or one under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The first backend.
    pub to: RouteTarget,
    /// Up to three more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternate_backends: Vec<RouteTarget>,
    /// Which of the endpoints' ports to use, if not the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<RoutePort>,
    /// Set if the Route is for HTTPS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<RouteTls>,
    /// `None`, or `Subdomain` for every host beside this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wildcard_policy: Option<String>,
    /// Headers to set or remove.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_headers: Option<serde_json::Value>,
}

/// A Service in the Route's namespace.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct RouteTarget {
    /// Always `Service`.
    pub kind: String,
    /// The Service's name.
    pub name: String,
    /// Its share of the requests, from 0 to 256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i32>,
}

/// A port of a Service's endpoints.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoutePort {
    /// The name of the Service's port, or the number on which the *pods* listen.
    pub target_port: IntOrString,
}

/// How a Route treats TLS.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteTls {
    /// Where TLS ends: `edge`, `passthrough` or `reencrypt`.
    pub termination: String,
    /// The host's certificate, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// Its private key, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The rest of its chain, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    /// With `reencrypt`, the authority of the pods' certificates, as PEM.
    #[serde(rename = "destinationCACertificate")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination_ca_certificate: Option<String>,
    /// A TLS Secret, in place of `certificate` and `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_certificate: Option<ExternalCertificate>,
    /// What plain HTTP gets: `Allow`, `Redirect`, or by default `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_edge_termination_policy: Option<String>,
}

/// A Secret in the Route's namespace.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ExternalCertificate {
    /// The Secret's name.
    pub name: String,
}

/// What the routers have made of a Route.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct RouteStatus {
    /// One verdict for each router. A cluster has one router.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<RouteIngress>,
}

/// One router's verdict.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteIngress {
    /// The host that was judged.
    pub host: String,
    /// The router's name.
    pub router_name: String,
    /// Whether it is [admitted](ADMITTED), and if not, why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<RouteCondition>,
    /// The wildcard policy that was judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wildcard_policy: Option<String>,
    /// Where the router is reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub router_canonical_hostname: Option<String>,
}

/// One fact about a Route.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteCondition {
    /// Which fact.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why, in a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl Route {
    /// Its Services, the first one first.
    pub fn backends(&self) -> impl Iterator<Item = &RouteTarget> {
        std::iter::once(&self.spec.to).chain(&self.spec.alternate_backends)
    }

    /// The [`ADMITTED`] condition, once its present host has been judged.
    pub fn admission(&self) -> Option<&RouteCondition> {
        let verdicts = self.status.ingress.iter();
        let current = verdicts.filter(|verdict| verdict.host == self.spec.host);
        let mut conditions = current.flat_map(|verdict| &verdict.conditions);
        conditions.find(|condition| condition.type_ == ADMITTED)
    }

    /// Whether it is to be served.
    pub fn is_admitted(&self) -> bool {
        self.admission().is_some_and(|c| c.status == "True")
    }
}

impl k8s_openapi::Resource for Route {
    const API_VERSION: &'static str = "route.openshift.io/v1";
    const GROUP: &'static str = "route.openshift.io";
    const KIND: &'static str = "Route";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "routes";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Route {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Serialize for Route {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use k8s_openapi::Resource;
        let mut fields = serializer.serialize_struct(Self::KIND, 5)?;
        fields.serialize_field("apiVersion", Self::API_VERSION)?;
        fields.serialize_field("kind", Self::KIND)?;
        fields.serialize_field("metadata", &self.metadata)?;
        fields.serialize_field("spec", &self.spec)?;
        fields.serialize_field("status", &self.status)?;
        fields.end()
    }
}
