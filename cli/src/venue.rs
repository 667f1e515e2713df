//! Where a drill or a lesson takes place: in a lab, or on boards whose plugs a person pulls.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use http::{Request, Uri};
use kube::Client;
use quorumpi_api::sight::{self, Sight};
use tokio::time::timeout;

use crate::{
    args::FolderArg,
    client::{self, ClusterArg},
    lab::{self, Folder},
};

/// How long a person has to find a plug.
pub const PERSONS_PATIENCE: Duration = Duration::from_secs(600);
/// How long one question to the cluster may take.
pub const ANSWER_TIME: Duration = Duration::from_secs(4);

#[derive(Debug, clap::Args)]
pub struct VenueArgs {
    #[command(flatten)]
    folder: FolderArg,
    #[command(flatten)]
    cluster: ClusterArg,
    /// Say which plug to pull and wait for it, even in a lab
    #[arg(long, global = true)]
    by_hand: bool,
}

pub struct Venue {
    pub client: Client,
    pub server: String,
    /// The kubeconfig, unless it is the one that kubectl would find by itself.
    pub kubeconfig: Option<PathBuf>,
    /// The lab whose plugs may be pulled.
    pub lab: Option<Folder>,
    /// Where the cluster's Ingresses answer.
    pub ingress: SocketAddr,
}

impl VenueArgs {
    /// A lab's plugs are pulled only if the kubeconfig leads to that very lab.
    pub async fn find(self) -> Result<Venue> {
        let (is_named, mut cluster) = (self.folder.is_named(), self.cluster);
        let folder = self.folder.resolve()?;
        let entrances = lab::entrances(&folder);
        let at_home = env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let is_chosen = cluster.kubeconfig.is_some() || env::var_os("KUBECONFIG").is_some();
        let entrances = match entrances {
            Err(error) if is_named && !is_chosen => return Err(error),
            other => other.ok(),
        };
        if entrances.is_some() && !is_chosen && (is_named || !at_home) {
            cluster.kubeconfig = Some(folder.kubeconfig());
        }
        let (client, server) = client::find(&cluster).await?;
        let url: Uri = server.parse()?;
        let place = (
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443),
        );
        let api = place.to_socket_addrs().ok().and_then(|mut all| all.next());
        let api = api.with_context(|| format!("cannot find the address of {server}"))?;
        let mut ingress = SocketAddr::new(api.ip(), 80);
        let mut is_lab = false;
        if let Some((ports, http)) = entrances {
            let is_forwarded =
                api.ip() == Ipv4Addr::LOCALHOST && ports.values().any(|it| *it == api.port());
            is_lab = is_forwarded || (is_named && ports.keys().any(|it| api.ip() == *it));
            if is_forwarded {
                ingress.set_port(http);
            }
        }
        Ok(Venue {
            lab: (is_lab && !self.by_hand).then_some(folder),
            kubeconfig: cluster.kubeconfig,
            client,
            server,
            ingress,
        })
    }
}

impl Venue {
    /// The boards and Raft, as the member that answers sees them.
    pub async fn sight(&self) -> Result<Sight> {
        let answer = self
            .client
            .request(Request::get(sight::PATH).body(Vec::new())?);
        let answer = timeout(ANSWER_TIME, answer).await.ok();
        let answer = answer.with_context(|| format!("no answer from {}", self.server))?;
        answer.map_err(client::explain)
    }
}

/// What keeps a cluster from being whole, if anything does.
pub fn ailment(sight: &Sight) -> Option<String> {
    let silent = sight.members.iter().find(|it| !it.reachable);
    let unready = sight.nodes.iter().find(|it| !it.ready);
    let lapsed = sight.leases.iter().find(|it| it.expired);
    let leaderless = !sight.quorum || sight.leader.is_none();
    None.or(silent.map(|it| format!("member {} does not answer", it.name)))
        .or(leaderless.then(|| "there is no leader".into()))
        .or(unready.map(|it| format!("node {} is not Ready", it.name)))
        .or(lapsed.map(|it| format!("nobody holds the lease {}", it.name)))
}

/// The board that holds a component's lease, and the lease's epoch.
pub fn holder(sight: &Sight, lease: &str) -> Result<(String, u64)> {
    let found = sight
        .leases
        .iter()
        .find(|it| it.name == lease && !it.expired);
    let found = found.with_context(|| format!("nobody holds the lease {lease}"))?;
    Ok((found.board.clone(), found.epoch))
}

/// The members that do not lead.
pub fn followers(sight: &Sight) -> Vec<String> {
    let names = sight.members.iter().map(|it| it.name.clone());
    names
        .filter(|name| Some(name) != sight.leader.as_ref())
        .collect()
}

/// The nodes that are no members.
pub fn workers(sight: &Sight) -> Vec<String> {
    let names = sight.nodes.iter().map(|it| it.name.clone());
    names
        .filter(|name| sight.members.iter().all(|it| it.name != *name))
        .collect()
}
