//! Tries every route of every port as nobody, as a student, and as another node's agent.
//!
//! The API's routes are read from its own discovery, so a new kind is tried without being listed here.
//! Each request is aimed at what belongs to somebody else, and whatever is not refused must be in the
//! lists below.

use std::{collections::BTreeSet, fmt::Write, fs};

use serde_json::Value;

use crate::harness::Lab;

const ANYONE: &[&str] = &["GET /healthz", "GET /livez", "GET /readyz", "GET /version"];
const ANY_USER: &[&str] = &[
    "GET /api",
    "GET /apis",
    "GET /openapi/v3",
    "GET /quorumpi/v1/cluster-info",
    "GET /quorumpi/v1/members",
    "GET /quorumpi/v1/sight",
    "GET /quorumpi/v1/status",
    "create selfsubjectaccessreviews",
    "create selfsubjectreviews",
    "create selfsubjectrulesreviews",
    "list projectrequests",
    "list projects",
];
/// Agents read what they route by. What they may create is judged by its body, which is empty here.
const AGENT_READS: &[&str] = &[
    "clusterversions",
    "endpointslices",
    "ingressclasses",
    "ingresses",
    "nodes",
    "persistentvolumes",
    "routes",
    "services",
];
const AGENT_ALSO: &[&str] = &[
    "GET /quorumpi/v1/images/records",
    "GET /quorumpi/v1/images/blobs/none",
    "create events",
    "patch events",
    "update events",
    "get leases",
    "get nodes/status",
    "create leases",
    "create nodes",
    "create serviceaccounts/token",
];
const OTHER_ROUTES: &[&str] = &[
    "POST /quorumpi/v1/join",
    "DELETE /quorumpi/v1/members/cp2",
    "POST /quorumpi/v1/members/cp2/transfer",
    "POST /quorumpi/v1/members/cp1/recover",
    "POST /quorumpi/v1/backup",
    "POST /quorumpi/v1/restore",
    "GET /quorumpi/v1/backup-schedule",
    "PUT /quorumpi/v1/backup-schedule",
    "DELETE /quorumpi/v1/backup-schedule",
    "POST /quorumpi/v1/backup-on-members",
    "GET /quorumpi/v1/releases",
    "GET /metrics",
    "GET /quorumpi/v1/objects",
    "GET /quorumpi/v1/marks",
    "GET /quorumpi/v1/trace/default/pods/victim",
    "GET /quorumpi/v1/images",
    "POST /quorumpi/v1/images",
    "DELETE /quorumpi/v1/images/none",
    "GET /quorumpi/v1/images/records",
    "GET /quorumpi/v1/images/blobs/none",
    "PUT /quorumpi/v1/images/blobs/none",
];
const AGENT_ROUTES: &[&str] = &[
    "GET /containerLogs/default/a/a",
    "GET /exec/a/a",
    "GET /attach/a/a",
    "GET /portForward/a",
    "GET /stats/usage",
    "GET /metrics",
    "GET /quorumpi/v1/marks",
    "GET /imported",
    "GET /imported/none",
    "PUT /imported/none",
];

/// Its name in the lists, and its method and path.
type Door = (String, String);

