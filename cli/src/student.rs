//! `quorumpi student`: a namespace for each student, and a kubeconfig that reaches nothing else.
//!
//! It is all ordinary objects. The student acts as a service account, which has the role `edit` in
//! the student's namespace. The account itself is kept out of the student's reach, and every token
//! dies with it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{ConfigMap, Namespace, ServiceAccount},
    rbac::v1::RoleBinding,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use quorumpi_api::{
    lease::SYSTEM_NAMESPACE, pki::CA_FILE, selector::is_dns_subdomain, student::NAMESPACE,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    client::{self, ClusterArg, explain},
    kubeconfig,
    terminal::say,
    token::duration,
};

/// How long the cluster has to answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// The label of a namespace that was made for a student.
const LABEL: &str = "quorumpi.io/student";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  (umask 077; quorumpi student add team1 > team1.yaml)
  quorumpi student list
  quorumpi student revoke team1")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArg,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Make a namespace of this name, and print a kubeconfig for it. Run it again for another
    Add {
        #[arg(value_parser = student_name)]
        name: String,
        /// How long the kubeconfig lasts, in cluster time
        #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = duration)]
        ttl: Duration,
        /// The API's URL, as the student reaches it [default: the one that you use]
        #[arg(long, value_name = "URL", value_parser = kubeconfig::https_url)]
        server: Option<String>,
    },
    /// Show the students, and whether they have access
    List,
    /// End every kubeconfig that a student was given. The namespace and all in it stay
    Revoke {
        #[arg(value_parser = student_name)]
        name: String,
    },
}

fn student_name(text: &str) -> Result<String, &'static str> {
    let fits = is_dns_subdomain(text) && text.len() <= 63 && !text.contains('.');
    fits.then(|| text.into())
        .ok_or("a student's name is up to 63 lower-case letters, digits and inner hyphens")
}

/// Does what the command line asks.
pub async fn run(args: Args) -> Result<ExitCode> {
    let (client, own_server) = client::find(&args.cluster).await?;
    let work = async {
        match args.command {
            Command::Add { name, ttl, server } => {
                ensure!(
                    ttl >= Duration::from_secs(600),
                    "a kubeconfig must last at least 10m"
                );
                let ca = authority(&client).await?;
                enrol(&client, &name).await?;
                let token = [("token", issue(accounts(&client), &name, ttl).await?)];
                let server = server.as_ref().unwrap_or(&own_server).trim_end_matches('/');
                Ok(kubeconfig::compose(
                    server,
                    &ca,
                    &format!("student-{name}"),
                    &token,
                    Some(&name),
                ))
            }
            Command::List => table(&client).await,
            Command::Revoke { name } => match accounts(&client)
                .delete(&name, &DeleteParams::default())
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    bail!("no student named {name} has access")
                }
                deleted => deleted.map_err(explain).map(|_| {
                    format!("revoked {name}; `kubectl delete namespace {name}` removes their work")
                }),
            },
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, work)
        .await
        .context("no answer")
        .flatten();
    say(outcome
        .with_context(|| format!("cannot manage the students at {own_server}"))?
        .trim_end())?;
    Ok(ExitCode::SUCCESS)
}

fn accounts(client: &Client) -> Api<ServiceAccount> {
    Api::namespaced(client.clone(), NAMESPACE)
}

async fn authority(client: &Client) -> Result<String> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let data = maps.get("kube-root-ca.crt").await.map_err(explain)?.data;
    data.and_then(|mut data| data.remove(CA_FILE))
        .context("kube-root-ca.crt holds no certificate")
}

/// Makes an object, or those of its fields that are given, as it is written here.
pub async fn apply<K>(api: Api<K>, name: &str, mut object: Value) -> Result<()>
where
    K: k8s_openapi::Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    (object["apiVersion"], object["kind"]) = (K::API_VERSION.into(), K::KIND.into());
    let applied = api
        .patch(name, &PatchParams::apply("quorumpi"), &Patch::Apply(object))
        .await;
    applied.map(drop).map_err(explain)
}

async fn enrol(client: &Client, name: &str) -> Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    apply(namespaces.clone(), NAMESPACE, json!({})).await?;
    match namespaces.get_opt(name).await.map_err(explain)? {
        Some(existing) => ensure!(
            existing.labels().contains_key(LABEL) && name != NAMESPACE,
            "the namespace {name} is not a student's; choose another name, or hand it over with \
             `kubectl label namespace {name} {LABEL}=true pod-security.kubernetes.io/enforce=baseline`"
        ),
        // Without this level, a privileged pod would hand the student a whole board.
        None => {
            let labels = json!({LABEL: "true", "pod-security.kubernetes.io/enforce": "baseline"});
            apply(namespaces, name, json!({"metadata": {"labels": labels}})).await?;
        }
    }
    apply(accounts(client), name, json!({})).await?;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
    });
    apply(
        Api::<RoleBinding>::namespaced(client.clone(), name),
        "student",
        binding,
    )
    .await
}

/// A token for a service account.
pub async fn issue(accounts: Api<ServiceAccount>, name: &str, ttl: Duration) -> Result<String> {
    let mut request = TokenRequest::default();
    request.spec.expiration_seconds = Some(ttl.as_secs().try_into()?);
    let issued = accounts
        .create_token_request(name, &PostParams::default(), &request)
        .await;
    Ok(issued
        .map_err(explain)?
        .status
        .context("the API gave no token")?
        .token)
}

async fn table(client: &Client) -> Result<String> {
    let namespaces = Api::<Namespace>::all(client.clone())
        .list(&ListParams::default().labels(LABEL))
        .await;
    let accounts = accounts(client)
        .list(&ListParams::default())
        .await
        .map_err(explain)?;
    let mut rows = vec![format!("{:<24} ACCESS", "STUDENT")];
    for name in namespaces
        .map_err(explain)?
        .iter()
        .map(ResourceExt::name_any)
    {
        let has_access = accounts.iter().any(|account| account.name_any() == name);
        rows.push(format!(
            "{name:<24} {}",
            if has_access { "granted" } else { "revoked" }
        ));
    }
    Ok(rows.join("\n"))
}
