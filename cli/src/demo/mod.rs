//! `quorumpi demo`: a story in five steps, each checked against the live cluster.
//!
//! The cluster is driven only through the real kubectl and the lab's own commands. A step fails if
//! what it promises does not happen. The times are measured and printed, but not judged.

mod stage;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use quorumpi_api::{config::Paths, timing::Profile};
use quorumpi_firmware::{Led, Light};

use crate::{
    args::UpArgs,
    daemon,
    lab::{self, Cord, Folder},
    terminal::{Style, say, shell_word},
};
use stage::{Hello, Stage, confirm, confirm_after, show, until};

const MANIFEST: &str = include_str!("../../../examples/hello.yaml");
const REPLICAS: usize = 3;
const SCALED_REPLICAS: usize = 4;
/// The write that is acknowledged last before the quorum goes.
const LAST_WRITE: &str = "label deployment hello written=before-the-outage";

/// Tells the story, and leaves the lab up unless interrupted.
pub async fn run(folder: &Folder, kubectl: PathBuf) -> Result<ExitCode> {
    let stage = Stage {
        folder: folder.clone(),
        kubectl,
    };
    let found = stage.kubectl("version --client").await;
    found.context("the demo needs kubectl; `make demo` fetches one, or pass --kubectl")?;
    let interrupted = daemon::shutdown_signal()?;

    say(Style::Bold.paint("Starting three control-plane boards and two workers"))?;
    let began = Instant::now();
    let boards = UpArgs {
        control_planes: Some(3),
        workers: Some(2),
        timing: Some(Profile::Fast),
        ..UpArgs::default()
    };
    lab::restart(folder, &boards).await?;
    confirm_after("every board is ready", began.elapsed())?;

    tokio::select! {
        biased;
        () = interrupted => {
            lab::stop(folder)?;
            bail!("interrupted; the lab is stopped");
        }
        told = tell(&stage) => told.with_context(|| {
            let (logs, down) = (folder.command("logs BOARD"), folder.command("down"));
            format!("the demo failed, and left the lab up: see `{logs}`, then stop it with `{down}`")
        })?,
    }
    say_what_to_try(&stage)?;
    Ok(ExitCode::SUCCESS)
}

async fn tell(stage: &Stage) -> Result<()> {
    let heading = |title| say(format!("\n{}", Style::Bold.paint(title)));
    heading("1. Three pods run on the workers")?;
    deploy(stage).await?;
    heading("2. The leader's cable is pulled")?;
    let (cut_off, mut pods) = pull_the_leaders_cable(stage).await?;
    heading("3. A second board loses power")?;
    let powerless = lose_the_quorum(stage).await?;
    crash_a_container(stage, &mut pods).await?;
    heading("4. Both return")?;
    regain_the_quorum(stage, &cut_off, &powerless, &pods).await?;
    heading("5. A worker loses power")?;
    lose_a_worker(stage, &pods[0].node).await
}

async fn deploy(stage: &Stage) -> Result<()> {
    stage.expect_open_workers().await?;
    stage
        .kubectl("delete deployment hello --ignore-not-found")
        .await?;
    let none_left = async || {
        let pods = stage.pods().await?;
        let names: Vec<_> = pods.iter().map(|pod| pod.name.as_str()).collect();
        ensure!(
            names.is_empty(),
            "other pods have the label app=hello; delete {}, and whatever made them",
            names.join(", ")
        );
        Ok(())
    };
    until(Instant::now(), none_left).await?;

    let applied = Instant::now();
    show(
        "kubectl apply -f examples/hello.yaml",
        &stage.kubectl_with("apply -f -", MANIFEST).await?,
    )?;
    let (pods, time) = until(applied, async || stage.ready_pods(REPLICAS).await).await?;
    stage.show_kubectl("get pods -o wide").await?;
    confirm_after("three pods are ready", time)?;

    let lab = stage.boards()?;
    for pod in &pods {
        let on_worker = lab.board(&pod.node).is_some_and(|board| !board.is_member());
        ensure!(
            on_worker,
            "{} runs on {}, which is no worker",
            pod.name,
            pod.node
        );
        container(stage, pod).await?;
    }
    confirm("runc lists a running container for each, on its worker")?;
    stage.show_pages(&pods).await?;
    confirm("each answers HTTP on its own address")?;
    stage.draw()
}

