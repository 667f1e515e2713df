//! A lab for one test, and ways to look at it.

mod boards;
mod cluster;
mod guests;
mod lab;
pub mod registry;

use std::{
    cell::Cell,
    fmt::Debug,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

pub use boards::{Signal, signal};
pub use cluster::{HELLO, Pod, manager};
pub use guests::dist;
pub use lab::{Lab, program};

thread_local! {
    /// Far longer than anything in this test should take. Speed is for benchmarks to judge.
    static DEADLINE: Cell<Duration> = const { Cell::new(Duration::from_secs(90)) };
    /// The least pause between looks.
    static PAUSE: Cell<Duration> = const { Cell::new(Duration::from_millis(100)) };
}

/// A look runs a program, which costs more than an idle lab does. So in a long wait the pause grows to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(350);

/// Looks again and again until `look` sees what is `wanted`, and fails with the last thing seen.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    let (deadline, mut reported) = (began + DEADLINE.get(), began);
    loop {
        let seen = look();
        if wanted(&seen) {
            return seen;
        }
        assert!(
            Instant::now() < deadline,
            "gave up waiting for {what}; last saw {seen:#?}"
        );
        if reported.elapsed() > Duration::from_secs(45) {
            eprintln!(
                "still waiting for {what}; last saw {:.300}",
                format!("{seen:?}")
            );
            reported = Instant::now();
        }
        sleep((began.elapsed() / 8).min(LONGEST_PAUSE).max(PAUSE.get()));
    }
}

/// Repeats `attempt` until it succeeds.
#[track_caller]
pub fn until_ok<T: Debug>(what: &str, attempt: impl FnMut() -> Result<T, String>) -> T {
    until(what, attempt, Result::is_ok).unwrap()
}

/// Checks again and again, for a while, that something stays true.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        check();
        sleep(Duration::from_millis(200));
    }
    check();
}

/// Runs a program. Gives what it printed: its output if it succeeded, and else its errors too.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        return Ok(stdout);
    }
    Err(format!(
        "{stdout}{}({})",
        String::from_utf8_lossy(&output.stderr),
        output.status
    ))
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
