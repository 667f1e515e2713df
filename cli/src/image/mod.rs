//! `quorumpi image`: gives every node an image without a registry.
//!
//! This reads the [`archive`], and then does the [`import`] through the API, as
//! [`quorumpi_api::image`] describes.

mod archive;
mod import;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use http::Method;
use indicatif::HumanBytes;
use quorumpi_api::image::{Listed, Listing, Name, State};

use crate::{
    client::ClusterArg,
    operations::Operations,
    terminal::{Style, confirm, say},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  docker save -o app.tar app:v1 && quorumpi image import app.tar
  quorumpi image list
  quorumpi image remove app:v1")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArg,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Give every node the images in an archive, and wait until each Ready node has them
    #[command(
        after_help = "A node that is away, or joins later, copies them from the others.

Examples:
  docker save -o app.tar app:v1 && quorumpi image import app.tar
  docker save app:v1 | quorumpi image import -
  skopeo copy --all docker://redis:7 oci-archive:redis.tar
  quorumpi image import redis.tar --name redis:7"
    )]
    Import {
        /// A `docker save` or OCI archive, which may be in gzip or zstd; - is standard input
        file: PathBuf,
        /// What pods will call the archive's one image [default: the names in the archive]
        #[arg(long)]
        name: Option<Name>,
    },
    /// Show the imported images, and which nodes have them
    #[command(
        after_help = "`kubectl get nodes -o yaml` shows pulled and built-in images too.

Example:
  quorumpi image list --json"
    )]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take an imported image from every node; containers that run on it go on
    #[command(after_help = "Example:\n  quorumpi image remove app:v1 --yes")]
    Remove {
        /// The image, such as app:v1
        name: Name,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

/// Does what the command line asks.
pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = Operations::find(&args.cluster).await?;
    match args.command {
        Command::Import { file, name } => return import::run(&cluster, &file, name).await,
        Command::List { json: true } => say(serde_json::to_string_pretty(&list(&cluster).await?)?)?,
        Command::List { json: false } => say(table(&list(&cluster).await?))?,
        Command::Remove { name, yes } => {
            if !yes {
                confirm(&format!("take {name} from every node"))?;
            }
            cluster
                .call(Method::DELETE, &format!("images/{name}"), Vec::new())
                .await?;
            say(format!("{name} is removed."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(cluster: &Operations) -> Result<Listing> {
    cluster.ask(Method::GET, "images", Vec::new()).await
}

fn table(listing: &Listing) -> String {
    if listing.images.is_empty() {
        return "No image is imported. `quorumpi image import FILE` adds one.".into();
    }
    let names = listing
        .images
        .iter()
        .map(|image| image.name.to_string().len());
    let width = names.max().unwrap_or_default();
    let row = |[name, digest, size, nodes]: [&str; 4]| {
        format!("{name:<width$}  {digest:<12.12}  {size:<10}  {nodes}")
    };
    let mut lines = vec![Style::Bold.paint(row(["IMAGE", "DIGEST", "SIZE", "NODES"]))];
    for image in &listing.images {
        let (name, size) = (image.name.to_string(), HumanBytes(image.bytes).to_string());
        let nodes = format!("{}/{}", ready(image), image.nodes.len());
        lines.push(row([&name, image.digest.hex(), &size, &nodes]));
        lines.extend(exceptions(image));
    }
    lines.join("\n")
}

/// How many nodes have an image.
fn ready(image: &Listed) -> usize {
    image
        .nodes
        .values()
        .filter(|state| **state == State::Ready)
        .count()
}

/// A line for each node that does not.
fn exceptions(image: &Listed) -> impl Iterator<Item = String> {
    image.nodes.iter().filter_map(|(node, state)| {
        let news = match state {
            State::Ready => return None,
            State::Fetching => "is fetching it".into(),
            State::Failed(why) => format!("has failed to get it, and keeps trying: {why}"),
            State::Unusable(why) => format!("cannot run it: {why}"),
            State::Away(why) => format!("gets it once it is back: {why}"),
        };
        Some(format!("  {node} {}", news.replace(char::is_control, " ")))
    })
}
