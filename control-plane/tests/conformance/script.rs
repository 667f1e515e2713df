//! Plays a scenario's file, one line at a time. Indented lines belong to the line above.
//!
//! | line | does |
//! |---|---|
//! | `node NAME [cpu=N] [LABEL=VALUE…]` | registers a node |
//! | `apply` | applies the manifest below it |
//! | `pod NAME [cpu=N] [LABEL=VALUE…]` | creates a pod, with the fields of its spec below it |
//! | `kubectl …` | must succeed. Words can be put in single quotes |
//! | `print kubectl …` | must succeed, and print what it does upstream |
//! | `refused TEXT kubectl …`, `refused TEXT apply`, `refused TEXT pod …` | must fail, and say this |
//! | `finish SELECTOR CODE [COUNT]` | ends running pods with an exit code |
//! | `linger on\|off` | makes deleted pods slow to stop, or lets them go |
//! | `load MILLICORES MEBIBYTES` | has the pods share so much CPU, and each use so much memory |
//! | `silence NODE…`, `revive NODE` | pulls and replugs cables |
//! | `report NODE CONDITION STATUS` | has a node report a condition |
//! | `wait SECONDS` | lets time pass, to show that nothing happens in it |
//! | `check [SECONDS]` | compares the cluster with upstream's, which was given so long to get there |

use std::{collections::BTreeMap, fs, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    file,
    nodes::Nodes,
    picture::Camera,
    planes::{DEADLINE, Plane},
};

/// Upstream is taken to be at rest once nothing has changed for this long.
const REST: Duration = Duration::from_secs(4);
/// How many pictures in a row of ours must be right, lest we only be passing through.
const STEADY: usize = 3;
const PAUSE: Duration = Duration::from_millis(200);

pub struct Run {
    /// The scenario and its line, for messages.
    place: String,
    plane: Plane,
    nodes: Nodes,
    camera: Camera,
    /// The picture at the last check.
    last: Vec<String>,
}

impl Run {
    /// Returns a transcript: each `check` and `print`, with what it showed. Given upstream's, it
    /// insists on the same.
    pub async fn play(name: &str, plane: Plane, recorded: Option<&str>) -> String {
        let (nodes, kubelets) = Nodes::start(&plane.client, plane.meter.readings.clone());
        let mut run = Self {
            place: String::new(),
            camera: Camera::new(plane.client.clone()),
            last: Vec::new(),
            plane,
            nodes,
        };
        let mut sections = recorded.map(|text| text.split_terminator("\n\n"));
        let script = fs::read_to_string(file("scenarios", name)).unwrap();
        let (mut lines, mut transcript) = ((1..).zip(script.lines()).peekable(), String::new());
        while let Some((number, line)) = lines.next() {
            let mut below = String::new();
            while let Some((_, more)) = lines.next_if(|(_, line)| line.starts_with("  ")) {
                below += &format!("{}\n", &more[2..]);
            }
            run.place = format!("{name}.txt:{number}");
            let words = words(line);
            if !matches!(words.first(), Some(&"check" | &"print")) {
                run.act(&words, &below).await;
                continue;
            }
            let expected = sections.as_mut().map(|sections| {
                let section = sections.next().unwrap_or_default();
                let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
                assert_eq!(heading, line, "{}: record this scenario again", run.place);
                body
            });
            let shown = run.observe(&words, expected).await;
            transcript += &format!("{}\n\n", format!("{line}\n{shown}").trim_end());
        }
        let unplayed = sections.and_then(|mut sections| sections.next());
        assert_eq!(unplayed, None, "{name}: record this scenario again");
        assert!(!transcript.is_empty(), "{name} checks nothing");
        drop(kubelets);
        run.plane.stop().await;
        transcript
    }

    async fn act(&self, words: &[&str], below: &str) {
        let (nodes, place) = (&self.nodes, &self.place);
        match words {
            [] | ["#", ..] => {}
            ["node", name, labels @ ..] => nodes.add(name, pairs(labels)).await,
            ["finish", selector, code, count @ ..] => {
                let count = count.first().map_or(usize::MAX, |n| n.parse().unwrap());
                nodes.finish(selector, code.parse().unwrap(), count).await;
            }
            ["linger", state] => nodes.orders.lock().linger = *state == "on",
            ["load", cpu, memory] => {
                nodes.orders.lock().load = Some((cpu.parse().unwrap(), memory.parse().unwrap()));
            }
            ["silence", names @ ..] => nodes.silence(names).await,
            ["revive", node] => nodes.revive(node).await,
            ["report", node, type_, status] => nodes.report(node, type_, status).await,
            ["wait", seconds] => sleep(Duration::from_secs(seconds.parse().unwrap())).await,
            ["refused", text, command @ ..] => match self.send(command, below).await {
                Err(error) if error.contains(text) => {}
                other => panic!("{place}: no refusal with {text:?}, but {other:?}"),
            },
            command => {
                if let Err(error) = self.send(command, below).await {
                    panic!("{place}: {error}");
                }
            }
        }
    }

