//! A kubectl that is still running, to be typed at and listened to.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use nix::{
    fcntl::OFlag,
    pty::{grantpt, posix_openpt, ptsname_r, unlockpt},
};

use crate::harness::{Signal, run, signal, until};

pub struct Client {
    process: Child,
    input: Option<File>,
    /// Its output and its errors.
    heard: Arc<Mutex<Vec<u8>>>,
    listener: Option<JoinHandle<()>>,
    /// The path of its terminal.
    terminal: Option<String>,
}

impl Client {
    pub fn piped(mut command: Command) -> Self {
        let (output, theirs) = io::pipe().unwrap();
        command.stdin(Stdio::piped());
        command.stdout(theirs.try_clone().unwrap()).stderr(theirs);
        let mut client = Self::start(command, Some(OwnedFd::from(output).into()));
        let input = client.process.stdin.take().unwrap();
        client.input = Some(OwnedFd::from(input).into());
        client
    }

    /// One whose output nobody reads.
    pub fn unread(mut command: Command) -> Self {
        command.stdout(Stdio::piped());
        Self::start(command, None)
    }

    /// One on a terminal of 24 rows and 80 columns.
    pub fn on_terminal(mut command: Command) -> Self {
        let ours = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
        let path = ptsname_r(&ours).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let theirs = || nix::fcntl::open(&*path, flags, nix::sys::stat::Mode::empty()).unwrap();
        command.stdin(theirs()).stdout(theirs()).stderr(theirs());
        set_size(&path, 24, 80);
        let ours = File::from(OwnedFd::from(ours));
        let mut client = Self::start(command, Some(ours.try_clone().unwrap()));
        (client.input, client.terminal) = (Some(ours), Some(path));
        client
    }

    fn start(mut command: Command, output: Option<File>) -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let record = heard.clone();
        let listen = |mut output: File| {
            thread::spawn(move || {
                let mut piece = vec![0; 64 << 10];
                while let Ok(count @ 1..) = output.read(&mut piece) {
                    record.lock().unwrap().extend_from_slice(&piece[..count]);
                }
            })
        };
        Self {
            process: command.spawn().unwrap(),
            listener: output.map(listen),
            input: None,
            terminal: None,
            heard,
        }
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let written = self.input.as_ref().unwrap().write_all(bytes.as_ref());
        assert!(written.is_ok(), "{written:?} after {}", self.tail());
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(self.terminal.as_ref().unwrap(), rows, columns);
        signal(self.process.id().cast_signed(), Signal::SIGWINCH);
    }

    /// The end of what it has printed.
    fn tail(&self) -> String {
        let heard = self.heard.lock().unwrap();
        String::from_utf8_lossy(&heard[heard.len().saturating_sub(4096)..]).into_owned()
    }

    /// Waits until it has lately printed `words`, and gives what it has lately printed.
    #[track_caller]
    pub fn expect(&self, words: &str) -> String {
        until(words, || self.tail(), |tail| tail.contains(words))
    }

    /// Ends its input, waits for it to exit, and gives its exit code and all that it printed.
    #[track_caller]
    pub fn finish(&mut self) -> (Option<i32>, Vec<u8>) {
        self.input = None;
        let look = || (self.process.try_wait().unwrap(), self.tail());
        let (status, _) = until("kubectl to exit", look, |(status, _)| status.is_some());
        self.listener.take().unwrap().join().unwrap();
        (status.unwrap().code(), self.heard.lock().unwrap().clone())
    }

    #[track_caller]
    pub fn succeed(&mut self) -> Vec<u8> {
        let (code, printed) = self.finish();
        assert_eq!(code, Some(0), "{}", self.tail());
        printed
    }
}

fn set_size(terminal: &str, rows: u16, columns: u16) {
    let words = format!("-F {terminal} rows {rows} cols {columns}");
    run(Command::new("stty").args(words.split(' '))).unwrap();
}

/// Dropping a client cuts its connection without a goodbye.
impl Drop for Client {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
