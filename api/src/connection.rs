//! A TCP connection that tells a dead peer from one that has stopped reading.
//!
//! A pulled cable gives silence, so sockets here have the kernel give up on data that goes
//! unacknowledged (`TCP_USER_TIMEOUT`). But the kernel also gives up on data that it *may not send*,
//! because the other end's window is closed. That happens whenever `kubectl cp` is faster than an SD
//! card, or its output goes to a pager. So while data waits, a [`Connection`] looks at the window,
//! and lifts the time-out for as long as that is closed and the other end answers probes.
//!
//! Left out: probes grow up to two minutes apart, so a peer that dies with its window closed is
//! found out slowly.

use std::{
    io,
    os::fd::AsRawFd,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use nix::{errno::Errno, libc};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::sleep,
};

/// How often the window is looked at, within one period of patience.
const LOOKS: u32 = 8;
/// How many probes of a closed window may go unanswered. The first few come faster than a kernel
/// cares to answer them.
const MAX_UNANSWERED_PROBES: u8 = 3;

/// A TCP connection that fails once its other end has been silent for a while.
pub struct Connection(Arc<Shared>);

struct Shared {
    stream: TcpStream,
    patience: Duration,
    is_watched: AtomicBool,
}

impl Connection {
    /// Gives up on `stream` when what it sends goes unanswered for `patience`.
    pub fn new(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        SockRef::from(&stream).set_tcp_user_timeout(Some(patience))?;
        Ok(Self(Arc::new(Shared {
            stream,
            patience,
            is_watched: AtomicBool::new(false),
        })))
    }
}

/// Looks after the time-out until all that was written has been acknowledged.
async fn watch(shared: Weak<Shared>, patience: Duration) -> io::Result<()> {
    loop {
        sleep(patience / LOOKS).await;
        let Some(shared) = shared.upgrade() else {
            return Ok(());
        };
        // Cleared before the look, so that a write that this misses starts another watcher.
        shared.is_watched.store(false, Ordering::SeqCst);
        let backlog = Backlog::of(&shared.stream)?;
        let timeout = (backlog != Backlog::Unwanted).then_some(patience);
        SockRef::from(&shared.stream).set_tcp_user_timeout(timeout)?;
        if backlog == Backlog::Empty || shared.is_watched.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
    }
}

/// What has become of the data written to a socket.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Backlog {
    Empty,
    OnItsWay,
    /// The other end is alive, and has no room for it.
    Unwanted,
}

impl Backlog {
    #[allow(unsafe_code)]
    fn of(stream: &TcpStream) -> io::Result<Self> {
        // Places in the kernel's `struct tcp_info`, which only ever grows at its end.
        const PROBES: usize = 3;
        const UNACKNOWLEDGED: usize = 24;
        const UNSENT: usize = 144;
        const WINDOW: usize = 228;
        let mut info = [0_u8; WINDOW + 4];
        let mut length = info.len() as libc::socklen_t;
        let (socket, place) = (stream.as_raw_fd(), info.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `length` bytes, and `info` has that many.
        Errno::result(unsafe {
            libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, place, &mut length)
        })?;
        let is_zero = |field: usize| info[field..field + 4] == [0; 4];
        Ok(if is_zero(UNACKNOWLEDGED) && is_zero(UNSENT) {
            Self::Empty
        } else if (is_zero(WINDOW) || is_zero(UNACKNOWLEDGED))
            && info[PROBES] <= MAX_UNANSWERED_PROBES
        {
            Self::Unwanted
        } else {
            Self::OnItsWay
        })
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.stream.poll_read_ready(context))?;
            match self.0.stream.try_read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|count| buffer.advance(count))),
            }
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = loop {
            ready!(self.0.stream.poll_write_ready(context))?;
            match self.0.stream.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => break written?,
            }
        };
        if !self.0.is_watched.swap(true, Ordering::SeqCst) {
            let watcher = watch(Arc::downgrade(&self.0), self.0.patience);
            tokio::spawn(async {
                if let Err(error) = watcher.await {
                    tracing::debug!(%error, "cannot look at a connection's window");
                }
            });
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        match SockRef::from(&self.0.stream).shutdown(std::net::Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Poll::Ready(Ok(())),
            outcome => Poll::Ready(outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, copy, repeat, sink},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_reader_that_pauses_is_waited_for_and_the_time_out_then_returns() {
        const BYTES: u64 = 64 << 20;
        let patience = Duration::from_secs(1);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await;
        let mut near = Connection::new(stream.unwrap(), patience).unwrap();
        let (mut far, _) = listener.accept().await.unwrap();
        let write = async {
            copy(&mut repeat(1).take(BYTES), &mut near).await?;
            near.shutdown().await
        };
        let read = async {
            sleep(patience * 3).await;
            copy(&mut far, &mut sink()).await
        };
        assert_eq!(tokio::try_join!(write, read).unwrap(), ((), BYTES));

        while near.0.is_watched.load(Ordering::SeqCst) {
            sleep(patience / LOOKS).await;
        }
        let timeout = SockRef::from(&near.0.stream).tcp_user_timeout();
        assert_eq!(timeout.unwrap(), Some(patience));
    }
}
