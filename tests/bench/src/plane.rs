//! Three members of either kind. They are numbered from 0, and named from `cp1`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorumpi_api::lease::{CONTROLLER_MANAGER, SCHEDULER};
use serde_json::{Value, json};

use crate::client::{Client, Server, until};

pub const MEMBERS: usize = 3;
/// How long a try may take while a cluster settles.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn name(member: usize) -> String {
    format!("cp{}", member + 1)
}

pub fn number(name: &str) -> Result<usize> {
    let found = (0..MEMBERS).find(|member| self::name(*member) == name);
    found.with_context(|| format!("{name:?} is no member"))
}

pub trait Plane {
    fn servers(&self) -> &[Server];
    /// The Raft leader. Fails unless every member follows it.
    async fn leader(&self) -> Result<usize>;
    fn set_cable(&self, member: usize, plugged: bool) -> Result<()>;
    /// Starts again the programs that have exited, as a kubelet would.
    fn revive(&mut self) -> Result<()>;
    /// A member's daemons.
    fn pids(&self, member: usize) -> Result<Vec<i32>>;
    /// How much has been logged for a member by others than its daemons.
    fn bytes_logged(&self, member: usize) -> Result<usize>;

    /// A connection to some member other than this one.
    async fn beside(&self, member: usize) -> Result<Client> {
        self.servers()[(member + 1) % MEMBERS].connect().await
    }

    /// Waits until every member takes a write, and gives the leader.
    async fn settle(&mut self) -> Result<usize> {
        until("a settled cluster", PATIENCE, async || {
            self.revive()?;
            let leader = self.leader().await?;
            for server in self.servers() {
                let mark =
                    json!({"metadata": {"annotations": {"bench": fastrand::u32(..).to_string()}}});
                let client = server.connect().await?;
                client.patch("/api/v1/namespaces/default", &mark).await?;
            }
            ensure!(self.leader().await? == leader, "the leader has changed");
            Ok(leader)
        })
        .await
    }

    /// Waits until both leases are being renewed, and gives the active controller manager's member.
    async fn active(&mut self) -> Result<usize> {
        let client = self.servers()[0].connect().await?;
        let mut holder = String::new();
        for name in [SCHEDULER, CONTROLLER_MANAGER] {
            let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}");
            let mut first = Value::Null;
            holder = until("a renewal", PATIENCE, async || {
                self.revive()?;
                let spec = client.get(&path).await?["spec"].take();
                if first.is_null() {
                    first = spec["renewTime"].clone();
                }
                ensure!(first != spec["renewTime"], "{name} is not being renewed");
                Ok(spec["holderIdentity"].as_str().context("no holder")?.into())
            })
            .await?;
        }
        number(holder.split('_').next().unwrap_or_default())
    }
}
