//! Starting a lab, giving it commands, and stopping it whatever happens.

use std::{
    env,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::run;

/// One of the four programs under test.
pub fn program(name: &str) -> PathBuf {
    let dir = env::var_os("QUORUMPI_BIN_DIR");
    Path::new(&dir.expect("QUORUMPI_BIN_DIR is not set; run these tests with `make test`"))
        .join(name)
}

pub struct Lab {
    home: TempDir,
    /// The folder that holds the four programs.
    programs: PathBuf,
    /// The user and group to run them as, if not the test's own.
    user: Option<u32>,
}

impl Lab {
    /// A folder for a lab that has not been started.
    pub fn new() -> Self {
        Self::with_programs(program(""))
    }

    pub fn with_programs(programs: PathBuf) -> Self {
        Self {
            home: TempDir::with_prefix("quorumpi-").unwrap(),
            programs,
            user: None,
        }
    }

    /// A folder for a lab whose commands run without root, even if the tests have it.
    pub fn for_an_ordinary_user() -> Self {
        const NOBODY: u32 = 65534;
        let mut lab = Self::new();
        if nix::unistd::geteuid().is_root() {
            // The build folder may be closed to that user. `cp` makes the copies because a file
            // that this process held open for writing could be inherited, and then not be run.
            let names = ["", "-control-plane", "-node-agent", "-firmware"];
            let programs = names.map(|name| program(&format!("quorumpi{name}")));
            run(Command::new("cp").args(programs).arg(lab.home.path())).unwrap();
            chown(lab.home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            lab.programs = lab.home.path().into();
            lab.user = Some(NOBODY);
        }
        lab
    }

    /// Starts a lab with these flags for `lab up`.
    pub fn up(flags: &str) -> Self {
        let lab = Self::new();
        lab.must(&format!("up {flags}"));
        lab
    }

    /// A place for a file of the test's own.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// A program that finds this lab and its cluster, and nothing of the user's.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env("QUORUMPI_LAB", self.path("lab"))
            .env("KUBECONFIG", self.path("lab/kubeconfig"))
            .env("HOME", self.home.path())
            .stdin(Stdio::null());
        command
    }

    /// `quorumpi WORDS`
    pub fn quorumpi(&self, words: &str) -> Command {
        let mut command = self.command(self.programs.join("quorumpi"));
        if let Some(user) = self.user {
            command.uid(user).gid(user).current_dir(self.home.path());
        }
        command.args(words.split_whitespace());
        command
    }

    /// Runs `quorumpi WORDS`.
    pub fn run(&self, words: &str) -> Result<String, String> {
        run(&mut self.quorumpi(words))
    }

    #[track_caller]
    pub fn must_run(&self, words: &str) -> String {
        self.run(words)
            .unwrap_or_else(|error| panic!("quorumpi {words}: {error}"))
    }

    /// Runs `quorumpi lab WORDS`.
    pub fn lab(&self, words: &str) -> Result<String, String> {
        self.run(&format!("lab {words}"))
    }

    #[track_caller]
    pub fn must(&self, words: &str) -> String {
        self.lab(words)
            .unwrap_or_else(|error| panic!("lab {words}: {error}"))
    }

    /// Runs a shell script on a board.
    pub fn shell(&self, board: &str, script: &str) -> Result<String, String> {
        run(self
            .quorumpi(&format!("lab exec --board {board} -- sh -c"))
            .arg(script))
    }

    /// Runs curl on the lab's LAN.
    pub fn curl(&self, words: &str) -> Result<String, String> {
        self.lab(&format!(
            "exec -- curl --silent --show-error --noproxy * --max-time 10 {words}"
        ))
    }

    fn print_logs(&self) {
        let show = |words: &str| {
            let text = self.lab(words).unwrap_or_else(|error| error);
            let lines: Vec<_> = text.lines().collect();
            eprintln!(
                "--- lab {words}\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        };
        show("status");
        for board in self.try_boards().unwrap_or_default() {
            show(&format!("logs {}", board.name));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let failing = std::thread::panicking();
        if failing {
            self.print_logs();
            if env::var_os("QUORUMPI_KEEP_LAB").is_some() {
                self.home.disable_cleanup(true);
                return eprintln!("The lab is left running in {}", self.path("lab").display());
            }
        }
        if self.path("lab").exists() {
            let down = self.lab("down --wipe --yes");
            assert!(failing || down.is_ok(), "{down:?}");
        }
    }
}
