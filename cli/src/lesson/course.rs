//! Reading lessons. `docs/teaching.md` describes the format.

use std::{collections::BTreeMap, fs, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::words::Language;

const MAX_FILE_BYTES: u64 = 256 << 10;

macro_rules! lessons {
    ($($name:literal)*) => { [$(include_str!(concat!("../../lessons/", $name, ".toml"))),*] };
}
const BUILT_IN: [&str; 13] = lessons! {
    "01-parts" "02-apply" "03-selectors" "04-scheduler" "05-one-down" "06-two-down" "07-leases"
    "08-worker" "09-update" "10-scaling" "11-services" "12-operators" "13-disaster"
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub number: u16,
    pub minutes: u16,
    pub title: Text,
    pub scene: Text,
    pub prediction: Text,
    pub explanation: Text,
    pub openshift: Text,
    /// Removes what an earlier go at the lesson has left.
    #[serde(default)]
    pub clear: String,
    /// Sets the scene.
    #[serde(default)]
    pub setup: String,
    /// Scripts whose output, at the start, becomes the value of `$NAME`.
    #[serde(default)]
    pub remember: BTreeMap<String, String>,
    /// What the student finds in `$files`.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    pub tasks: Vec<Task>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub say: Text,
    /// The commands that the student is shown.
    #[serde(default)]
    pub show: String,
    /// The solution, where those leave something to find out.
    pub solve: Option<String>,
    /// Whether a later task undoes it, so that it is checked once and then remembered.
    #[serde(default)]
    pub passing: bool,
    /// Whether it is left out on real boards.
    #[serde(default)]
    pub lab_only: bool,
    pub checks: Vec<Check>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A script that must succeed.
    pub run: String,
    /// What it must print, if that matters.
    pub prints: Option<String>,
    /// What the student is told if not.
    pub missing: Text,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    en: String,
    ja: Option<String>,
}

impl Text {
    pub fn of(&self, language: Language) -> &str {
        let translation = self.ja.as_ref().filter(|_| language == Language::Ja);
        translation.unwrap_or(&self.en).trim()
    }
}

/// The built-in lessons and those in `folder`, in order. One there replaces a built-in one of its number.
pub fn load(folder: Option<&Path>) -> Result<Vec<Lesson>> {
    let mut course = BTreeMap::new();
    for text in BUILT_IN {
        let lesson = parse(text)?;
        course.insert(lesson.number, lesson);
    }
    let mut sources = BTreeMap::new();
    let paths = folder.map(|folder| {
        let paths = fs::read_dir(folder)
            .and_then(|all| all.map(|it| Ok(it?.path())).collect::<Result<Vec<_>, _>>());
        paths.with_context(|| format!("cannot read the lessons in {}", folder.display()))
    });
    for path in paths.transpose()?.into_iter().flatten() {
        let is_hidden = path
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        if !is_hidden && path.extension().is_some_and(|it| it == "toml") {
            let lesson = read(&path).with_context(|| format!("cannot use {}", path.display()))?;
            if let Some(other) = sources.insert(lesson.number, path.clone()) {
                anyhow::bail!(
                    "{} and {} are both lesson {}",
                    other.display(),
                    path.display(),
                    lesson.number
                );
            }
            course.insert(lesson.number, lesson);
        }
    }
    Ok(course.into_values().collect())
}

fn read(path: &Path) -> Result<Lesson> {
    ensure!(path.metadata()?.is_file(), "it is no plain file");
    let mut bytes = Vec::new();
    fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "a lesson may take {} KiB",
        MAX_FILE_BYTES >> 10
    );
    let text = String::from_utf8(bytes)
        .ok()
        .context("it is not UTF-8; save it as that")?;
    // A shell would take a carriage return for part of a word.
    parse(&text.replace("\r\n", "\n"))
}

fn parse(text: &str) -> Result<Lesson> {
    let lesson: Lesson = toml::from_str(text)?;
    ensure!(!lesson.tasks.is_empty(), "it has no tasks");
    for (number, task) in (1..).zip(&lesson.tasks) {
        ensure!(!task.checks.is_empty(), "task {number} has no checks");
    }
    for name in lesson.remember.keys() {
        let fits = !name.is_empty()
            && name != "files"
            && name.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
        ensure!(
            fits,
            "remember.{name}: a name has only lower-case letters and '_', and is not `files`"
        );
    }
    for name in lesson.files.keys() {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let fits =
            name.starts_with(|it: char| it.is_ascii_alphanumeric()) && name.chars().all(is_plain);
        ensure!(
            fits,
            "files.{name:?}: a name begins with a letter or a digit, and has only those, '.', '_' and '-'"
        );
    }
    Ok(lesson)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_course_takes_three_hours_and_is_all_in_both_languages() {
        let course = load(None).unwrap();
        assert!(course.iter().map(|it| it.number).eq(1..=13));
        assert_eq!(course.iter().map(|it| it.minutes).sum::<u16>(), 180);
        for it in &course {
            let mut texts = vec![
                &it.title,
                &it.scene,
                &it.prediction,
                &it.explanation,
                &it.openshift,
            ];
            for task in &it.tasks {
                texts.extend(
                    task.checks
                        .iter()
                        .map(|check| &check.missing)
                        .chain([&task.say]),
                );
            }
            for text in texts {
                assert!(
                    text.ja.as_ref().is_some_and(|it| !it.is_ascii()),
                    "{text:?}"
                );
            }
        }
    }

    #[test]
    fn an_instructors_lesson_is_added_or_its_mistake_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let own = BUILT_IN[2].replace("number = 3", "number = 14");
        let with = |text: &str| {
            fs::write(folder.path().join("own.toml"), text).unwrap();
            load(Some(folder.path()))
                .map(|it| it.len())
                .map_err(|error| format!("{error:#}"))
        };
        assert_eq!(
            with(&format!("\u{feff}{}", own.replace('\n', "\r\n"))),
            Ok(14)
        );
        assert_eq!(with(BUILT_IN[2]), Ok(13));
        for (text, complaint) in [
            (own.replace("minutes", "minuets"), "minuets"),
            (
                own.replace("\"old.yaml\"", "\"../old.yaml\""),
                "a name begins",
            ),
            (own.clone() + &"#".repeat(1 << 18), "256 KiB"),
        ] {
            let error = with(&text).unwrap_err();
            assert!(
                error.contains("own.toml") && error.contains(complaint),
                "{error}"
            );
        }
    }
}
