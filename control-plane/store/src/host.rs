//! What a member asks of its operating system, besides a disk: sockets, threads and the date.
//!
//! The simulation puts a module of its own in this one's place. Durations come from tokio's clock,
//! which it controls too.

use std::{
    io,
    net::SocketAddr,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
pub(crate) use tokio::net::{TcpListener as Listener, TcpStream as Stream};
use tokio::time::{Instant, sleep};

use crate::config::DEAD_AFTER;

/// This board's own idea of the time.
pub(crate) fn clock() -> SystemTime {
    SystemTime::now()
}

/// A moment in the past, which is the same for all callers.
pub(crate) fn origin() -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN
}

/// Does work that waits for the disk, on a thread that may.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(io::Error::other)?
}

/// Gives a task that waits for the disk a thread of its own.
pub(crate) fn in_background(
    name: &str,
    task: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || {
            // sled hands each flush to rayon, and waking other threads costs more than the work. In a
            // pool of one, this thread does it. Should that fail, the common pool does.
            let alone = rayon::ThreadPoolBuilder::new().num_threads(1);
            let _pool = alone.use_current_thread().build();
            runtime.block_on(task);
        })
        .map(drop)
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<Listener> {
    let socket = socket_for(address)?;
    socket.set_reuse_address(true)?;
    // A board that boots with its cable out may not have its address yet.
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Listener::from_std(socket.into())
}

/// Makes a connection send at once, and notice when its other end has vanished.
pub(crate) fn tune(stream: &Stream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(DEAD_AFTER))?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(DEAD_AFTER)
            .with_interval(DEAD_AFTER),
    )
}

/// Whether a TCP handshake completes, which takes nothing from the daemon but a listening socket.
///
/// The socket itself is asked, after the wait. A time-out around an asynchronous connect could fire
/// merely because *this* process was short of CPU.
pub(crate) async fn kernel_accepts(address: SocketAddr, wait: Duration) -> io::Result<bool> {
    let socket = socket_for(address)?;
    socket.set_linger(Some(Duration::ZERO))?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
        _ => sleep(wait).await,
    }
    Ok(socket.peer_addr().is_ok())
}

fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )
}