/// Gives the board that was cut off, and the pods as they are afterwards.
async fn pull_the_leaders_cable(stage: &Stage) -> Result<(String, Vec<Hello>)> {
    let (old, _) = until(Instant::now(), async || stage.leader()).await?;
    let pulled = stage.set_cord(&old, Cord::Cable, false)?;
    let scale = format!("scale deployment hello --replicas={SCALED_REPLICAS}");
    let successor = async || {
        let new = stage.leader()?;
        ensure!(new != old, "{old} still leads");
        Ok(new)
    };
    let ((_, dark), (new, led), (answer, written), (_, fault)) = tokio::try_join!(
        until(pulled, async || stage.expect_led(
            &old,
            Led::Leader,
            Light::Off
        )),
        until(pulled, successor),
        until(pulled, async || stage.kubectl(&scale).await),
        until(pulled, async || stage.expect_led(
            &old,
            Led::Fault,
            Light::On
        )),
    )?;
    confirm_after(&format!("{old}'s leader LED is dark"), dark)?;
    confirm_after(&format!("{new}'s leader LED is lit"), led)?;
    confirm_after(&format!("{old}'s fault LED is lit"), fault)?;
    show(&format!("kubectl {scale}"), &answer)?;
    confirm_after(
        "the write is acknowledged, through the same address,",
        written,
    )?;
    let (pods, _) = until(pulled, async || stage.ready_pods(SCALED_REPLICAS).await).await?;
    confirm("a fourth pod is ready")?;
    stage.show_kubectl(LAST_WRITE).await?;
    stage.draw()?;
    Ok((old, pods))
}

/// Gives the board that lost power.
async fn lose_the_quorum(stage: &Stage) -> Result<String> {
    let (leader, _) = until(Instant::now(), async || stage.leader()).await?;
    let pulled = stage.set_cord(&leader, Cord::Power, false)?;
    let refusal = async || match stage.kubectl("get pods").await {
        Ok(_) => bail!("kubectl still gets an answer"),
        Err(error) if error.to_string().contains("no quorum") => Ok(error.to_string()),
        Err(error) => Err(error),
    };
    let (message, time) = until(pulled, refusal).await?;
    show("kubectl get pods", &message)?;
    confirm_after("kubectl is told that there is no quorum, and why,", time)?;
    Ok(leader)
}

async fn crash_a_container(stage: &Stage, pods: &mut [Hello]) -> Result<()> {
    stage.show_pages(pods).await?;
    confirm("every pod still answers")?;
    let victim = &pods[0];
    let pid = container(stage, victim).await?;
    show(
        &format!(
            "quorumpi lab exec --board {} -- kill -KILL {pid}",
            victim.node
        ),
        "",
    )?;
    let killed = Instant::now();
    stage
        .exec(
            Some(&victim.node),
            &["busybox", "kill", "-KILL", &pid.to_string()],
        )
        .await?;
    let replaced = async || {
        ensure!(
            container(stage, victim).await? != pid,
            "the container has not died"
        );
        stage.fetch(victim).await
    };
    let (_, time) = until(killed, replaced).await?;
    confirm_after(
        &format!("{}'s container is restarted and answers", victim.name),
        time,
    )?;
    pods[0].restarts += 1;
    stage.draw()
}

async fn regain_the_quorum(
    stage: &Stage,
    cut_off: &str,
    powerless: &str,
    pods: &[Hello],
) -> Result<()> {
    let plugged = stage.set_cord(cut_off, Cord::Cable, true)?;
    stage.set_cord(powerless, Cord::Power, true)?;
    let (_, time) = until(plugged, async || stage.expect_health()).await?;
    confirm_after("there is a leader, and every board is in touch,", time)?;

    let query = "get deployment hello -o jsonpath={.spec.replicas},{.metadata.labels.written}";
    let (found, _) = until(plugged, async || stage.kubectl(query).await).await?;
    ensure!(
        found == format!("{SCALED_REPLICAS},before-the-outage"),
        "a write was lost: {found:?}"
    );
    confirm("both acknowledged writes are there: the four replicas and the label")?;

    // A wrongful eviction would come once the nodes' leases and the pods' tolerations had run out.
    let timing = Profile::Fast.timing();
    tokio::time::sleep(timing.node_lease + timing.default_toleration + Duration::from_secs(1))
        .await;
    let unchanged = async || {
        let now = stage.pods().await?;
        ensure!(
            now == pods,
            "the pods should be {pods:#?}, but are {now:#?}"
        );
        Ok(())
    };
    until(plugged, unchanged).await?;
    stage.show_kubectl("get pods").await?;
    confirm("no pod was evicted, and only the container that we killed was restarted")?;
    stage.draw()
}

