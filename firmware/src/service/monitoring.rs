//! The firmware's Prometheus metrics. It has no network, so the agent fetches them from a socket.

use std::{convert::Infallible, fs, io, time::Duration};

use parking_lot::Mutex;
use quorumpi_api::{config::Paths, metrics::Page, setup::Setup};
use tokio::{io::AsyncWriteExt, net::UnixListener, time::timeout};

use crate::{Led, Light, led::Lights};

/// How long a caller has to take the page.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives a page to whoever connects. The LEDs work without that, so a failure is only logged.
pub(super) async fn serve(paths: &Paths, shown: &Mutex<Lights>) -> Infallible {
    let Err(error) = listen(paths, shown).await;
    tracing::warn!(%error, "cannot serve metrics");
    std::future::pending().await
}

async fn listen(paths: &Paths, shown: &Mutex<Lights>) -> io::Result<Infallible> {
    let (path, release) = (
        paths.firmware_metrics_socket(),
        Setup::running(paths).release_or_package(),
    );
    fs::create_dir_all(&paths.run)?;
    if fs::exists(&path)? {
        fs::remove_file(&path)?;
    }
    let listener = UnixListener::bind(path)?;
    loop {
        let (mut caller, _) = listener.accept().await?;
        let text = page(&release.version, *shown.lock());
        if !matches!(
            timeout(PATIENCE, caller.write_all(text.as_bytes())).await,
            Ok(Ok(()))
        ) {
            tracing::debug!("a caller did not take the metrics");
        }
    }
}

fn page(version: &str, lights: Lights) -> String {
    let states = Led::ALL.map(|led| {
        let state = match lights.of(led) {
            Light::Off => "off",
            Light::On => "on",
            Light::Blink => "blink",
        };
        ([led.name(), state], 1.0)
    });
    let page = Page::new(version);
    page.gauges(
        "quorumpi_led",
        "What each LED shows.",
        ["led", "state"],
        states,
    );
    page.text()
}
