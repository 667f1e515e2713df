//! `quorumpi token`: makes, lists and deletes the tokens with which boards join.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, PostParams},
};
use quorumpi_api::{
    join::{self, ClusterInfo, Role, SECRET_TYPE, StoredToken, Token, secret_name},
    lease::SYSTEM_NAMESPACE,
    selector::{is_dns_subdomain, is_label_value},
};

use crate::{
    client::{self, ClusterArg, explain},
    terminal::say,
};

/// How long the cluster has to answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest that a token can last, and that `join` can be told to wait.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quorumpi token create | ssh worker3 sudo quorumpi join --token-file -
  quorumpi token create --role control-plane --board cp2 --ttl 10m
  quorumpi token delete 7f3kq2")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArg,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print a new token
    Create {
        /// What boards may join as: worker, or control-plane, which is given the CA's key
        #[arg(long, default_value = "worker")]
        role: Role,
        /// Admit only a board of this name
        #[arg(long, value_name = "NAME", value_parser = board_name)]
        board: Option<String>,
        /// How long it lasts, in cluster time
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
        ttl: Duration,
    },
    /// Show the tokens, without their secrets
    List,
    /// End a token. Boards that have joined with it stay
    Delete {
        /// The token's first six characters
        id: String,
    },
}

/// Reads a duration such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok();
    let parsed = parsed.and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|parsed| (Duration::from_secs(1)..=MAX_DURATION).contains(parsed))
        .ok_or("write it like 90s, 10m or 1h30m, from 1s to 8760h")
}

/// Reads a board's name from the command line.
pub fn board_name(text: &str) -> Result<String, &'static str> {
    let fits = is_dns_subdomain(text) && is_label_value(text) && !text.contains('.');
    fits.then(|| text.into())
        .ok_or("a board's name is up to 63 lower-case letters, digits and inner hyphens")
}

/// Whom a token admits, and for how long.
#[derive(Clone, Debug)]
pub struct TokenTerms {
    /// Whether it admits members, or else workers.
    pub control_plane: bool,
    /// The only name that it admits, if there is one.
    pub board: Option<String>,
    /// How long it lasts.
    pub ttl: Duration,
}

/// Does what the command line asks.
pub async fn run(args: Args) -> Result<ExitCode> {
    let (client, server) = client::find(&args.cluster).await?;
    let work = async {
        match args.command {
            Command::Create { role, board, ttl } => {
                let terms = TokenTerms {
                    control_plane: role == Role::ControlPlane,
                    board,
                    ttl,
                };
                create(&client, &terms).await
            }
            Command::List => table(&client).await,
            Command::Delete { id } => {
                ensure!(
                    join::is_token_id(&id),
                    "name a token by its first six characters, as `quorumpi token list` shows them"
                );
                if !delete(&client, &id).await? {
                    bail!("there is no token {id}; `quorumpi token list` shows them");
                }
                Ok(format!("deleted token {id}"))
            }
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    let outcome = outcome.context("no answer").flatten();
    say(outcome.with_context(|| format!("cannot manage the tokens at {server}"))?)?;
    Ok(ExitCode::SUCCESS)
}

/// Makes a token, and clears away those that have expired.
pub async fn create(client: &Client, terms: &TokenTerms) -> Result<String> {
    let info = cluster_info(client).await?;
    for expired in list(client).await?.iter().filter(|t| t.expires <= info.now) {
        delete(client, &expired.id).await?;
    }
    let token = Token::generate(&info.ca_sha256);
    let token = token.map_err(|_| anyhow!("the kernel gives no random numbers"))?;
    let role = match terms.control_plane {
        true => Role::ControlPlane,
        false => Role::Worker,
    };
    let expires = Timestamp::from_second(info.now.checked_add(terms.ttl)?.as_second() + 1)?;
    let secret = token.stored(role, terms.board.clone(), expires).to_secret();
    let created = secrets(client)
        .create(&PostParams::default(), &secret)
        .await;
    created.map_err(explain)?;
    Ok(token.reveal())
}

async fn table(client: &Client) -> Result<String> {
    let now = cluster_info(client).await?.now;
    let row = |id: &str, role: &str, board: &str, end: &str| {
        format!("{id:<7} {role:<14} {board:<16} {end}")
    };
    let mut rows = vec![row("ID", "ROLE", "BOARD", "EXPIRES")];
    for token in list(client).await? {
        let end = match token.expires.as_second() - now.as_second() {
            left @ 1.. => format!("in {:#}", SignedDuration::from_secs(left)),
            _ => "expired".into(),
        };
        let board = token.board.as_deref().unwrap_or("<any>");
        rows.push(row(&token.id, &token.role.to_string(), board, &end));
    }
    Ok(rows.join("\n"))
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

async fn cluster_info(client: &Client) -> Result<ClusterInfo> {
    let request = http::Request::get(join::INFO_PATH).body(Vec::new())?;
    client.request(request).await.map_err(explain)
}

async fn list(client: &Client) -> Result<Vec<StoredToken>> {
    let params = ListParams::default().fields(&format!("type={SECRET_TYPE}"));
    let secrets = secrets(client).list(&params).await.map_err(explain)?;
    Ok(secrets
        .iter()
        .filter_map(StoredToken::from_secret)
        .collect())
}

/// Says whether there was such a token.
async fn delete(client: &Client, id: &str) -> Result<bool> {
    match secrets(client)
        .delete(&secret_name(id), &DeleteParams::default())
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        deleted => deleted.map(|_| true).map_err(explain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_and_bounds() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        for wrong in ["", "60", "0s", "-1h", "8761h", "soon"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }
}
