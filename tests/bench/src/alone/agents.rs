//! Agents that run nothing. Each has a node's certificate, sends real heartbeats, watches its own
//! pods and reports them as running.

use std::{
    fs,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use http::{Method, StatusCode};
use quorumpi_api::{
    lease::{CLAIM_SUBRESOURCE, NODE_NAMESPACE},
    pki::{self, Authority, CA_FILE, CA_KEY_FILE, Credential, Identity, Pki, Subject},
    task::Task,
    timing::Profile,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    client::{Client, Server, allowing},
    lab::Lab,
    plane::Plane,
    work::deploy::{self, NODES, PODS, Pod},
};

/// The pool of their nodes.
pub const POOL: &str = "simulated";

/// The lab's servers, for the agent of a new node.
pub fn certify(lab: &Lab, name: &str) -> Result<Vec<Server>> {
    let own = Pki::new(&lab.dir.join("pki"));
    let ca = Identity {
        certificate: own.text(CA_FILE)?,
        key: own.text(CA_KEY_FILE)?,
    };
    let (key, address) = (pki::new_key()?, Ipv4Addr::LOCALHOST);
    let subject = Subject {
        name,
        address,
        floating_address: address,
    };
    let certificate =
        Authority::load(&ca)?.certify(subject, Credential::Node, &pki::public_key(&key)?)?;
    let (dir, files) = (lab.dir.join("agent"), Credential::Node.files());
    fs::create_dir_all(&dir)?;
    for (file, text) in [
        (CA_FILE, ca.certificate),
        (files.0, certificate),
        (files.1, key),
    ] {
        fs::write(dir.join(file), text)?;
    }
    let tls = Pki::new(&dir).client(Credential::Node)?;
    let as_agent = |server: &Server| Server {
        tls: tls.clone(),
        ..*server
    };
    Ok(lab.servers().iter().map(as_agent).collect())
}

/// Some agents, which work until this is dropped.
pub struct Fleet {
    started: Arc<AtomicUsize>,
    _agents: Vec<Task>,
}

impl Fleet {
    pub async fn start(lab: &Lab, nodes: usize) -> Result<Self> {
        let (started, mut agents) = (Arc::new(AtomicUsize::new(0)), Vec::new());
        for number in 0..nodes {
            let name = format!("simulated{number}");
            let (servers, started) = (certify(lab, &name)?, started.clone());
            servers[0]
                .connect()
                .await?
                .create(NODES, &deploy::node(&name, POOL))
                .await?;
            agents.push(Task::spawn(async move {
                for server in servers.iter().cycle().skip(number) {
                    // Whatever went wrong, the next member may do better.
                    serve(server, &name, &started).await.ok();
                    sleep(Duration::from_millis(150)).await;
                }
            }));
        }
        Ok(Self {
            started,
            _agents: agents,
        })
    }

    /// How many pods they have reported as running.
    pub fn started(&self) -> usize {
        self.started.load(Ordering::Relaxed)
    }
}

async fn serve(server: &Server, node: &str, started: &AtomicUsize) -> Result<()> {
    let timing = Profile::Fast.timing();
    let client = &timeout(Duration::from_secs(1), server.connect()).await??;
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{NODE_NAMESPACE}/leases/{node}/{CLAIM_SUBRESOURCE}"
    );
    let claim =
        json!({"holderIdentity": node, "leaseDurationSeconds": timing.node_lease.as_secs()});
    let beat = async {
        loop {
            timeout(
                timing.node_lease / 2,
                client.send(Method::POST, &lease, Some(&claim)),
            )
            .await??;
            sleep(timing.node_heartbeat).await;
        }
    };
    tokio::select! {
        failure = beat => failure,
        failure = run_pods(client, node, started) => failure,
    }
}

async fn run_pods(client: &Client, node: &str, started: &AtomicUsize) -> Result<()> {
    let mut pods = client
        .watch(&format!(
            "/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"
        ))
        .await?;
    loop {
        let pod: Pod = pods.next().await?.object;
        let path = format!("{PODS}/{}", pod.metadata.name);
        if pod.metadata.deletion_timestamp.is_some() {
            client
                .delete(&format!("{path}?gracePeriodSeconds=0"))
                .await?;
        } else if !pod.is_running() {
            allowing(
                StatusCode::NOT_FOUND,
                client.patch(&format!("{path}/status"), &running()).await,
            )?;
            started.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// What a real agent says of a pod that is ready.
fn running() -> Value {
    let (now, id) = (
        jiff::Timestamp::now(),
        format!("{:064x}", fastrand::u128(..)),
    );
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ];
    let conditions =
        conditions.map(|it| json!({"type": it, "status": "True", "lastTransitionTime": now}));
    let address = Ipv4Addr::new(10, 244, fastrand::u8(..), fastrand::u8(2..255));
    json!({"status": {
        "phase": "Running", "startTime": now, "conditions": conditions,
        "hostIP": "10.76.0.99", "hostIPs": [{"ip": "10.76.0.99"}], "podIP": address, "podIPs": [{"ip": address}],
        "containerStatuses": [{
            "name": "hello", "image": "quorumpi/hello:v1", "imageID": format!("sha256:{id}"),
            "containerID": format!("runc://{id}"), "ready": true, "started": true, "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }],
    }})
}
