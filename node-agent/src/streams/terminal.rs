//! Joins a client's streams to a process's input and output, for `exec` and `attach`.
//!
//! There are up to five streams: the three standard ones, one for the terminal's size, and one on
//! which the client is told at the end, by a `Status`, how it all went.

use std::{collections::VecDeque, future::pending, io, pin::pin, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    link::{Incoming, Link, Outgoing},
    spdy::Frame,
};
use crate::{
    Agent,
    failure::Failure,
    runtime::{Console, ContainerId, Outlet, Size},
};

/// How long a SPDY client may take to open its streams.
const OPENING_TIME: Duration = Duration::from_secs(30);
/// How long a command waits for its terminal's size, so as to have it from the start.
const SIZE_WAIT: Duration = Duration::from_millis(500);
/// How long an attached client may hold up its container's output before it is cut off.
const ATTACH_PATIENCE: Duration = Duration::from_secs(30);
/// How many pieces of output are taken in once a command has exited: more than its pipes hold.
const LAST_PIECES: usize = 512;

/// Which streams the client asked for.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

/// What becomes of the client's input.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Input {
    /// The process takes none.
    Ignored,
    /// The process's input ends with it.
    Once,
    /// The process's input stays open for other clients, so its end only detaches this one.
    Shared,
}

/// The number of each stream that the client has.
struct Streams {
    stdin: Option<u32>,
    stdout: Option<u32>,
    stderr: Option<u32>,
    status: Option<u32>,
    size: Option<u32>,
}

impl Streams {
    async fn open(link: &mut Link, wishes: Wishes) -> io::Result<Self> {
        // In the order of their channels.
        let wanted = [
            ("stdin", wishes.stdin),
            ("stdout", wishes.stdout),
            ("stderr", wishes.stderr),
            ("error", true),
            ("resize", wishes.tty),
        ];
        let mut ids = [None; 5];
        for (channel, (id, (_, is_wanted))) in (0..).zip(ids.iter_mut().zip(wanted)) {
            *id = (is_wanted && link.has_channels()).then_some(channel);
        }
        let lacks = |(id, (_, is_wanted)): (&Option<u32>, (_, bool))| is_wanted && id.is_none();
        while ids.iter().zip(wanted).any(lacks) {
            let Frame::Open { stream, headers } = link.incoming.next().await? else {
                continue;
            };
            let kind = headers.get("streamtype").map_or("", String::as_str);
            let answer = match wanted.iter().position(|it| *it == (kind, true)) {
                Some(place) => Frame::Accept(*ids[place].insert(stream)),
                None => Frame::Reset(stream),
            };
            link.outgoing.send(answer).await?;
        }
        let [stdin, stdout, stderr, status, size] = ids;
        Ok(Self {
            stdin,
            stdout,
            stderr,
            status,
            size,
        })
    }

    /// Tells the client the outcome, and ends the session.
    async fn conclude(&self, link: Link, status: Value) -> io::Result<()> {
        let status = self.status.map(|id| Frame::data(id, status.to_string()));
        let ends = [self.stdout, self.stderr, self.status].map(|id| id.map(Frame::end));
        link.finish(
            status
                .into_iter()
                .chain(ends.into_iter().flatten())
                .collect(),
        )
        .await
    }
}

/// Runs a command in a container. If the client goes first, the command is ended.
pub async fn exec(
    mut link: Link,
    agent: Arc<Agent>,
    id: ContainerId,
    arguments: Vec<String>,
    wishes: Wishes,
) -> io::Result<()> {
    let streams = timeout(OPENING_TIME, Streams::open(&mut link, wishes)).await??;
    let mut terminal = wishes.tty.then(Size::default);
    if let Some(size) = &mut terminal
        && let Ok(first) = timeout(SIZE_WAIT, link.incoming.next()).await
    {
        let first = first?;
        *size = size_in(&first, &streams).unwrap_or_default();
        link.incoming.unread(first);
    }
    let started = agent.runtime.launch(&id, arguments, wishes.stdin, terminal);
    let (mut command, console) = match started.await {
        Ok(started) => started,
        Err(failure) => return streams.conclude(link, status(Err(failure))).await,
    };
    let (incoming, outgoing) = (&mut link.incoming, &link.outgoing);
    let joined = tokio::select! {
        ended = feed(incoming, &console, &streams, Input::Once) => ended,
        ended = show(outgoing, &console, &streams, command.exited(), None) => ended,
        gone = outgoing.broken() => Err(gone),
    };
    drop(console);
    if joined.is_err() {
        command.hang_up().await;
        return joined;
    }
    let code = command.exit_code().await;
    drop(command);
    streams.conclude(link, status(code)).await
}

