//! A LAN that carries TCP, as programs see it.
//!
//! Bytes arrive in order. A segment that is lost, or meets a cut, is sent again after ever longer
//! pauses and holds up those behind it, until the connection times out. A board without power is
//! silent, and one that is back answers an old connection with a reset. The kernel of a paused
//! process goes on accepting connections and bytes.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::io::ReadBuf;

use crate::config::DEAD_AFTER;

pub const BOARDS: usize = 5;
const FIRST_RETRY: Duration = Duration::from_millis(200);

thread_local! {
    static NETWORK: RefCell<Network> = RefCell::default();
    static NOW: Cell<Duration> = Cell::default();
}

pub fn with<T>(work: impl FnOnce(&mut Network) -> T) -> T {
    NETWORK.with_borrow_mut(work)
}

/// The time since the run began.
pub fn now() -> Duration {
    NOW.get()
}

pub fn address_of(board: usize) -> SocketAddr {
    ([10, 0, 0, board as u8 + 1], 2380).into()
}

pub fn board_at(address: SocketAddr) -> usize {
    let IpAddr::V4(ip) = address.ip() else {
        unreachable!("boards have IPv4 addresses");
    };
    usize::from(ip.octets()[3]) - 1
}

/// One end of a connection. The other end's number differs in its last bit.
pub type End = u64;

#[derive(Default)]
pub struct Network {
    pub powered: [bool; BOARDS],
    /// Until when nothing gets from one board to another.
    pub cut_until: [[Duration; BOARDS]; BOARDS],
    /// The share of segments that is lost, in percent, and until when.
    pub loss: (u8, Duration),
    /// The longest extra delay, in milliseconds, and until when.
    pub delay: (u64, Duration),
    listeners: [Option<Backlog>; BOARDS],
    /// What is on its way to each end.
    pipes: BTreeMap<End, Pipe>,
    next_end: End,
}

#[derive(Default)]
struct Backlog {
    ends: VecDeque<End>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Pipe {
    from: usize,
    to: usize,
    /// Segments, and when each is due. An empty one ends the stream.
    flying: VecDeque<(Duration, Vec<u8>)>,
    retry_at: Duration,
    retries: u32,
    arrived: VecDeque<u8>,
    waker: Option<Waker>,
    ended: bool,
    reset: bool,
    /// Whether the program at this end has let go of it.
    closed: bool,
}

impl Pipe {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Network {
    /// Moves time on, and delivers what is due.
    pub fn advance(&mut self, step: Duration) {
        let now = now() + step;
        NOW.set(now);
        let is_due = |pipe: &Pipe| pipe.flying.front().is_some_and(|(due, _)| *due <= now);
        let due = self
            .pipes
            .iter()
            .filter(|(_, p)| is_due(p) && p.retry_at <= now);
        for end in Vec::from_iter(due.map(|(end, _)| *end)) {
            while is_due(&self.pipes[&end]) && self.deliver(end) {}
        }
    }

    /// Tries the first segment on its way to `end`.
    fn deliver(&mut self, end: End) -> bool {
        let passes = self.passes(self.pipes[&end].from, self.pipes[&end].to);
        let pipe = self.pipe(end);
        if !passes && now() - pipe.flying[0].0 < DEAD_AFTER {
            pipe.retry_at = now() + FIRST_RETRY * (1 << pipe.retries);
            pipe.retries += 1;
            return false;
        }
        if !passes || pipe.closed {
            for end in [end, end ^ 1] {
                self.pipe(end).reset = true;
                self.pipe(end).flying.clear();
                self.pipe(end).wake();
            }
            return false;
        }
        let (_, data) = pipe.flying.pop_front().unwrap();
        pipe.ended |= data.is_empty();
        pipe.arrived.extend(data);
        pipe.retries = 0;
        pipe.wake();
        true
    }

    fn passes(&self, from: usize, to: usize) -> bool {
        let is_lost = now() < self.loss.1 && fastrand::u8(..100) < self.loss.0;
        self.powered[to] && self.cut_until[from][to] <= now() && !is_lost
    }

    fn latency(&self) -> Duration {
        let most = if now() < self.delay.1 {
            self.delay.0
        } else {
            0
        };
        Duration::from_millis(fastrand::u64(..=most + 3))
    }

    /// How long a packet and its answer take, if both arrive.
    pub fn round_trip(&self, from: usize, to: usize) -> Option<Duration> {
        (self.passes(from, to) && self.passes(to, from)).then(|| self.latency() + self.latency())
    }

    pub fn listen(&mut self, board: usize) {
        self.listeners[board] = Some(Backlog::default());
    }

    pub fn is_listening(&self, board: usize) -> bool {
        self.listeners[board].is_some()
    }

    pub fn stop_listening(&mut self, board: usize) {
        for end in self.listeners[board].take().unwrap_or_default().ends {
            self.close(end);
        }
    }

    pub fn connect(&mut self, from: usize, to: usize) -> io::Result<End> {
        let backlog = self.listeners[to].as_mut();
        let backlog = backlog.ok_or(io::ErrorKind::ConnectionRefused)?;
        let end = self.next_end;
        self.next_end += 2;
        backlog.ends.push_back(end ^ 1);
        backlog.waker.take().into_iter().for_each(Waker::wake);
        for (end, from, to) in [(end, to, from), (end ^ 1, from, to)] {
            let pipe = Pipe::default();
            self.pipes.insert(end, Pipe { from, to, ..pipe });
        }
        Ok(end)
    }

    pub fn accept(&mut self, board: usize, cx: &Context<'_>) -> Poll<(End, usize)> {
        let backlog = self.listeners[board].as_mut().unwrap();
        backlog.waker = Some(cx.waker().clone());
        let end = backlog.ends.pop_front();
        end.map_or(Poll::Pending, |end| {
            Poll::Ready((end, self.pipes[&end].from))
        })
    }

    pub fn read(
        &mut self,
        end: End,
        cx: &Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let pipe = self.pipe(end);
        if pipe.reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if pipe.arrived.is_empty() && !pipe.ended {
            pipe.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = pipe.arrived.len().min(buffer.remaining());
        buffer.put_slice(&pipe.arrived.make_contiguous()[..count]);
        pipe.arrived.drain(..count);
        Poll::Ready(Ok(()))
    }

    pub fn write(&mut self, end: End, data: &[u8]) -> io::Result<usize> {
        let due = now() + self.latency();
        let pipe = self.pipe(end ^ 1);
        if pipe.reset {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if !data.is_empty() {
            pipe.flying.push_back((due, data.to_vec()));
        }
        Ok(data.len())
    }

    /// Draws no random number, since a dying process closes its sockets in no fixed order.
    pub fn close(&mut self, end: End) {
        self.pipe(end).closed = true;
        self.pipe(end).waker = None;
        let has_power = self.powered[self.pipes[&end].to];
        let outgoing = self.pipe(end ^ 1);
        if outgoing.closed {
            self.pipes.remove(&end);
            self.pipes.remove(&(end ^ 1));
        } else if has_power {
            outgoing.flying.push_back((now(), Vec::new()));
        } else {
            // Only its keepalive tells the other end.
            outgoing.flying = [(now() + DEAD_AFTER * 2, Vec::new())].into();
        }
    }

    fn pipe(&mut self, end: End) -> &mut Pipe {
        self.pipes.get_mut(&end).unwrap()
    }
}