    async fn send(&self, command: &[&str], below: &str) -> Result<String, String> {
        match command {
            ["kubectl", words @ ..] => self.plane.kubectl(words, below).await,
            ["apply"] => self.plane.kubectl(&["apply", "-f", "-"], below).await,
            ["pod", name, labels @ ..] => {
                let pod = pod(name, pairs(labels), below).to_string();
                self.plane.kubectl(&["create", "-f", "-"], &pod).await
            }
            _ => panic!("{}: there is no such step", self.place),
        }
    }

    async fn observe(&mut self, words: &[&str], expected: Option<&str>) -> String {
        if let ["print", command @ ..] = words {
            let output = self.send(command, "").await;
            let output = output.unwrap_or_else(|error| panic!("{}: {error}", self.place));
            let lines = output.lines().filter(|line| !line.trim().is_empty());
            let lines = lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
            let shown = Vec::from_iter(lines.map(|line| self.camera.mask(&line))).join("\n");
            assert_eq!(shown, expected.unwrap_or(&shown), "{}", self.place);
            return shown;
        }
        let picture = match expected {
            Some(expected) => self.until_it_shows(expected).await,
            None => {
                let seconds = words.get(1).map_or(0, |seconds| seconds.parse().unwrap());
                sleep(Duration::from_secs(seconds)).await;
                self.at_rest().await
            }
        };
        let changes = changes(&self.last, &picture);
        self.last = picture;
        changes
    }

    async fn at_rest(&mut self) -> Vec<String> {
        let start = Instant::now();
        let (mut picture, mut since) = (self.camera.picture().await, start);
        while since.elapsed() < REST {
            assert!(start.elapsed() < DEADLINE, "{}: never at rest", self.place);
            sleep(PAUSE * 2).await;
            let next = self.camera.picture().await;
            if next != picture {
                (picture, since) = (next, Instant::now());
            }
        }
        picture
    }

    async fn until_it_shows(&mut self, expected: &str) -> Vec<String> {
        let (start, mut streak) = (Instant::now(), 0);
        loop {
            let picture = self.camera.picture().await;
            let seen = changes(&self.last, &picture);
            streak = if seen == expected { streak + 1 } else { 0 };
            if streak == STEADY {
                return picture;
            }
            let lines = |text: &str| Vec::from_iter(text.lines().map(String::from));
            assert!(
                streak > 0 || start.elapsed() < DEADLINE,
                "{}: upstream's changes (-) and ours (+) differ:\n{}",
                self.place,
                changes(&lines(expected), &lines(&seen)),
            );
            sleep(PAUSE).await;
        }
    }
}

/// The lines that have gone (-) and come (+), side by side for each object.
fn changes(before: &[String], after: &[String]) -> String {
    let mut balance = BTreeMap::<&str, isize>::new();
    for (lines, weight) in [(before, -1), (after, 1)] {
        for line in lines {
            *balance.entry(line).or_default() += weight;
        }
    }
    let mut changes = Vec::new();
    for (line, count) in balance {
        let sign = if count < 0 { '-' } else { '+' };
        changes.extend((0..count.abs()).map(|_| format!("{sign} {line}")));
    }
    changes.sort_by_key(|line| {
        let words = Vec::from_iter(line.splitn(4, ' ').map(String::from));
        (words[1].clone(), words.get(2).cloned(), words[0] == "+")
    });
    changes.join("\n")
}

fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').zip([false, true].into_iter().cycle());
    parts
        .flat_map(|(part, quoted)| match quoted {
            true => vec![part],
            false => part.split_whitespace().collect(),
        })
        .collect()
}

fn pairs<'a>(words: &[&'a str]) -> BTreeMap<&'a str, &'a str> {
    words
        .iter()
        .map(|word| word.split_once('=').unwrap())
        .collect()
}

fn pod(name: &str, mut labels: BTreeMap<&str, &str>, fields: &str) -> Value {
    let requests = labels.remove("cpu").map(|cpu| json!({"cpu": cpu}));
    let container = json!({"name": "main", "image": "app:v1", "resources": {"requests": requests}});
    let mut spec = json!({"containers": [container]});
    if !fields.is_empty() {
        let fields: serde_json::Map<_, _> = serde_saphyr::from_str(fields).unwrap();
        spec.as_object_mut().unwrap().extend(fields);
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
}
