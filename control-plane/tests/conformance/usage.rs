//! What the pretend pods use. Our API server asks the agents, and upstream's asks a metrics server,
//! so this answers as both.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, Router, extract::State, routing::get};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use jiff::Timestamp;
use parking_lot::Mutex;
use quorumpi_api::{
    pki::{ClientCertificate, Credential, Pki},
    task::Task,
};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::planes::listen;

const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";

/// What the one container of a pod uses.
#[derive(Clone)]
pub struct Reading {
    pub uid: String,
    pub container: String,
    pub millicores: u64,
    pub mebibytes: u64,
}

/// By the pods' names.
pub type Readings = Arc<Mutex<BTreeMap<String, Reading>>>;

pub struct Meter {
    pub port: u16,
    pub readings: Readings,
    _server: Task,
}

impl Meter {
    pub async fn start(pki: &Pki) -> Self {
        let (listener, port) = listen().await;
        let tls = pki.server(Credential::Member, ClientCertificate::Optional);
        let (tls, readings) = (
            TlsAcceptor::from(Arc::new(tls.unwrap())),
            Readings::default(),
        );
        let discovery = json!({
            "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "metrics.k8s.io/v1beta1",
            "resources": [{"name": "pods", "namespaced": true, "kind": "PodMetrics", "verbs": ["get", "list"]}],
        });
        let routes = Router::new()
            .route("/stats/usage", get(as_agent))
            .route(METRICS, get(Json(discovery)))
            .route(
                &format!("{METRICS}/namespaces/default/pods"),
                get(as_metrics_server),
            )
            .with_state(readings.clone());
        let server = Task::spawn(async move {
            loop {
                let handshake = tls.accept(listener.accept().await.unwrap().0);
                let service = TowerToHyperService::new(routes.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    let http = hyper::server::conn::http1::Builder::new();
                    http.serve_connection(stream, service).await.ok()
                });
            }
        });
        Self {
            port,
            readings,
            _server: server,
        }
    }

    /// The objects that lead upstream's API server here.
    pub fn registration(&self) -> String {
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics", "namespace": "kube-system"},
            "spec": {"type": "ExternalName", "externalName": "localhost"},
        });
        let api = json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": {
                "group": "metrics.k8s.io", "version": "v1beta1", "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"name": "metrics", "namespace": "kube-system", "port": self.port},
            },
        });
        format!("{service}\n{api}")
    }
}

async fn as_agent(State(readings): State<Readings>) -> Json<Value> {
    let usage =
        |r: &Reading| json!({"nanocores": r.millicores * 1_000_000, "bytes": r.mebibytes << 20});
    let readings = readings.lock();
    let pods = readings
        .values()
        .map(|r| (r.uid.clone(), json!({&r.container: usage(r)})));
    let node = json!({"nanocores": 0, "bytes": 0});
    Json(json!({"windowMillis": 1000, "node": node, "pods": Value::from_iter(pods)}))
}

/// No scenario measures two workloads, so the selector need not be heeded.
async fn as_metrics_server(State(readings): State<Readings>) -> Json<Value> {
    let item = |(name, r): (&String, &Reading)| {
        let usage =
            json!({"cpu": format!("{}m", r.millicores), "memory": format!("{}Mi", r.mebibytes)});
        json!({
            "metadata": {"name": name, "namespace": "default"},
            "timestamp": Timestamp::now(), "window": "1s",
            "containers": [{"name": r.container, "usage": usage}],
        })
    };
    let items = Value::from_iter(readings.lock().iter().map(item));
    Json(json!({"kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1", "items": items}))
}
