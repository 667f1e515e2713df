//! Sends the same requests, good and bad, to our API server and to upstream's, and compares the answers.
//!
//! `kinds.yaml` has an object of each stored kind, which is taken on a tour of the verbs, and then
//! altered in many ways. `requests.txt` has the rest. `answers.txt` is what upstream said, as
//! [facts]. A fact that only one side states must be excused in `differences.txt`, by a row of
//! `docs/compatibility.md`.

mod facts;

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use http_body_util::BodyExt;
use kube::Client;
use regex::Regex;
use serde_json::{Value, json};

use self::facts::{Facts, beyond, outcome};
use crate::planes::{DEADLINE, Plane};

fn file(name: &str) -> PathBuf {
    format!(
        "{}/tests/conformance/differential/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
    .into()
}

fn read(name: &str) -> String {
    fs::read_to_string(file(name)).unwrap()
}

/// The lines of a file that are not comments.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Each request's label, and the facts of its answer.
struct Session {
    client: Client,
    answers: Vec<(String, Facts)>,
}

impl Session {
    async fn run(plane: &Plane) -> Vec<(String, Facts)> {
        let mut session = Self {
            client: plane.client.clone(),
            answers: Vec::new(),
        };
        session.script(&read("requests.txt")).await;
        for kind in serde_saphyr::from_str::<Vec<Value>>(&read("kinds.yaml")).unwrap() {
            session.tour(&kind).await;
        }
        session.answers
    }

    /// `sort` is the body's, or else the reply's.
    async fn send(&self, method: &str, path: &str, sort: &str, body: String) -> (Value, Facts) {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("user-agent", "tester/1");
        let request = match sort {
            "Table" | "PartialObjectMetadata" => request.header(
                "accept",
                format!("application/json;as={sort};v=v1;g=meta.k8s.io"),
            ),
            "json" | "raw" => request.header("content-type", "application/json"),
            "apply" => request.header("content-type", "application/apply-patch+yaml"),
            "json-patch" | "merge-patch" | "strategic-merge-patch" => {
                request.header("content-type", format!("application/{sort}+json"))
            }
            other => request.header("content-type", format!("application/{other}")),
        };
        let response = self
            .client
            .send(request.body(body.into_bytes().into()).unwrap())
            .await;
        let (head, body) = response.unwrap().into_parts();
        let body = tokio::time::timeout(DEADLINE, body.collect())
            .await
            .expect(path);
        let body = serde_json::from_slice(&body.unwrap().to_bytes()).unwrap_or_default();
        let facts = facts::of(&head, &body);
        (body, facts)
    }

    /// Sends a request whose body is JSON, or nothing if it is null.
    async fn json(&self, method: &str, path: &str, body: &Value) -> (Value, Facts) {
        let text = (!body.is_null()).then(|| body.to_string());
        self.send(method, path, "json", text.unwrap_or_default())
            .await
    }

    /// A line is `METHOD PATH SORT BODY`. `$NAME` is that field of the last list's metadata. With
    /// a leading `~`, a line only prepares for others, and is sent until it meets no 404.
    async fn script(&mut self, text: &str) {
        let mut list = Value::Null;
        for line in lines(text) {
            let mut words = line.trim_start_matches('~').splitn(4, ' ');
            let [method, path, sort, body] = [(); 4].map(|()| words.next().unwrap_or_default());
            let path =
                ["continue", "resourceVersion"]
                    .iter()
                    .fold(path.to_owned(), |path, name| {
                        path.replace(&format!("${name}"), list[name].as_str().unwrap_or_default())
                    });
            let body = match sort {
                _ if body.is_empty() => String::new(),
                "raw" | "yaml" | "apply" => body.replace("\\n", "\n"),
                _ => serde_saphyr::from_str::<Value>(body)
                    .expect(line)
                    .to_string(),
            };
            let sort = if sort.is_empty() { "json" } else { sort };
            let (mut answer, facts) = self.send(method, &path, sort, body.clone()).await;
            if !line.starts_with('~') {
                self.answers.push((line.into(), facts));
            }
            let began = tokio::time::Instant::now();
            while line.starts_with('~')
                && answer.get("code").is_some_and(|code| code == 404) | answer.is_null()
            {
                assert!(began.elapsed() < DEADLINE, "{line}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                answer = self.send(method, &path, sort, body.clone()).await.0;
            }
            if answer["items"].is_array() {
                list = answer["metadata"].take();
            }
        }
    }

    async fn tour(&mut self, kind: &Value) {
        let (all, mut object) = (kind["path"].as_str().unwrap(), kind["object"].clone());
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or("one")
            .to_owned();
        object["metadata"]["name"] = json!(name);
        let (one, mut steps) = (format!("{all}/{name}"), Vec::new());
        let mut note = |step: &str, facts| steps.push((step.to_owned(), facts));
        let dry = |path: &str| format!("{path}?dryRun=All");
        let with = |edits: Value| edited(&object, &edits);

        let plain = self.json("POST", &dry(all), &object).await.1;
        for edits in kind["variants"].as_array().into_iter().flatten() {
            let facts = self.json("POST", &dry(all), &with(edits.clone())).await.1;
            note(&format!("create with {edits}"), beyond(facts, &plain));
        }
        let strictly = format!("{all}?fieldValidation=Strict");
        let stray = with(json!({"/stray": 1}));
        note(
            "create strictly",
            self.json("POST", &strictly, &stray).await.1,
        );
        let misnamed = with(json!({"/metadata/name": "A%", "/metadata/labels": {"a": "-"}}));
        note("create misnamed", self.json("POST", all, &misnamed).await.1);
        let (created, facts) = self.json("POST", all, &object).await;
        assert!(created["metadata"]["uid"].is_string(), "{created}");
        note("create", facts);
        note("create again", self.json("POST", all, &object).await.1);
        let table = self.send("GET", &one, "Table", String::new()).await;
        note("table", table.1);

        let (rewritten, plain) = self.json("PUT", &one, &created).await;
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let is_free = format!(
            "writes nothing = {}",
            version(&rewritten) == version(&created)
        );
        note("update with no change", [is_free].into());
        for (field, path) in [
            ("changes", one.clone()),
            ("statuses", format!("{one}/status")),
        ] {
            for edits in kind[field].as_array().into_iter().flatten() {
                let changed = edited(&rewritten, edits);
                let facts = self.json("PUT", &dry(&path), &changed).await.1;
                note(&format!("{field} {edits}"), beyond(facts, &plain));
            }
        }
        let config = with(json!({"/metadata/labels": {"applied": "yes"}})).to_string();
        let path = format!("{one}?fieldManager=applier");
        note("apply", self.send("PATCH", &path, "apply", config).await.1);
        let stale = self.json("PUT", &one, &created).await;
        note("update from a stale copy", stale.1);
        let blind = edited(&created, &json!({"/metadata/resourceVersion": null}));
        let blind = self.json("PUT", &dry(&one), &blind).await;
        note("update whatever is there", outcome(blind.1));
        let other = with(json!({"/metadata/name": format!("{name}2")}));
        let other = self.json("PUT", &dry(&format!("{one}2")), &other).await;
        note("update what is not there", outcome(other.1));
        let deleted = self.json("DELETE", &one, &Value::Null).await;
        note("delete", outcome(deleted.1));

        let title = all.replace("/namespaces/t/", "/");
        let labelled = |(step, facts)| (format!("{title}: {step}"), facts);
        self.answers.extend(steps.into_iter().map(labelled));
    }
}

/// `edits` maps JSON pointers to their new values. Null removes one.
fn edited(object: &Value, edits: &Value) -> Value {
    let mut object = object.clone();
    for (pointer, value) in edits.as_object().unwrap() {
        let (parents, last) = pointer.rsplit_once('/').unwrap();
        let parent = parents
            .split('/')
            .skip(1)
            .fold(&mut object, |parent, step| match step.parse::<usize>() {
                Ok(index) => &mut parent[index],
                Err(_) => &mut parent[step],
            });
        parent[last] = value.clone();
        parent
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
    }
    object
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs upstream's programs; run `make record-upstream`"]
async fn record_upstream() {
    let mut text = String::new();
    for (label, facts) in Session::run(&Plane::upstream_api().await).await {
        text.extend([label, "\n".into()]);
        text.extend(facts.iter().map(|fact| format!("  {fact}\n")));
    }
    fs::write(file("answers.txt"), text).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_request_is_answered_as_it_is_upstream() {
    let mut recorded: Vec<(String, Facts)> = Vec::new();
    for line in read("answers.txt").lines() {
        match line.strip_prefix("  ") {
            Some(fact) => recorded.last_mut().unwrap().1.extend([fact.into()]),
            None => recorded.push((line.into(), Facts::new())),
        }
    }
    let plane = Plane::our_api().await.0;
    let ours = Session::run(&plane).await;
    plane.stop().await;
    let labels =
        |answers: &[(String, Facts)]| Vec::from_iter(answers.iter().map(|answer| answer.0.clone()));
    assert!(
        labels(&ours) == labels(&recorded),
        "the requests have changed; run `make record-upstream`"
    );

    let manual = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../docs/compatibility.md"
    ))
    .unwrap();
    let (text, mut uses) = (read("differences.txt"), BTreeMap::new());
    let excuses = Vec::from_iter(lines(&text).map(|line| {
        let [row, request, fact] = Vec::from_iter(line.split(" :: ")).try_into().unwrap();
        assert!(
            manual.contains(&format!("| {row} |")),
            "the manual has no row {row:?}"
        );
        uses.insert(line, 0);
        (
            line,
            Regex::new(request).unwrap(),
            Regex::new(fact).unwrap(),
        )
    }));
    let (mut report, mut differing) = (String::new(), 0);
    for ((label, ours), (_, theirs)) in ours.iter().zip(&recorded) {
        differing += usize::from(ours != theirs);
        let mut unexcused = String::new();
        for fact in ours.symmetric_difference(theirs) {
            let fact = format!(
                "{} {fact}",
                if ours.contains(fact) {
                    "ours"
                } else {
                    "upstream"
                }
            );
            match excuses
                .iter()
                .find(|(_, request, about)| request.is_match(label) && about.is_match(&fact))
            {
                Some((line, ..)) => *uses.entry(line).or_default() += 1,
                None => unexcused.extend(["  ", &fact, "\n"]),
            }
        }
        report.extend((!unexcused.is_empty()).then(|| format!("{label}\n{unexcused}")));
    }
    assert!(report.is_empty(), "these answers differ:\n{report}");
    uses.retain(|_, count| *count == 0);
    assert!(uses.is_empty(), "these excuse nothing: {uses:?}");
    println!(
        "{} requests, of which {differing} differ in a way that the manual lists",
        ours.len()
    );
}
