//! Work with one member down, and how long that member takes to catch up.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    client::until,
    figures::record,
    lab::Lab,
    plane::{MEMBERS, Plane},
    work::{load, rest},
};

pub async fn run(lab: &mut Lab) -> Result<()> {
    for _ in 0..3 {
        let away = (lab.settle().await? + 1) % MEMBERS;
        rest::until_quiet(lab).await?;
        load::reads(lab.servers(), "default").await?.record("Reads");
        lab.set_cable(away, false)?;
        let mut others = lab.servers().to_vec();
        let server = others.remove(away);
        load::writes(&others, "default")
            .await?
            .record("Writes with one member down");
        load::reads(&others, "default")
            .await?
            .record("Reads with one member down");
        let began = Instant::now();
        lab.set_cable(away, true)?;
        // A read is linearizable, so only a member that has caught up can answer it.
        until("its return", Duration::from_millis(250), async || {
            server
                .connect()
                .await?
                .get("/api/v1/namespaces/default")
                .await
        })
        .await?;
        record(
            "Its catching up on those 10,000 writes",
            "s",
            began.elapsed().as_secs_f64(),
        );
    }
    Ok(())
}
