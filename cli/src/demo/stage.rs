//! What the demo's story is told with: kubectl, the boards, and a way to wait for things.

use std::{
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::{
    List,
    api::core::v1::{Node, Pod},
};
use quorumpi_api::taint;
use quorumpi_firmware::{Led, Light};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    lab::{self, Cord, Folder, LabStatus},
    terminal::{Style, say},
};

/// How long anything may take before the demo fails.
const PATIENCE: Duration = Duration::from_secs(60);
/// The pause between two looks, and so the precision of the times that are printed.
const PAUSE: Duration = Duration::from_millis(25);

/// A running lab and the kubectl that drives it.
pub struct Stage {
    pub folder: Folder,
    pub kubectl: PathBuf,
}

/// What the story needs to know of a `hello` pod.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Hello {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub address: String,
    pub restarts: i32,
    pub ready: bool,
    pub leaving: bool,
}

impl From<Pod> for Hello {
    fn from(pod: Pod) -> Self {
        let status = pod.status.unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        Self {
            name: pod.metadata.name.unwrap_or_default(),
            uid: pod.metadata.uid.unwrap_or_default(),
            node: pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(),
            restarts: status
                .container_statuses
                .iter()
                .flatten()
                .map(|c| c.restart_count)
                .sum(),
            ready: conditions.any(|c| c.type_ == "Ready" && c.status == "True"),
            address: status.pod_ip.unwrap_or_default(),
            leaving: pod.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl Stage {
    /// Runs kubectl with `input`, and gives its output or fails with its complaint.
    pub async fn kubectl_with(&self, words: &str, input: &str) -> Result<String> {
        let mut command = Command::new(&self.kubectl);
        command
            .env("KUBECONFIG", self.folder.kubeconfig())
            .args(words.split(' '));
        output(command, input).await
    }

    /// Runs kubectl.
    pub async fn kubectl(&self, words: &str) -> Result<String> {
        self.kubectl_with(words, "").await
    }

    /// Runs kubectl where the audience can see.
    pub async fn show_kubectl(&self, words: &str) -> Result<()> {
        show(&format!("kubectl {words}"), &self.kubectl(words).await?)
    }

    /// Fails if a worker of a resumed lab has been closed to pods, since the story needs both.
    pub async fn expect_open_workers(&self) -> Result<()> {
        let path = "/api/v1/nodes?labelSelector=node-role.kubernetes.io%2Fworker";
        let json = self.kubectl(&format!("get --raw {path}")).await?;
        for node in serde_json::from_str::<List<Node>>(&json)?.items {
            let name = node.metadata.name.unwrap_or_default();
            let spec = node.spec.unwrap_or_default();
            ensure!(
                spec.unschedulable != Some(true),
                "{name} is cordoned; open it with `kubectl uncordon {name}`"
            );
            // The cluster's own taints come and go by themselves.
            let mut taints = spec.taints.into_iter().flatten();
            let bar = taints.find(|taint| {
                taint.effect != taint::PREFER_NO_SCHEDULE
                    && !taint.key.starts_with("node.kubernetes.io/")
            });
            if let Some(key) = bar.map(|taint| taint.key) {
                bail!("{name} is tainted; open it with `kubectl taint node {name} {key}-`");
            }
        }
        Ok(())
    }

    /// Every `hello` pod, in order of name.
    pub async fn pods(&self) -> Result<Vec<Hello>> {
        let json = self
            .kubectl("get --raw /api/v1/namespaces/default/pods?labelSelector=app%3Dhello")
            .await?;
        let list: List<Pod> = serde_json::from_str(&json)?;
        Ok(list.items.into_iter().map(Hello::from).collect())
    }

    /// The `hello` pods that are not being deleted, if there are `count` and all are ready.
    pub async fn ready_pods(&self, count: usize) -> Result<Vec<Hello>> {
        let mut pods = self.pods().await?;
        pods.retain(|pod| !pod.leaving);
        ensure!(
            pods.len() == count && pods.iter().all(|pod| pod.ready),
            "the pods are {pods:#?}"
        );
        Ok(pods)
    }

    /// Runs a program on a board, or else on the LAN.
    pub async fn exec(&self, board: Option<&str>, words: &[&str]) -> Result<String> {
        let mut command = Command::from(lab::exec_command(&self.folder, board)?);
        command.args(words);
        output(command, "").await
    }

    /// Asks a pod for its page, and checks that it is that pod which answers.
    pub async fn fetch(&self, pod: &Hello) -> Result<String> {
        let url = format!("http://{}:8080/", pod.address);
        let page = self
            .exec(None, &["busybox", "wget", "-q", "-O", "-", &url])
            .await;
        let page = page.with_context(|| format!("{} does not answer at {url}", pod.name))?;
        ensure!(
            page.contains(&pod.name),
            "{url} answers {page:?}, which is not {}",
            pod.name
        );
        Ok(format!("{url:<26}{page}"))
    }

    /// Has every pod answer where the audience can see.
    pub async fn show_pages(&self, pods: &[Hello]) -> Result<()> {
        for pod in pods {
            say(format!("    {}", self.fetch(pod).await?))?;
        }
        Ok(())
    }

    /// Plugs or pulls a cord, and gives the moment just before.
    pub fn set_cord(&self, board: &str, cord: Cord, plugged: bool) -> Result<Instant> {
        let verb = if plugged { "plug" } else { "unplug" };
        show(&format!("quorumpi lab {verb} {board} {cord}"), "")?;
        let moment = Instant::now();
        lab::set_cord(&self.folder, board, cord, plugged)?;
        Ok(moment)
    }

    /// The boards as they are now.
    pub fn boards(&self) -> Result<LabStatus> {
        LabStatus::read(&self.folder)
    }

    /// The board whose `leader` LED is on.
    pub fn leader(&self) -> Result<String> {
        Ok(self
            .boards()?
            .leader()
            .context("no leader LED is on")?
            .name
            .clone())
    }

    /// Fails unless a board's `led` shows `light`.
    pub fn expect_led(&self, name: &str, led: Led, light: Light) -> Result<()> {
        let shown = self
            .boards()?
            .board(name)
            .is_some_and(|board| board.shows(led, light));
        ensure!(shown, "{name}'s {} LED is not {light}", led.name());
        Ok(())
    }

    /// Fails unless there is a leader and every board is in touch.
    pub fn expect_health(&self) -> Result<()> {
        let lab = self.boards()?;
        let well = |board: &lab::BoardStatus| {
            board.shows(Led::Quorum, Light::On) && board.shows(Led::Fault, Light::Off)
        };
        ensure!(
            lab.leader().is_some() && lab.boards.iter().all(well),
            "the boards show\n{}",
            lab.picture()
        );
        Ok(())
    }

    /// Draws the boards.
    pub fn draw(&self) -> Result<()> {
        say(format!("\n{}", indent(&self.boards()?.picture())))
    }
}

/// Looks until `look` succeeds, and gives what it saw and how long after `since` that was.
pub async fn until<T>(since: Instant, look: impl AsyncFn() -> Result<T>) -> Result<(T, Duration)> {
    loop {
        match look().await {
            Ok(seen) => return Ok((seen, since.elapsed())),
            Err(error) if since.elapsed() > PATIENCE => {
                return Err(error.context(format!("gave up after {PATIENCE:?}")));
            }
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// Prints a command and its output.
pub fn show(command: &str, output: &str) -> Result<()> {
    let text = format!("{}\n{output}", Style::Cyan.paint(format!("$ {command}")));
    say(indent(&text))
}

/// Prints something that was checked and found true.
pub fn confirm(fact: &str) -> Result<()> {
    say(format!("  {} {fact}", Style::Green.paint("✓")))
}

/// Prints something that came true, and how long it took.
pub fn confirm_after(fact: &str, time: Duration) -> Result<()> {
    confirm(&format!(
        "{fact} after {}",
        Style::Bold.paint(format!("{:.2} s", time.as_secs_f32()))
    ))
}

fn indent(text: &str) -> String {
    text.lines()
        .map(|line| format!("    {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}

async fn output(mut command: Command, input: &str) -> Result<String> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let program = command.as_std().get_program().to_owned();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {program:?}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes()).await?;
    }
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await;
    let output =
        output.map_err(|_| anyhow!("{program:?} did not finish within {PATIENCE:?}"))??;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    ensure!(output.status.success(), "{}", text(&output.stderr));
    Ok(text(&output.stdout))
}
