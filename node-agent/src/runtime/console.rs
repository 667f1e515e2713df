//! A process's input and output, by way of the conmon that holds them.
//!
//! conmon listens on a packet socket, `attach`, in its bundle. What a client sends there is the
//! process's input. Each packet that comes back is output, behind a byte that says of which kind. A
//! line written to the pipe `winsz` resizes the terminal.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::Path,
};

use bytes::Bytes;
use nix::libc::O_NONBLOCK;
use serde::Deserialize;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixDatagram;

use super::Launch;

/// The most that is sent in one packet. conmon drops what does not fit its buffer.
const INPUT_BYTES: usize = 8 << 10;
/// More than any conmon sends in one packet.
const OUTPUT_BYTES: usize = 66 << 10;
/// The byte before a packet of standard error.
const STDERR: u8 = 3;
/// The most rows or columns that conmon accepts.
const MAX_SIZE: u16 = 1000;

/// A terminal's size, as clients write it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Size {
    #[serde(alias = "width")]
    pub width: u16,
    #[serde(alias = "height")]
    pub height: u16,
}

/// Where a process wrote something. All that it writes to a terminal counts as standard output.
#[derive(Clone, Copy, Debug)]
pub enum Outlet {
    Stdout,
    Stderr,
}

/// One client's connection to a conmon.
pub struct Console {
    socket: UnixDatagram,
    sizes: File,
}

impl Console {
    /// Connects to the conmon whose bundle is `folder`.
    pub(super) fn connect(folder: &Path) -> io::Result<Self> {
        // A socket's path may have only 107 bytes.
        let short = File::open(folder)?;
        let path = format!("/proc/self/fd/{}/attach", short.as_raw_fd());
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        socket.connect(&SockAddr::unix(path)?)?;
        let mut options = File::options();
        options.read(true).write(true).custom_flags(O_NONBLOCK);
        Ok(Self {
            // Once connected, a packet socket is used just as a datagram socket is.
            socket: UnixDatagram::from_std(OwnedFd::from(socket).into())?,
            sizes: options.open(folder.join("winsz"))?,
        })
    }

    /// Room for [`read`](Self::read).
    pub fn buffer() -> Vec<u8> {
        vec![0; OUTPUT_BYTES]
    }

    /// The next piece of output, or nothing once conmon has exited.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<Option<(Outlet, Bytes)>> {
        let count = match self.socket.recv(buffer).await {
            // This says, once, that conmon left some input unread. Its output is still there.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                self.socket.recv(buffer).await?
            }
            count => count?,
        };
        Ok(buffer[..count].split_first().map(|(kind, bytes)| {
            let outlet = match *kind {
                STDERR => Outlet::Stderr,
                _ => Outlet::Stdout,
            };
            (outlet, Bytes::copy_from_slice(bytes))
        }))
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        for packet in bytes.chunks(INPUT_BYTES) {
            self.socket.send(packet).await?;
        }
        Ok(())
    }

    pub fn close_input(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    pub fn resize(&self, size: Size) -> io::Result<()> {
        let (height, width) = (size.height.min(MAX_SIZE), size.width.min(MAX_SIZE));
        // Of several lines that it reads at once, conmon 2.1.6 heeds only the first. So a size that it
        // has yet to read is taken back.
        match (&self.sizes).read(&mut [0; 64]) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => (&self.sizes).write_all(format!("{height} {width}\n").as_bytes()),
        }
    }
}

/// Readies a container for the console that it asks for, and gives conmon's options for that.
pub(super) fn prepare(launch: &mut Launch) -> Vec<&'static str> {
    if launch.tty {
        name_terminal(&mut launch.environment);
    }
    let options = [
        ("--terminal", launch.tty),
        ("--stdin", launch.stdin),
        ("--leave-stdin-open", !launch.stdin_once || launch.tty),
    ];
    let wanted = options.into_iter().filter(|(_, is_wanted)| *is_wanted);
    wanted.map(|(option, _)| option).collect()
}

/// Tells programs what kind of terminal they have, unless their variables do.
pub(super) fn name_terminal(environment: &mut Vec<String>) {
    if !environment.iter().any(|pair| pair.starts_with("TERM=")) {
        environment.push("TERM=xterm".into());
    }
}
