//! Stands in for [`crate::host`]: the same calls, answered for whichever board is running.

use std::{
    cell::Cell,
    fmt, io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep},
};
use tracing::{Level, subscriber::DefaultGuard};
use tracing_subscriber::fmt::format::Writer;

use super::network::{self, End, address_of, board_at};

/// How long TCP waits before it sends a lost SYN again.
const SYN_RETRY: Duration = Duration::from_secs(1);

/// The board whose turn it is.
#[derive(Clone, Copy)]
pub(super) struct Here {
    pub board: usize,
    pub booted: Instant,
    /// What its clock said then.
    pub date: SystemTime,
    /// The longest that a sync takes now.
    pub sync_millis: u64,
}

thread_local! {
    pub(super) static HERE: Cell<Option<Here>> = const { Cell::new(None) };
}

fn here() -> Here {
    HERE.get().expect("only a board has a host")
}

pub(crate) fn clock() -> SystemTime {
    here().date + here().booted.elapsed()
}

pub(crate) fn origin() -> Instant {
    here().booted
}

/// Takes as long as one sync does on this board.
pub(super) async fn wait_for_disk() {
    if let Some(here) = HERE.get() {
        sleep(Duration::from_millis(fastrand::u64(1..=here.sync_millis))).await;
    }
}

pub(crate) async fn blocking<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    wait_for_disk().await;
    work()
}

pub(crate) fn in_background(
    _: &str,
    task: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    tokio::spawn(task);
    Ok(())
}

pub(crate) struct Listener(usize);

pub(crate) fn listen(address: SocketAddr) -> io::Result<Listener> {
    network::with(|network| network.listen(board_at(address)));
    Ok(Listener(board_at(address)))
}

impl Listener {
    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let next = std::future::poll_fn(|cx| network::with(|network| network.accept(self.0, cx)));
        let (end, caller) = next.await;
        Ok((Stream(end), address_of(caller)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        network::with(|network| network.stop_listening(self.0));
    }
}

pub(crate) struct Stream(End);

impl Stream {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let (from, to) = (here().board, board_at(address));
        loop {
            match network::with(|network| network.round_trip(from, to)) {
                Some(time) => break sleep(time).await,
                None => sleep(SYN_RETRY).await,
            }
        }
        network::with(|network| network.connect(from, to)).map(Self)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        network::with(|network| network.close(self.0));
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        network::with(|network| network.read(self.0, cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(network::with(|network| network.write(self.0, data)))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The model network behaves as a tuned connection does.
pub(crate) fn tune(_: &Stream) -> io::Result<()> {
    Ok(())
}

pub(crate) async fn kernel_accepts(address: SocketAddr, wait: Duration) -> io::Result<bool> {
    let (from, to) = (here().board, board_at(address));
    let accepts = network::with(|network| {
        network.is_listening(to) && network.round_trip(from, to).is_some_and(|time| time < wait)
    });
    sleep(wait).await;
    Ok(accepts)
}

/// Prints this thread's logs with the simulated time and the board, if `QUORUMPI_LOG` is set.
pub(super) fn log_if_asked() -> Option<DefaultGuard> {
    fn stamp(line: &mut Writer<'_>) -> fmt::Result {
        let board = HERE.get().map_or(0, |here| here.board + 1);
        write!(line, "{:8.3} cp{board}", network::now().as_secs_f32())
    }
    let level: Level = std::env::var("QUORUMPI_LOG").ok()?.parse().unwrap();
    let logs = tracing_subscriber::fmt().with_max_level(level);
    let logs = logs
        .with_ansi(false)
        .with_timer(stamp as fn(&mut Writer<'_>) -> _);
    Some(tracing::subscriber::set_default(logs.finish()))
}
