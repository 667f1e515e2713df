//! Reaching a cluster through a kubeconfig.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use quorumpi_api::{
    config::{API_PORT, BoardConfig, DEFAULT_PATH},
    status::{Account, ClusterView},
};

use crate::kubeconfig;

/// The board on which a command runs.
#[derive(Debug, clap::Args)]
pub struct BoardArg {
    /// This board's configuration
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH, global = true)]
    pub config: PathBuf,
}

impl BoardArg {
    /// Reads the configuration.
    pub fn load(&self) -> Result<BoardConfig> {
        Ok(BoardConfig::load(&self.config)?)
    }

    /// Whether this machine is a board, or the user says that it is.
    pub fn is_present(&self) -> bool {
        self.config.as_os_str() != DEFAULT_PATH || self.config.exists()
    }
}

/// The cluster that a command asks.
#[derive(Debug, clap::Args)]
pub struct ClusterArg {
    /// The kubeconfig to use [default: KUBECONFIG, then ~/.kube/config, then a member's own keys]
    #[arg(long, value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    board: BoardArg,
}

/// Finds the cluster as kubectl does. A member with no kubeconfig asks its own API server.
pub async fn find(cluster: &ClusterArg) -> Result<(Client, String)> {
    let named = match &cluster.kubeconfig {
        Some(path) => Kubeconfig::read_from(path).map(Some),
        None => Kubeconfig::from_env(),
    };
    let at_home = env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    if matches!(named, Ok(None)) && !at_home && cluster.board.is_present() {
        let config = cluster.board.load()?;
        let own = format!("https://{}:{API_PORT}", config.address);
        let text =
            kubeconfig::for_administrator(&config, &own).context("there is no kubeconfig")?;
        return connect(Kubeconfig::from_yaml(&text)?).await;
    }
    let found = named.and_then(|named| named.map_or_else(Kubeconfig::read, Ok));
    connect(found.map_err(|error| {
        // The lines after the first quote the file, which holds keys.
        let error = error.to_string();
        let error = error.lines().next().unwrap_or_default();
        anyhow!(
            "cannot find the cluster: {error}; pass --kubeconfig or set KUBECONFIG. \
             `quorumpi lab kubeconfig` prints a lab's"
        )
    })?)
    .await
}

/// A client for the kubeconfig's current context, and the server's address. Boards are on the
/// local network, so no HTTP proxy is used.
pub async fn connect(kubeconfig: Kubeconfig) -> Result<(Client, String)> {
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.context("the kubeconfig names no usable cluster")?;
    config.proxy_url = None;
    // A 503 is an answer worth showing, not a reason to wait.
    config.default_retry = false;
    let server = config.cluster_url.to_string();
    let client = Client::try_from(config).context("cannot use the kubeconfig's credentials")?;
    Ok((client, server))
}

/// The cluster as the member that answers sees it.
pub async fn view(client: &Client) -> Result<ClusterView> {
    Ok(account(client).await?.view)
}

/// The same, with its alerts' names.
pub async fn account(client: &Client) -> Result<Account> {
    Account::ask(client).await.map_err(explain)
}

/// The one sentence of a client error that a person needs.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("{} (HTTP {})", status.message, status.code),
        other => anyhow::anyhow!("{}", anyhow::Error::from(other).root_cause()),
    }
}
