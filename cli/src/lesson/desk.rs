//! Runs a lesson's scripts, and keeps a student's progress.
//!
//! Progress is a file on the student's machine, since some lessons take the cluster's quorum away.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs, io,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use quorumpi_api::pki::sha256;
use serde::{Deserialize, Serialize};
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};

use super::{
    course::{Lesson, Task, Text},
    words::Language,
};
use crate::{
    allow_missing,
    args::state_folder,
    lab::{self, write_private},
    terminal::{self, shell_word},
    venue::{PERSONS_PATIENCE, Venue},
};

const PRELUDE: &str = include_str!("prelude.sh");
const RESET: &str = include_str!("reset.sh");
/// How long a check may take.
const CHECK_TIME: Duration = Duration::from_secs(20);
/// How long any other script may, and the cluster to follow it. With `upstream` timing, pods move after 350 s.
const PATIENCE: Duration = PERSONS_PATIENCE;
const PAUSE: Duration = Duration::from_millis(200);
const PROGRESS_FILE: &str = ".progress.json";

/// A cluster, and the tools with which to work on it.
pub struct Room {
    pub venue: Venue,
    pub language: Language,
    kubectl: PathBuf,
    /// Holds a folder for each namespace, and in that one for each lesson.
    records: PathBuf,
}

impl Room {
    pub fn new(venue: Venue, kubectl: PathBuf, language: Language) -> Result<Self> {
        let records = match &venue.lab {
            Some(folder) => folder.lessons(),
            None => state_folder()?
                .join("lessons")
                .join(&sha256(venue.server.as_bytes())[..12]),
        };
        Ok(Self {
            venue,
            language,
            kubectl,
            records,
        })
    }

    /// What the cluster has said reaches a script only in variables, so it stays text.
    fn shell(&self, script: &str, variables: &BTreeMap<String, String>) -> Result<Command> {
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("{PRELUDE}\n{script}"))
            .arg("lesson");
        shell
            .envs(variables)
            .env("KUBECTL", &self.kubectl)
            .env("QUORUMPI", env::current_exe()?);
        shell.envs(
            self.venue
                .kubeconfig
                .iter()
                .map(|path| ("KUBECONFIG", path)),
        );
        match &self.venue.lab {
            Some(folder) => shell.env(lab::FOLDER_VARIABLE, folder.root()),
            None => shell.env_remove(lab::FOLDER_VARIABLE),
        };
        shell.env("INGRESS", self.venue.ingress.to_string());
        shell.stdin(Stdio::null()).kill_on_drop(true);
        Ok(shell)
    }

    /// What a script prints, or else its complaint.
    async fn run(
        &self,
        script: &str,
        variables: &BTreeMap<String, String>,
        patience: Duration,
    ) -> Result<String> {
        let output = timeout(patience, self.shell(script, variables)?.output()).await;
        let output = output
            .ok()
            .with_context(|| format!("no answer in {patience:?}"))?;
        let output = output.context("cannot run sh")?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        ensure!(output.status.success(), "{}", text(&output.stderr));
        Ok(text(&output.stdout))
    }

    /// Plugs a lab's boards in, and waits until the cluster is whole.
    async fn make_whole(&self) -> Result<()> {
        let none = BTreeMap::new();
        let found = self
            .run("kubectl version --client", &none, CHECK_TIME)
            .await;
        found.context("the lessons need kubectl; put it in PATH, or pass --kubectl")?;
        self.venue.lab.iter().try_for_each(lab::plug_everything)?;
        let whole = self.run("eventually fact whole", &none, PATIENCE).await;
        whole.map(drop).context("plug every board in first")
    }

    pub async fn reset(&self, course: &[Lesson]) -> Result<()> {
        let spinner = terminal::spinner();
        spinner.set_message("resetting");
        self.make_whole().await?;
        let scripts = course.iter().map(|lesson| &*lesson.clear);
        for script in [RESET].into_iter().chain(scripts) {
            self.run(script, &BTreeMap::new(), PATIENCE)
                .await
                .context("cannot reset the cluster")?;
        }
        let forgotten = allow_missing(fs::remove_dir_all(&self.records));
        forgotten.with_context(|| format!("cannot remove {}", self.records.display()))
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Progress {
    variables: BTreeMap<String, String>,
    /// The passing tasks that have been seen done.
    done: BTreeSet<usize>,
    guess: String,
}

/// One student at one lesson.
pub struct Desk<'a> {
    pub room: &'a Room,
    pub lesson: &'a Lesson,
    folder: PathBuf,
    progress: Progress,
}

impl<'a> Desk<'a> {
    fn new(room: &'a Room, lesson: &'a Lesson) -> Self {
        let namespace = room
            .venue
            .client
            .default_namespace()
            .replace(['/', '.'], "_");
        Self {
            folder: room.records.join(format!("{namespace}-{}", lesson.number)),
            progress: Progress::default(),
            room,
            lesson,
        }
    }