async fn lose_a_worker(stage: &Stage, worker: &str) -> Result<()> {
    let pulled = stage.set_cord(worker, Cord::Power, false)?;
    let moved = async || {
        let pods = stage.ready_pods(SCALED_REPLICAS).await?;
        ensure!(
            pods.iter().all(|pod| pod.node != worker),
            "{worker} still has pods"
        );
        Ok(pods)
    };
    let (pods, time) = until(pulled, moved).await?;
    stage.show_pages(&pods).await?;
    let nodes: BTreeSet<_> = pods.iter().map(|pod| pod.node.as_str()).collect();
    confirm_after(
        &format!(
            "all four pods are ready on {}",
            Vec::from_iter(nodes).join(" and ")
        ),
        time,
    )?;
    stage.draw()?;

    let plugged = stage.set_cord(worker, Cord::Power, true)?;
    let back = async || {
        stage.expect_health()?;
        stage
            .kubectl(&format!(
                "wait node/{worker} --for=condition=Ready --timeout=0"
            ))
            .await?;
        ensure!(
            stage.pods().await?.len() == SCALED_REPLICAS,
            "its old pods are still listed"
        );
        Ok(())
    };
    let (_, time) = until(plugged, back).await?;
    stage.show_kubectl("get nodes").await?;
    confirm_after(
        &format!("{worker} is Ready, and its old pods are gone,"),
        time,
    )?;
    stage.draw()
}

/// The process id, on its board, of the container that runc is running for `pod`.
async fn container(stage: &Stage, pod: &Hello) -> Result<u32> {
    #[derive(serde::Deserialize)]
    struct Container {
        pid: u32,
        status: String,
        bundle: String,
    }
    let root = format!(
        "--root={}",
        Paths::default().run.join("agent/runc").display()
    );
    let json = stage
        .exec(Some(&pod.node), &["runc", &root, "list", "--format=json"])
        .await?;
    let containers: Option<Vec<Container>> = serde_json::from_str(&json)?;
    let found = containers
        .iter()
        .flatten()
        .find(|c| c.status == "running" && c.bundle.contains(&pod.uid));
    Ok(found
        .with_context(|| format!("runc on {} runs nothing for {}", pod.node, pod.name))?
        .pid)
}

fn say_what_to_try(stage: &Stage) -> Result<()> {
    let mut folders = vec![lab::daemon_folder()?];
    folders.extend(
        stage
            .kubectl
            .parent()
            .filter(|folder| folder.is_absolute())
            .map(PathBuf::from),
    );
    let on_path: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.retain(|folder| !on_path.contains(folder));

    if let Some(link) = stage.boards()?.dashboard_link {
        say(format!(
            "\n{}\n    {link}",
            Style::Bold.paint("To pull the plugs in a browser:")
        ))?;
    }
    say(format!(
        "\n{}",
        Style::Bold.paint("The lab is still up. To use it from this shell:")
    ))?;
    for folder in folders {
        say(format!(
            "    export PATH={}:\"$PATH\"",
            shell_word(folder.display())
        ))?;
    }
    say(format!(
        "    export QUORUMPI_LAB={}
    export KUBECONFIG={}

Then try:
    quorumpi lab status --watch          in a second terminal, to see the LEDs
    kubectl get pods -o wide
    quorumpi lab unplug cp2 power        and `plug` to put it back
    quorumpi lab partition cp1 cp2,cp3   and `heal` to mend it
    quorumpi status
    quorumpi trace deployment/hello
    quorumpi lesson list

To stop:
    quorumpi lab down                    add --wipe to delete it too",
        shell_word(&stage.folder),
        shell_word(stage.folder.kubeconfig().display())
    ))
}