/// Joins the client to a container's first process, until either has had enough.
pub async fn attach(
    mut link: Link,
    console: Console,
    input: Input,
    wishes: Wishes,
) -> io::Result<()> {
    let streams = timeout(OPENING_TIME, Streams::open(&mut link, wishes)).await??;
    let (incoming, outgoing) = (&mut link.incoming, &link.outgoing);
    tokio::select! {
        ended = feed(incoming, &console, &streams, input) => ended,
        ended = show(outgoing, &console, &streams, pending(), Some(ATTACH_PATIENCE)) => ended,
        gone = outgoing.broken() => Err(gone),
    }?;
    drop(console);
    streams.conclude(link, status(Ok(0))).await
}

/// Passes the client's input and sizes on. It succeeds only when the client detaches.
async fn feed(
    incoming: &mut Incoming,
    console: &Console,
    streams: &Streams,
    input: Input,
) -> io::Result<()> {
    loop {
        let frame = incoming.next().await?;
        let mut passed = size_in(&frame, streams).map_or(Ok(()), |size| console.resize(size));
        if let Frame::Data {
            stream,
            bytes,
            last,
        } = frame
            && Some(stream) == streams.stdin
            && input != Input::Ignored
        {
            passed = console.write(&bytes).await;
            match input {
                Input::Shared if last => return Ok(()),
                Input::Once if last => passed = passed.and(console.close_input()),
                _ => {}
            }
        }
        // The process has exited, and the rest of its output is still to be shown.
        if let Err(error) = passed {
            tracing::trace!("a session's input is dropped: {error}");
        }
    }
}

/// The terminal's size, if that is what a frame gives. Several may come at once; the last counts.
fn size_in(frame: &Frame, streams: &Streams) -> Option<Size> {
    match frame {
        Frame::Data { stream, bytes, .. } if Some(*stream) == streams.size => {
            let sizes = serde_json::Deserializer::from_slice(bytes).into_iter();
            sizes.map_while(Result::ok).last()
        }
        _ => None,
    }
}

/// Passes the process's output on, to its end, at the client's pace.
///
/// A conmon that waits for a slow client reaps nothing, and a container cannot end before all its
/// processes are reaped. So once the process has `exited`, what is left is taken into memory.
async fn show(
    outgoing: &Outgoing,
    console: &Console,
    streams: &Streams,
    exited: impl Future<Output = ()>,
    patience: Option<Duration>,
) -> io::Result<()> {
    let (mut exited, mut buffer) = (pin!(exited), Console::buffer());
    let (mut backlog, mut room, mut is_open) = (VecDeque::<Frame>::new(), 1, true);
    while is_open || !backlog.is_empty() {
        let next = backlog.front().cloned();
        let send = async {
            match next {
                Some(frame) => outgoing.send(frame).await,
                None => pending().await,
            }
        };
        tokio::select! {
            piece = console.read(&mut buffer), if is_open && backlog.len() < room => match piece? {
                None => is_open = false,
                Some((outlet, bytes)) => {
                    let stream = match outlet {
                        Outlet::Stdout => streams.stdout,
                        Outlet::Stderr => streams.stderr,
                    };
                    backlog.extend(stream.map(|stream| Frame::data(stream, bytes)));
                }
            },
            sent = send => drop((sent?, backlog.pop_front())),
            () = &mut exited, if room < LAST_PIECES => room = LAST_PIECES,
            () = sleep(patience.unwrap_or_default()), if patience.is_some() && !backlog.is_empty() => {
                return Err(io::Error::other("the client does not read its output"));
            }
        }
    }
    Ok(())
}

/// The `Status` from which a client learns an exit code.
fn status(outcome: Result<i32, Failure>) -> Value {
    match outcome {
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(failure) => json!({
            "metadata": {}, "status": "Failure", "reason": "InternalError", "code": 500,
            "message": format!("Internal error occurred: error executing command in container: {failure}"),
        }),
    }
}