    /// Clears away any earlier go, and sets the scene.
    pub async fn begin(room: &'a Room, lesson: &'a Lesson) -> Result<Self> {
        let (mut desk, spinner) = (Self::new(room, lesson), terminal::spinner());
        spinner.set_message("setting the scene");
        room.make_whole().await?;
        allow_missing(fs::remove_dir_all(&desk.folder))?;
        // The folder is made with its first file.
        write_private(&desk.folder.join(".lesson"), "")?;
        for (name, text) in &lesson.files {
            write_private(&desk.folder.join(name), text)?;
        }
        let variables = &mut desk.progress.variables;
        variables.insert("files".into(), desk.folder.display().to_string());
        for script in [&lesson.clear, &lesson.setup] {
            room.run(script, variables, PATIENCE)
                .await
                .context("cannot set the scene")?;
        }
        for (name, script) in &lesson.remember {
            let value = room.run(script, variables, CHECK_TIME).await;
            variables.insert(
                name.clone(),
                value.with_context(|| format!("cannot find ${name}"))?,
            );
        }
        desk.save()?;
        Ok(desk)
    }

    /// The lesson as it was left, if it has begun.
    pub fn resume(room: &'a Room, lesson: &'a Lesson) -> Result<Option<Self>> {
        let mut desk = Self::new(room, lesson);
        let path = desk.folder.join(PROGRESS_FILE);
        let progress = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        desk.progress = progress
            .with_context(|| format!("cannot read {}; start the lesson again", path.display()))?;
        Ok(Some(desk))
    }

    fn save(&self) -> Result<()> {
        write_private(
            &self.folder.join(PROGRESS_FILE),
            &serde_json::to_string(&self.progress)?,
        )
    }

    pub fn keep_guess(&mut self, guess: &str) -> Result<()> {
        self.progress.guess = guess.into();
        self.save()
    }

    pub fn guess(&self) -> &str {
        &self.progress.guess
    }

    /// The tasks that can be done here, each with its place among them.
    pub fn tasks(&self) -> Vec<(usize, &'a Task)> {
        let tasks = self.lesson.tasks.iter();
        tasks
            .filter(|it| !it.lab_only || self.room.venue.lab.is_some())
            .enumerate()
            .collect()
    }

    pub fn words(&self, text: &Text) -> String {
        self.fill_in(text.of(self.room.language))
    }

    /// Text with the lesson's variables in it, fit to be pasted into a shell.
    pub fn fill_in(&self, text: &str) -> String {
        let mut text = text.replace("$INGRESS", &self.room.venue.ingress.to_string());
        // In this order, `$followers` is not taken for `$follower` and an s.
        for (name, value) in self.progress.variables.iter().rev() {
            if name == "files" {
                text = text.replace("\"$files\"", &shell_word(value));
            }
            text = text.replace(&format!("${name}"), &value.replace(char::is_control, " "));
        }
        text
    }

    /// What a task still lacks, if anything.
    pub async fn missing(&mut self, place: usize, task: &Task) -> Result<Option<String>> {
        if self.progress.done.contains(&place) {
            return Ok(None);
        }
        for check in &task.checks {
            let wanted = check.prints.as_deref().map(|it| self.fill_in(it));
            let why = match self
                .room
                .run(&check.run, &self.progress.variables, CHECK_TIME)
                .await
            {
                Ok(seen) if wanted.is_none_or(|it| it == seen) => continue,
                Ok(_) => String::new(),
                Err(error) => error.to_string().lines().last().unwrap_or_default().into(),
            };
            let why = if why.is_empty() {
                why
            } else {
                format!("\n({})", quorumpi_api::alert::tame(&why))
            };
            return Ok(Some(self.words(&check.missing) + &why));
        }
        if task.passing {
            self.progress.done.insert(place);
            self.save()?;
        }
        Ok(None)
    }

    /// Runs a task's solution where the student can see, and waits until its checks pass.
    pub async fn play(&mut self, place: usize, task: &Task, script: &str) -> Result<()> {
        let (mut shell, began) = (
            self.room.shell(script, &self.progress.variables)?,
            Instant::now(),
        );
        let status = timeout(PATIENCE, shell.status())
            .await
            .ok()
            .context("the solution hangs")??;
        ensure!(
            status.success(),
            "the solution of task {} failed; start the lesson again",
            place + 1
        );
        while let Some(missing) = self.missing(place, task).await? {
            if began.elapsed() > PATIENCE {
                bail!(
                    "task {} is still not done after {PATIENCE:?}: {missing}",
                    place + 1
                );
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }
}
