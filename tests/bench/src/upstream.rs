//! Kubernetes with etcd: three hosts, each a network namespace, on a bridge in this process's own.
//!
//! The API has TLS and RBAC, as ours has. Beyond that it has it easier: etcd speaks without TLS, no
//! kubelet runs, and the scheduler and controller manager are administrators.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Method;
use quorumpi_api::pki::{self, Authority, Credential, Subject};
use serde_json::json;

use crate::{
    client::{Server, until},
    plane::{self, MEMBERS, Plane},
    process::{Child, named_by, run},
};

const TUNED_ETCD: &str = "--heartbeat-interval 30 --election-timeout 150 --pre-vote";
const TUNED_COMPONENT: &str = "--leader-elect-lease-duration 2s --leader-elect-renew-deadline 1500ms \
    --leader-elect-retry-period 250ms --kube-api-qps 5000 --kube-api-burst 5000";
const PATIENCE: Duration = Duration::from_secs(2);

fn address(member: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, member as u8 + 1)
}

struct Program {
    member: usize,
    line: String,
    child: Child,
}

pub struct Upstream {
    dir: PathBuf,
    servers: Vec<Server>,
    programs: Vec<Program>,
    /// The processes that hold the hosts' namespaces.
    hosts: Vec<Child>,
}

impl Upstream {
    /// Starts it, in a network namespace that must be new.
    pub async fn start(dir: &Path, tuned: bool) -> Result<Self> {
        write_keys(dir)?;
        let addresses = Vec::from_iter((0..MEMBERS).map(address));
        let mut plane = Self {
            dir: dir.into(),
            servers: Server::all(&dir.join("kubeconfig"), &addresses).await?,
            programs: Vec::new(),
            hosts: wire()?,
        };
        let [etcd, component] = [TUNED_ETCD, TUNED_COMPONENT].map(|it| if tuned { it } else { "" });
        let peer = |member| format!("{}=http://{}:2380", plane::name(member), address(member));
        let peers = Vec::from_iter((0..MEMBERS).map(peer)).join(",");
        for member in 0..MEMBERS {
            let (name, own) = (plane::name(member), address(member));
            plane.launch(member, format!(
                "etcd {etcd} --name {name} --data-dir {name}.etcd --initial-cluster {peers} \
                 --listen-peer-urls http://{own}:2380 --initial-advertise-peer-urls http://{own}:2380 \
                 --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://{own}:2379"
            ))?;
            plane.launch(member, format!(
                "kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {own} \
                 --tls-cert-file {name}.crt --tls-private-key-file server.key --client-ca-file ca.crt \
                 --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
                 --service-account-issuer https://kubernetes --service-account-key-file token.pub \
                 --service-account-signing-key-file token.key"
            ))?;
        }
        for member in 0..MEMBERS {
            until("an API server", PATIENCE, async || {
                let client = plane.servers[member].connect().await?;
                client.send(Method::GET, "/readyz", None).await
            })
            .await?;
            let flags = format!(
                "{component} --kubeconfig kubeconfig --master https://{}:6443",
                address(member)
            );
            plane.launch(member, format!("kube-scheduler {flags}"))?;
            let signing = "--service-account-private-key-file token.key";
            plane.launch(member, format!("kube-controller-manager {flags} {signing}"))?;
        }
        Ok(plane)
    }

    fn launch(&mut self, member: usize, line: String) -> Result<()> {
        let (program, flags) = line.split_once(' ').context("a program has flags")?;
        let log = self
            .dir
            .join(format!("{}.{program}.log", plane::name(member)));
        let mut command = on(&self.hosts[member]);
        command.arg(named_by("UPSTREAM_BIN")?.join(program));
        command
            .args(flags.split_whitespace())
            .current_dir(&self.dir);
        // A proxy's variables would lead it off the LAN.
        command.env_clear().env("PATH", named_by("PATH")?);
        let log = File::options().create(true).append(true).open(log)?;
        let child = Child(command.stdout(Stdio::null()).stderr(log).spawn()?);
        self.programs.push(Program {
            member,
            line,
            child,
        });
        Ok(())
    }
}

/// The start of a command that runs on a host.
fn on(host: &Child) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--net", "--uts", "--target", &host.0.id().to_string()]);
    command
}

