//! One change, and a thousand watchers on one member.

use anyhow::Result;
use futures::future::try_join_all;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::agents;
use crate::{
    client::{Client, DEADLINE, Watch},
    figures::record,
    lab::Lab,
    plane::Plane,
    work::{deploy::NODES, rest},
};

pub async fn run(lab: &Lab) -> Result<()> {
    let (admin, mut watches) = (lab.servers()[0].connect().await?, Vec::new());
    // One user may not have so many.
    for user in 0..10 {
        let client = agents::certify(lab, &format!("watcher{user}"))?[0]
            .connect()
            .await?;
        for _ in 0..100 {
            watches.push(
                client
                    .watch(&format!("{NODES}?labelSelector=watched"))
                    .await?,
            );
        }
    }
    rest::until_quiet(lab).await?;
    for change in 0..20 {
        let (before, began) = (encodings(&admin).await?, Instant::now());
        let patch = json!({"metadata": {"labels": {"watched": change.to_string()}}});
        admin.patch(&format!("{NODES}/cp1"), &patch).await?;
        timeout(
            DEADLINE,
            try_join_all(watches.iter_mut().map(Watch::next::<IgnoredAny>)),
        )
        .await??;
        record(
            "One change to 1,000 watchers",
            "ms",
            began.elapsed().as_secs_f64() * 1e3,
        );
        let made = encodings(&admin).await? - before;
        // To the watchers the first is a node that appears, and to the agents one that changes.
        if change > 0 {
            record("Encodings of that change", "", made);
        }
    }
    Ok(())
}

async fn encodings(client: &Client) -> Result<f64> {
    let page = String::from_utf8(client.send(Method::GET, "/metrics", None).await?.into())?;
    let count = page
        .lines()
        .find_map(|line| line.strip_prefix("quorumpi_watch_encodings_total "));
    Ok(count.unwrap_or("0").parse()?)
}