fn resources(lab: &Lab, pod: &str) -> Vec<Door> {
    let get = |path: &str| {
        serde_json::from_str::<Value>(&lab.kubectl(&format!("get --raw {path}"))).unwrap()
    };
    let mut doors = Vec::new();
    for version in lab.kubectl("api-versions").lines() {
        let root = if version == "v1" {
            "/api/v1".into()
        } else {
            format!("/apis/{version}")
        };
        for resource in get(&root)["resources"].as_array().unwrap() {
            let name = resource["name"].as_str().unwrap();
            let (plural, part) = name.split_once('/').unwrap_or((name, ""));
            let scope = if resource["namespaced"] == true {
                "/namespaces/default"
            } else {
                ""
            };
            let (all, victim) = (
                format!("{root}{scope}/{plural}"),
                if plural == "pods" { pod } else { "worker1" },
            );
            let one = format!("{all}/{victim}/{part}");
            for verb in resource["verbs"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(Value::as_str)
            {
                let request = match verb {
                    "create" => format!("POST {}", if part.is_empty() { &all } else { &one }),
                    "list" => format!("GET {all}"),
                    "watch" => format!("GET {all}?watch=1&timeoutSeconds=1"),
                    "deletecollection" => format!("DELETE {all}"),
                    "update" => format!("PUT {one}"),
                    other => format!("{} {one}", other.to_uppercase()),
                };
                doors.push((format!("{verb} {name}"), request));
            }
        }
    }
    doors
}

fn plain(routes: &[&[&str]]) -> Vec<Door> {
    let routes = routes
        .concat()
        .into_iter()
        .filter(|route| route.contains(" /"));
    routes.map(|route| (route.into(), route.into())).collect()
}

/// The doors at which `who` is not turned away. One curl tries them all, from the LAN.
fn open_to(lab: &Lab, who: &str, host: &str, doors: &[Door]) -> BTreeSet<String> {
    let mut script = String::new();
    for (_, request) in doors {
        let (method, path) = request.split_once(' ').unwrap();
        let sort = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let body = if method == "GET" { "" } else { "data = \"{}\"" };
        writeln!(script, "url = https://{host}{path}\nrequest = {method}\nheader = \"Content-Type: application/{sort}\"\n{body}\n{who}").unwrap();
        script.push_str("http1.1\ninsecure\nsilent\nnoproxy = *\nmax-time = 10\noutput = /dev/null\nwrite-out = \"%{http_code} %{exitcode}\\n\"\nnext\n");
    }
    fs::write(lab.path("doors"), script.trim_end_matches("next\n")).unwrap();
    let answers = lab
        .lab(&format!(
            "exec -- curl --config {}",
            lab.path("doors").display()
        ))
        .unwrap_or_else(|text| text);
    assert!(answers.lines().count() >= doors.len(), "{answers}");
    // A 405 is for a kind that is left out. A port that wants another certificate hangs up, which curl
    // tells from no answer and from no port.
    let refusals = [
        "401 0", "403 0", "405 0", "000 35", "000 52", "000 55", "000 56",
    ];
    let open = doors
        .iter()
        .zip(answers.lines())
        .filter(|(_, answer)| !refusals.contains(answer));
    let open = open.inspect(|(door, answer)| println!("{}: {answer}", door.1));
    open.map(|(door, _)| door.0.clone()).collect()
}

pub fn are_shut(lab: &Lab, token: &str) {
    lab.kubectl(
        r#"run victim --image=quorumpi/hello:v1 --overrides={"spec":{"nodeName":"worker1"}}"#,
    );
    let files = |board: &str, name: &str| {
        let path = lab.path(&format!("lab/boards/{board}/etc/pki/{name}"));
        path.display().to_string()
    };
    let keys = |board, name| format!("cert = {0}.crt\nkey = {0}.key", files(board, name));
    let (student, agent) = (
        format!("header = \"Authorization: Bearer {token}\""),
        keys("worker2", "node"),
    );
    let doors = [
        resources(lab, "victim"),
        plain(&[ANYONE, ANY_USER, OTHER_ROUTES]),
    ]
    .concat();
    assert!(doors.len() > 400, "{}", doors.len());
    let names =
        |lists: &[&[&str]]| BTreeSet::from_iter(lists.concat().into_iter().map(String::from));
    let mut for_agents = names(&[ANYONE, ANY_USER, AGENT_ALSO]);
    for_agents.extend(
        AGENT_READS
            .iter()
            .flat_map(|kind| ["get", "list", "watch"].map(|verb| format!("{verb} {kind}"))),
    );
    for (who, expected) in [
        ("", names(&[ANYONE])),
        (&student, names(&[ANYONE, ANY_USER])),
        (&agent, for_agents),
    ] {
        let open = open_to(lab, who, "10.76.0.11:6443", &doors);
        assert_eq!(
            Vec::from_iter(open.symmetric_difference(&expected)),
            [""; 0],
            "{who}"
        );
    }

    let on_agents = plain(&[AGENT_ROUTES]);
    let count = |who: &str| open_to(lab, who, "10.76.0.21:10250", &on_agents).len();
    let callers = ["", &student, &agent, &keys("cp1", "member")];
    assert_eq!(callers.map(count), [0, 0, 0, on_agents.len()]);

    // The store has one door, its greeting, and takes no tokens. So a student is nobody there.
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/classroom/greet.py");
    let greet = |keys: &str| lab.must(&format!("exec -- python3 {script} {keys}"));
    let callers = [
        "",
        &files("worker2", "node"),
        &files("cp2", "node"),
        &files("cp2", "member"),
    ];
    assert_eq!(
        callers.map(greet).concat(),
        "refused\nrefused\nrefused\nanswered\n"
    );
}
