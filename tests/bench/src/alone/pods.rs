//! Real pods on real agents: their cost, their start, and their replacement.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep},
};

use crate::{
    client::{Client, until},
    figures::record,
    lab::Lab,
    plane::Plane,
    process::{self, Memory, megabytes, named_by},
    work::{
        deploy::{self, DEPLOYMENTS, NODES, PODS, Pod},
        rest::CALM,
    },
};

const CROWD: usize = 20;

pub async fn run(lab: &Lab) -> Result<()> {
    let client = &lab.servers()[0].connect().await?;
    weigh(lab, client).await?;
    for number in 0..20 {
        start(lab, client, &format!("quick{number}")).await?;
    }
    for number in 0..5 {
        replace(lab, client, &format!("lost{number}")).await?;
    }
    Ok(())
}

async fn weigh(lab: &Lab, client: &Client) -> Result<()> {
    sleep(CALM).await;
    let pids = &lab.board("worker1")?.pids;
    let idle = megabytes(pids, Memory::Resident)?;
    record("Idle memory of a worker's agent and firmware", "MB", idle);
    record(
        "The anonymous part of a worker's",
        "MB",
        megabytes(pids, Memory::Anonymous)?,
    );

    let mut watch = deploy::watch(client, "crowd").await?;
    let crowd = deploy::deployment("crowd", CROWD, json!({"nodeName": "worker1"}));
    client.create(DEPLOYMENTS, &crowd).await?;
    deploy::count(&mut watch, CROWD, Pod::is_running).await?;
    sleep(CALM / 4).await;
    let board = |pid: &i32| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let mut monitors = process::named("/proc", "conmon")?;
    monitors.retain(|pid| board(pid) == board(&pids[0]));
    ensure!(monitors.len() == CROWD, "{} conmons run", monitors.len());
    // They share one copy of their code.
    let more = megabytes(pids, Memory::Resident)? - idle + megabytes(&monitors, Memory::Anonymous)?;
    record(
        "More for each of 20 pods, with its conmon",
        "MB",
        more / CROWD as f64,
    );
    client.delete(&format!("{DEPLOYMENTS}/crowd")).await?;
    until("the crowd to go", CALM, async || {
        ensure!(client.get(PODS).await?["items"] == json!([]), "pods remain");
        Ok(())
    })
    .await
}

/// From before kubectl starts, until a watch that was already open shows the pod running.
async fn start(lab: &Lab, client: &Client, name: &str) -> Result<()> {
    let mut pod = deploy::deployment(name, 1, json!({"nodeName": null}))["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        ("v1".into(), "Pod".into(), name.into());
    let file = lab.dir.join("pod.json");
    fs::write(&file, pod.to_string())?;
    let mut watch = deploy::watch(client, name).await?;
    let mut apply = Command::new(named_by("KUBECTL")?);
    apply.args(["apply", "-f"]).arg(file).env("HOME", &lab.dir);
    let began = Instant::now();
    process::run(&mut apply)?;
    deploy::count(&mut watch, 1, Pod::is_running).await?;
    record(
        "`kubectl apply` to a running container",
        "s",
        began.elapsed().as_secs_f64(),
    );
    client.delete(&format!("{PODS}/{name}")).await?;
    while watch.next::<Pod>().await?.type_ != "DELETED" {}
    Ok(())
}

async fn replace(lab: &Lab, client: &Client, name: &str) -> Result<()> {
    let mut watch = deploy::watch(client, name).await?;
    client
        .create(DEPLOYMENTS, &deploy::deployment(name, 1, json!({})))
        .await?;
    let old = deploy::count(&mut watch, 1, Pod::is_running).await?;
    let worker = old.spec.node_name.context("a running pod has a node")?;
    // The pull must not keep time with the heartbeats.
    sleep(Duration::from_millis(fastrand::u64(500..1000))).await;
    let began = Instant::now();
    lab.must(&format!("unplug {worker} power"))?;
    let is_new = |pod: &Pod| pod.metadata.name != old.metadata.name && pod.status.address.is_some();
    let address = deploy::count(&mut watch, 1, is_new).await?.status.address;
    until(
        "the new pod's answer",
        Duration::from_millis(250),
        async || {
            let mut pod = TcpStream::connect((address.context("it has an address")?, 8080)).await?;
            pod.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
            let mut answer = String::new();
            pod.read_to_string(&mut answer).await?;
            ensure!(answer.contains("hello v1"), "it said {answer:?}");
            Ok(())
        },
    )
    .await?;
    record(
        "A worker's power pulled, until a new pod answers",
        "s",
        began.elapsed().as_secs_f64(),
    );
    client.delete(&format!("{DEPLOYMENTS}/{name}")).await?;
    lab.must(&format!("plug {worker} power"))?;
    until("the worker's return", CALM, async || {
        let node = client.get(&format!("{NODES}/{worker}")).await?;
        ensure!(node["spec"]["taints"].is_null(), "it is tainted");
        Ok(())
    })
    .await
}
