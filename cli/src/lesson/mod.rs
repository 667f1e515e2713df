//! `quorumpi lesson`: a course whose lessons check the real cluster.
//!
//! A lesson is a data file, which [`course`] reads. Its checks and solutions are short scripts that
//! call the real kubectl, and [`desk`] runs them. [`words`] has what the command itself says.

mod course;
mod desk;
mod facts;
mod words;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};

use crate::{
    terminal::{Style, confirm, say},
    venue::VenueArgs,
};
use course::{Lesson, Task};
use desk::{Desk, Room};
use words::{Language, Word};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quorumpi lesson list
  quorumpi lesson start 5
  quorumpi lesson check 5
  quorumpi lesson solve 5 --lang ja")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The language [default: by LC_ALL, LC_MESSAGES or LANG]
    #[arg(long, global = true)]
    lang: Option<Language>,
    /// A folder of further lessons. Their scripts run as you
    #[arg(long, env = "QUORUMPI_LESSONS", value_name = "DIR", global = true)]
    lessons: Option<PathBuf>,
    /// The kubectl to use
    #[arg(
        long,
        env = "KUBECTL",
        default_value = "kubectl",
        value_name = "PROGRAM",
        global = true
    )]
    kubectl: PathBuf,
    #[command(flatten)]
    venue: VenueArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Name the lessons
    List,
    /// Set the scene, and say what to do. Starting again removes what the lesson made before
    Start { number: u16 },
    /// Say what is still missing, or else explain what happened. Exits with 1 until all is done
    Check { number: u16 },
    /// Play the solution
    Solve { number: u16 },
    /// Make the cluster ready for the next class: delete everything that is not the platform's
    Reset {
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Print one fact about the cluster, for a lesson's scripts
    #[command(hide = true)]
    Fact { name: facts::Fact },
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let language = args.lang.unwrap_or_else(Language::of_the_locale);
    let course = course::load(args.lessons.as_deref())?;
    let find = |number| {
        let found = course.iter().find(|lesson| lesson.number == number);
        found.with_context(|| {
            format!("there is no lesson {number}; `quorumpi lesson list` names them")
        })
    };
    let room = async || Room::new(args.venue.find().await?, args.kubectl, language);
    match args.command {
        Command::List => list(&course, language)?,
        Command::Fact { name } => say(facts::find(name, &room().await?.venue).await?)?,
        Command::Start { number } => start(find(number)?, &room().await?).await?,
        Command::Check { number } => {
            let (lesson, room) = (find(number)?, room().await?);
            let desk = Desk::resume(&room, lesson)?;
            let desk = desk.with_context(|| Word::NotStarted.about(number, language))?;
            return check(desk).await;
        }
        Command::Solve { number } => return solve(find(number)?, &room().await?).await,
        Command::Reset { yes } => {
            let room = room().await?;
            if !yes {
                confirm(&format!(
                    "delete every workload, volume and namespace at {} that is not the platform's own",
                    room.venue.server
                ))?;
            }
            room.reset(&course).await?;
            say(Word::Ready.of(language))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(course: &[Lesson], language: Language) -> Result<()> {
    for Lesson {
        number,
        minutes,
        title,
        ..
    } in course
    {
        say(format!(
            "{number:>3}  {minutes:>3} {}  {}",
            Word::Minutes.of(language),
            title.of(language)
        ))?;
    }
    Ok(())
}

fn section(desk: &Desk<'_>, heading: Word, text: &course::Text) -> Result<()> {
    let heading = Style::Bold.paint(heading.of(desk.room.language));
    say(format!("\n{heading}\n{}", desk.words(text)))
}

/// A task's words, and the commands that go with them.
fn task_text(desk: &Desk<'_>, place: usize, task: &Task, commands: &str) -> String {
    let mut text = format!(
        "{}. {}",
        place + 1,
        desk.words(&task.say).replace('\n', "\n   ")
    );
    for line in desk.fill_in(commands).lines() {
        let line = match line.strip_prefix("quorumpi lab ") {
            Some(deed) if desk.room.venue.lab.is_none() => {
                format!("# {}: {deed}", Word::ByHand.of(desk.room.language))
            }
            _ => line.into(),
        };
        text += &format!("\n     {}", Style::Cyan.paint(line));
    }
    text
}

async fn start(lesson: &Lesson, room: &Room) -> Result<()> {
    let (mut desk, language) = (Desk::begin(room, lesson).await?, room.language);
    let title = format!(
        "{}: {}",
        Word::Lesson.about(lesson.number, language),
        lesson.title.of(language)
    );
    say(format!(
        "{}\n\n{}",
        Style::Bold.paint(title),
        desk.words(&lesson.scene)
    ))?;
    section(&desk, Word::Predict, &lesson.prediction)?;
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        eprint!("{} ", Word::YourGuess.of(language));
        let mut guess = String::new();
        io::stdin()
            .read_line(&mut guess)
            .context("cannot read the answer")?;
        desk.keep_guess(guess.trim())?;
    }
    say(format!("\n{}", Style::Bold.paint(Word::Do.of(language))))?;
    for (place, task) in desk.tasks() {
        say(task_text(&desk, place, task, &task.show))?;
        if task.passing {
            say(format!(
                "   {}",
                Style::Yellow.paint(Word::CheckNow.about(lesson.number, language))
            ))?;
        }
    }
    say(format!(
        "\n{}",
        Word::CheckAtTheEnd.about(lesson.number, language)
    ))
}

async fn check(mut desk: Desk<'_>) -> Result<ExitCode> {
    let language = desk.room.language;
    for (place, task) in desk.tasks() {
        if let Some(missing) = desk.missing(place, task).await? {
            let (sign, word) = (
                Style::Red.paint('✗'),
                Style::Bold.paint(Word::Missing.of(language)),
            );
            say(format!(
                "{sign} {}\n\n{word} {missing}",
                task_text(&desk, place, task, &task.show)
            ))?;
            return Ok(ExitCode::FAILURE);
        }
        let gist = desk.words(&task.say);
        say(format!(
            "{} {}. {}",
            Style::Green.paint('✓'),
            place + 1,
            gist.lines().next().unwrap_or_default()
        ))?;
    }
    explain(&desk)
}

fn explain(desk: &Desk<'_>) -> Result<ExitCode> {
    let (lesson, language) = (desk.lesson, desk.room.language);
    section(desk, Word::Happened, &lesson.explanation)?;
    if !desk.guess().is_empty() {
        say(format!("{} {}", Word::YourGuess.of(language), desk.guess()))?;
    }
    section(desk, Word::OnOpenShift, &lesson.openshift)?;
    say(format!(
        "\n{}",
        Style::Green.paint(Word::Complete.about(lesson.number, language))
    ))?;
    Ok(ExitCode::SUCCESS)
}

async fn solve(lesson: &Lesson, room: &Room) -> Result<ExitCode> {
    let mut desk = match Desk::resume(room, lesson)? {
        Some(desk) => desk,
        None => Desk::begin(room, lesson).await?,
    };
    let mut has_begun = false;
    for (place, task) in desk.tasks() {
        // Just after a pull the cluster still looks whole, so nothing is skipped from then on.
        has_begun = has_begun || desk.missing(place, task).await?.is_some();
        if has_begun {
            let script = task.solve.as_ref().unwrap_or(&task.show);
            say(task_text(&desk, place, task, script))?;
            desk.play(place, task, script).await?;
            say("")?;
        }
    }
    explain(&desk)
}
