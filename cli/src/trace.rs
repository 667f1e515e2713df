//! `quorumpi trace`: the twelve steps from a Deployment to a container, or where they stopped.

mod choice;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use quorumpi_api::{
    alert::tame,
    placement::{Record, SUBRESOURCE},
    selector::is_dns_subdomain,
    trace::{PREFIX, State, Step, Trace},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    client::{self, ClusterArg},
    terminal::{Style, say},
};

const STEPS: [&str; 12] = [
    "the client sends the Deployment",
    "the API server stores it",
    "the controller manager notices",
    "it creates or scales a ReplicaSet",
    "that is stored",
    "it creates a Pod",
    "that is stored",
    "the scheduler notices",
    "it chooses a node",
    "the binding is stored",
    "the agent notices",
    "the runtime starts the container",
];
/// The scheduler's choice.
const CHOICE: u8 = 9;
/// Longer than a member waits for another.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quorumpi trace deployment/hello
  quorumpi trace pod/hello-7d4b9c8f6x-k2m5q
  quorumpi trace deployment/db --namespace class --json")]
pub struct Args {
    /// A deployment, a replicaset or a pod
    #[arg(value_name = "KIND/NAME", value_parser = target)]
    target: (&'static str, String),
    /// Its namespace [default: the kubeconfig's]
    #[arg(long, short, value_parser = dns_name)]
    namespace: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArg,
}

fn dns_name(text: &str) -> Result<String, &'static str> {
    let name = is_dns_subdomain(text).then(|| text.into());
    name.ok_or("a name has only lower-case letters, digits, '-' and '.'")
}

/// The plural and the name.
fn target(text: &str) -> Result<(&'static str, String), &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or_default();
    let plural = match kind.to_lowercase().trim_end_matches(".apps") {
        "deployment" | "deployments" | "deploy" => "deployments",
        "replicaset" | "replicasets" | "rs" => "replicasets",
        "pod" | "pods" | "po" => "pods",
        _ => {
            return Err(
                "write pod/NAME, replicaset/NAME or deployment/NAME; nothing else can be traced",
            );
        }
    };
    Ok((plural, dns_name(name)?))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (client, server) = client::find(&args.cluster).await?;
    let namespace = args
        .namespace
        .as_deref()
        .unwrap_or(client.default_namespace());
    let (plural, name) = &args.target;
    let trace = get::<Trace>(
        &client,
        &server,
        format!("{PREFIX}{namespace}/{plural}/{name}"),
    )
    .await;
    if *plural != "pods" {
        let trace = trace?;
        say(if args.json {
            serde_json::to_string_pretty(&to_json(&trace))?
        } else {
            describe(&trace)
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    // A pod's choice takes fewer rights than its trace, and an earlier release has only the choice.
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/{SUBRESOURCE}");
    let record = get::<Record>(&client, &server, path).await;
    if args.json {
        let mut choice = json!(record?);
        choice["step"] = CHOICE.into();
        let whole = json!({"steps": [choice], "trace": trace.ok().as_ref().map(to_json)});
        say(serde_json::to_string_pretty(&whole)?)?;
    } else {
        let parts = [
            trace.as_ref().ok().map(describe),
            record.as_ref().ok().map(|it| choice::describe(name, it)),
        ];
        if trace.is_err() {
            record?;
        }
        say(Vec::from_iter(parts.into_iter().flatten()).join("\n\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn get<T: DeserializeOwned>(client: &kube::Client, server: &str, path: String) -> Result<T> {
    let answer = client.request(http::Request::get(path).body(Vec::new())?);
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    answer
        .with_context(|| format!("no answer from {server}"))?
        .map_err(client::explain)
}

fn what(step: &Step) -> &'static str {
    STEPS
        .get(usize::from(step.step).wrapping_sub(1))
        .unwrap_or(&"?")
}

fn to_json(trace: &Trace) -> Value {
    let mut all = json!(trace);
    for (place, step) in trace.steps.iter().enumerate() {
        all["steps"][place]["what"] = what(step).into();
    }
    all
}

fn describe(trace: &Trace) -> String {
    let start = trace.steps.iter().find_map(|step| step.time);
    let mut lines = Vec::from_iter(start.map(|time| format!("Times are from {time:.3}.\n")));
    let row = |cells: [&str; 5]| {
        let [step, time, board, revision, what] = cells;
        format!("{step:>4}  {time:>10}  {board:<9} {revision:>8}  {what}")
    };
    lines.push(Style::Bold.paint(row(["STEP", "TIME", "BOARD", "REVISION", "WHAT"])));
    let mut last_object = &None;
    for step in &trace.steps {
        let blank = || {
            if step.state == State::Unknown {
                "unknown"
            } else {
                "-"
            }
            .to_owned()
        };
        let after = step
            .time
            .zip(start)
            .map(|(time, start)| time.duration_since(start));
        let time = after.map_or_else(blank, |it| format!("{:.4} s", it.as_secs_f64()));
        let revision = step.revision.map_or_else(blank, |it| it.to_string());
        let object = step.object.as_ref().filter(|_| step.object != *last_object);
        let what = match (step.state, step.reason.as_ref().or(object)) {
            (State::Stuck, Some(why)) => format!(
                "{}: {} {}",
                what(step),
                Style::Red.paint("STUCK:"),
                tame(why)
            ),
            (State::Waiting, _) => Style::Dim.paint(format!("{} (not yet)", what(step))),
            (_, Some(detail)) => format!("{} ({})", what(step), tame(detail)),
            (_, None) => what(step).into(),
        };
        let board = step.board.as_deref().map_or_else(blank, tame);
        lines.push(row([
            &step.step.to_string(),
            &time,
            &board,
            &revision,
            &what,
        ]));
        last_object = &step.object;
    }
    if trace.steps.iter().any(|step| step.state == State::Unknown) {
        lines.push(
            "\nA step is unknown if its board is off, has restarted, or has done much since."
                .into(),
        );
    }
    lines.extend(
        trace
            .afterwards
            .iter()
            .map(|why| format!("\nThe container started, but: {}", tame(why))),
    );
    lines.join("\n")
}