fn ip(words: &str) -> Result<()> {
    run(Command::new("ip").args(words.split(' '))).map(drop)
}

/// Makes the bridge, and the hosts with their cables.
fn wire() -> Result<Vec<Child>> {
    ip("link add lan up type bridge")?;
    ip("address add 10.77.0.254/24 dev lan")?;
    let host = |member| {
        let script = format!(
            "hostname {} && echo && exec sleep infinity",
            plane::name(member)
        );
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "sh", "-c", &script]);
        let mut host = Child(command.stdout(Stdio::piped()).spawn()?);
        host.0
            .stdout
            .take()
            .context("it has a pipe")?
            .read_exact(&mut [0])?;
        let (port, pid) = (format!("port{member}"), host.0.id());
        ip(&format!(
            "link add {port} up master lan type veth peer name eth0 netns {pid}"
        ))?;
        let own = address(member);
        let script =
            format!("ip address add {own}/24 dev eth0 && ip link set eth0 up && ip link set lo up");
        run(on(&host).args(["sh", "-c", &script]))?;
        Ok(host)
    };
    (0..MEMBERS).map(host).collect()
}

fn write_keys(dir: &Path) -> Result<()> {
    let ca = Authority::generate()?;
    let (authority, key, token_key) = (Authority::load(&ca)?, pki::new_key()?, pki::new_key()?);
    for member in 0..MEMBERS {
        let (name, address) = (&plane::name(member), address(member));
        let subject = Subject {
            name,
            address,
            floating_address: address,
        };
        let certificate =
            authority.certify(subject, Credential::Member, &pki::public_key(&key)?)?;
        fs::write(dir.join(format!("{name}.crt")), certificate)?;
    }
    let admin = authority.administrator()?;
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "bench",
        "clusters": [{"name": "bench", "cluster": {
            "server": format!("https://{}:6443", address(0)), "certificate-authority": "ca.crt",
        }}],
        "users": [{"name": "bench", "user": {"client-certificate": "admin.crt", "client-key": "admin.key"}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
    });
    for (name, text) in [
        ("ca.crt", ca.certificate),
        ("server.key", key),
        ("admin.crt", admin.certificate),
        ("admin.key", admin.key),
        ("token.pub", pki::public_key(&token_key)?),
        ("token.key", token_key),
        ("kubeconfig", kubeconfig.to_string()),
    ] {
        fs::write(dir.join(name), text)?;
    }
    Ok(())
}

impl Plane for Upstream {
    fn servers(&self) -> &[Server] {
        &self.servers
    }

    async fn leader(&self) -> Result<usize> {
        let mut leaders = Vec::new();
        for member in 0..MEMBERS {
            let mut etcd = TcpStream::connect_timeout(&(address(member), 2379).into(), PATIENCE)?;
            etcd.set_read_timeout(Some(PATIENCE))?;
            etcd.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            let metrics = std::io::read_to_string(etcd)?;
            ensure!(
                metrics.contains("\netcd_server_has_leader 1"),
                "a member has no leader"
            );
            leaders.extend(
                metrics
                    .contains("\netcd_server_is_leader 1")
                    .then_some(member),
            );
        }
        ensure!(leaders.len() == 1, "the leaders are {leaders:?}");
        Ok(leaders[0])
    }

    fn set_cable(&self, member: usize, plugged: bool) -> Result<()> {
        ip(&format!(
            "link set port{member} {}",
            if plugged { "up" } else { "down" }
        ))
    }

    fn revive(&mut self) -> Result<()> {
        let has_exited = |it: &mut Program| !matches!(it.child.0.try_wait(), Ok(None));
        for Program { member, line, .. } in Vec::from_iter(self.programs.extract_if(.., has_exited))
        {
            self.launch(member, line)?;
        }
        Ok(())
    }

    fn pids(&self, member: usize) -> Result<Vec<i32>> {
        let own = self.programs.iter().filter(|it| it.member == member);
        Ok(own.map(|it| it.child.0.id().cast_signed()).collect())
    }

    /// They write their own logs.
    fn bytes_logged(&self, _: usize) -> Result<usize> {
        Ok(0)
    }
}
