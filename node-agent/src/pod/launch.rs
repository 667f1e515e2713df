//! Works out what a container runs and with which rights, from its spec, its pod and its image.

mod links;
mod rights;
mod variables;

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{Container as Spec, Pod, Service};
use oci_spec::image::Config;
use quorumpi_api::{quantity::Amount, resources};

use super::{downward::Facts, etc::hostname, is_on_host_network, supplies::Supplies};
use crate::runtime::{Host, Launch, Limits};
use variables::{EXPANDED_BYTES, Variables};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Why a container's spec cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("runAsNonRoot is set, but the container would run as root; set runAsUser above 0")]
    Root,
    #[error(
        "{0} {1} does not exist on this node, whose agent runs in a user namespace that does not \
         map it; set {0} to 0, or run the node as the real root"
    )]
    Unmapped(&'static str, i64),
    #[error(
        "the image runs as {0:?}, whom its /etc/passwd or /etc/group does not list; set runAsUser"
    )]
    UnknownUser(String),
    #[error("there is no capability {0:?}; `man 7 capabilities` lists them")]
    Capability(String),
    #[error("{0}")]
    Source(String),
    #[error("the variables and arguments expand to over {EXPANDED_BYTES} bytes; shorten them")]
    TooLong,
    #[error("neither the container nor its image names a command; set `command`")]
    NoCommand,
}

/// Where a pod is running.
pub struct Place<'a> {
    pub host: &'a Host,
    pub facts: Facts,
    pub supplies: &'a Supplies,
    pub services: &'a [Arc<Service>],
    pub pod_address: Ipv4Addr,
}

/// What the runtime should do for one container, but for its volumes.
pub fn plan(pod: &Pod, spec: &Spec, image: &Config, place: &Place) -> Result<Launch, Error> {
    let mut own = Variables::of(pod, spec, place)?;
    let mut expand = |words: &Option<Vec<String>>| -> Result<Vec<_>, Error> {
        words
            .iter()
            .flatten()
            .map(|word| own.expand(word))
            .collect()
    };
    // A command replaces the image's entry point and its arguments; arguments, only the latter.
    let arguments = match (expand(&spec.command)?, expand(&spec.args)?) {
        (command, args) if !command.is_empty() => [command, args],
        (_, args) if !args.is_empty() => [image.entrypoint().clone().unwrap_or_default(), args],
        _ => [image.entrypoint(), image.cmd()].map(|words| words.clone().unwrap_or_default()),
    };
    let arguments = Some(arguments.concat()).filter(|words| !words.is_empty());

    let mut all = Variables::default();
    all.set("PATH", DEFAULT_PATH.into());
    all.set("HOSTNAME", hostname(pod));
    let from_image = image
        .env()
        .iter()
        .flatten()
        .filter_map(|pair| pair.split_once('='));
    from_image.for_each(|(name, value)| all.set(name, value.into()));
    own.values
        .into_iter()
        .for_each(|(name, value)| all.set(&name, value));

    let security = spec.security_context.clone().unwrap_or_default();
    let (user, group, groups) = rights::identity(pod, &security, image, place.host)?;
    let mut folders = [&spec.working_dir, image.working_dir()]
        .into_iter()
        .flatten();
    Ok(Launch {
        arguments: arguments.ok_or(Error::NoCommand)?,
        environment: all
            .values
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect(),
        working_dir: Path::new("/").join(folders.find(|dir| !dir.is_empty()).map_or("", |dir| dir)),
        hostname: hostname(pod),
        user,
        group,
        groups,
        binds: Vec::new(),
        stdin: spec.stdin == Some(true),
        stdin_once: spec.stdin_once == Some(true),
        tty: spec.tty == Some(true),
        limits: limits(pod, spec, place.facts),
        capabilities: rights::capabilities(&security)?,
        privileged: security.privileged == Some(true),
        seccomp: rights::is_filtered(pod, &security),
        host_network: is_on_host_network(pod),
        read_only_root: security.read_only_root_filesystem == Some(true),
        no_new_privileges: security.allow_privilege_escalation == Some(false),
    })
}

/// The container's spec, with each `subPathExpr` worked out into a `subPath`.
pub fn with_sub_paths(pod: &Pod, spec: &Spec, place: &Place) -> Result<Spec, Error> {
    let mut expanded = spec.clone();
    for mount in expanded.volume_mounts.iter_mut().flatten() {
        if let Some(pattern) = &mount.sub_path_expr {
            let path = Variables::of(pod, spec, place)?.expand(pattern)?;
            if path.is_empty() || path.contains("$(") {
                return Err(Error::Source(format!(
                    "missing value for a variable in the subPathExpr {pattern:?}"
                )));
            }
            mount.sub_path = Some(path);
        }
    }
    Ok(expanded)
}

/// A container is killed the sooner, the less of the board's memory it has requested.
fn limits(pod: &Pod, spec: &Spec, facts: Facts) -> Limits {
    let (requests, limits) = (resources::requests(spec), resources::limits(spec));
    let share = requests
        .get("memory")
        .map_or(0, Amount::value)
        .saturating_mul(1000)
        / facts.memory_bytes.max(1);
    Limits {
        requested_millicores: requests.get("cpu").map_or(0, Amount::milli),
        millicores: limits
            .get("cpu")
            .map(Amount::milli)
            .filter(|limit| *limit > 0),
        bytes: limits
            .get("memory")
            .map(Amount::value)
            .filter(|limit| *limit > 0),
        kill_order: match pod
            .status
            .as_ref()
            .and_then(|status| status.qos_class.as_deref())
        {
            Some("Guaranteed") => 1,
            Some("Burstable") => 1000 - share.clamp(1, 998) as i32,
            _ => 1000,
        },
    }
}

#[cfg(test)]
mod tests {
    use oci_spec::runtime::Capability;
    use serde_json::{Value, json};

    use super::*;

    /// Plans a container on a host that has the users and groups 0 to 1999.
    fn planned(mut container: Value, pod_security: Value) -> Result<Launch, Error> {
        container["name"] = "main".into();
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {"name": "web", "labels": {"app": "shop"}},
            "spec": {"containers": [container], "securityContext": pod_security},
        }))
        .unwrap();
        let image = json!({"Entrypoint": ["entry"], "Cmd": ["cmd"], "Env": ["A=image", "B=image"]});
        let service = json!({"metadata": {"name": "my-db"}, "spec": {"clusterIP": "10.96.0.7", "ports": [{"name": "sql", "port": 5432}]}});
        let place = Place {
            host: &Host::new("0 1000 2000", "0 1000 2000", false),
            facts: Facts {
                node_address: [10, 76, 0, 21].into(),
                millicores: 4000,
                memory_bytes: 1 << 30,
            },
            supplies: &serde_json::from_value(
                json!({"contents": {"Secret": {"keys": {"a": "eA==", "binary": "AA=="}}}}),
            )
            .unwrap(),
            services: &[serde_json::from_value(service).unwrap()],
            pod_address: [10, 244, 1, 2].into(),
        };
        let spec = &pod.spec.as_ref().unwrap().containers[0];
        plan(&pod, spec, &serde_json::from_value(image).unwrap(), &place)
    }

    fn own_variables(mut launch: Launch) -> Vec<String> {
        launch
            .environment
            .retain(|it| !it.starts_with("KUBERNETES_") && !it.starts_with("MY_DB_"));
        launch.environment
    }

    #[test]
    fn services_are_named_in_variables() {
        let words = "$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT) $(MY_DB_PORT) $(MY_DB_SERVICE_PORT_SQL) $(MY_DB_PORT_5432_TCP_ADDR)";
        let launch = planned(json!({"command": [words]}), json!({})).unwrap();
        assert_eq!(
            launch.arguments,
            ["10.96.0.1:443 tcp://10.96.0.7:5432 5432 10.96.0.7"]
        );
    }

    #[test]
    fn command_and_args_override_the_image_as_upstream_documents() {
        for (container, expected) in [
            (json!({}), vec!["entry", "cmd"]),
            (json!({"args": ["a"]}), vec!["entry", "a"]),
            (json!({"command": ["c"]}), vec!["c"]),
            (json!({"command": ["c"], "args": ["a"]}), vec!["c", "a"]),
        ] {
            assert_eq!(planned(container, json!({})).unwrap().arguments, expected);
        }
    }

    #[test]
    fn variables_see_only_those_before_them() {
        let field = |path| json!({"fieldRef": {"fieldPath": path}});
        let container = json!({
            "command": ["$(A) $$(A) $$$(A) $(B) $A $( $"],
            "env": [
                {"name": "EARLY", "value": "$(A)"},
                {"name": "A", "valueFrom": field("metadata.labels['app']")},
                {"name": "IP", "valueFrom": field("status.podIP")},
                {"name": "LATE", "value": "$(A)@$(IP)"},
            ],
        });
        let launch = planned(container, json!({})).unwrap();
        assert_eq!(launch.arguments, ["shop $(A) $shop $(B) $A $( $"]);
        let expected = "HOSTNAME=web A=shop B=image EARLY=$(A) IP=10.244.1.2 LATE=shop@10.244.1.2";
        assert_eq!(own_variables(launch)[1..].join(" "), expected);
    }

    #[test]
    fn a_variable_comes_from_a_secret_or_a_resource_or_says_what_is_missing() {
        let secret = |name, key, optional| json!({"secretKeyRef": {"name": name, "key": key, "optional": optional}});
        let resource =
            |name, divisor| json!({"resourceFieldRef": {"resource": name, "divisor": divisor}});
        for (source, expected) in [
            (secret("keys", "a", false), "V=x"),
            (secret("keys", "b", true), "B=image"),
            (secret("none", "a", true), "B=image"),
            (
                secret("keys", "b", false),
                "couldn't find key b in Secret keys",
            ),
            (secret("none", "a", false), "secret \"none\" not found"),
            (
                secret("keys", "binary", false),
                "the value for the variable V is not text; mount it as a file",
            ),
            (resource("requests.cpu", "1"), "V=1"),
            (resource("requests.cpu", "1m"), "V=250"),
            (resource("limits.memory", "1Mi"), "V=1024"),
        ] {
            let container = json!({"env": [{"name": "V", "valueFrom": source}], "resources": {"requests": {"cpu": "250m"}}});
            let last =
                planned(container, json!({})).map(|launch| own_variables(launch).pop().unwrap());
            assert_eq!(last.unwrap_or_else(|error| error.to_string()), expected);
        }
    }

    #[test]
    fn variables_that_keep_doubling_are_refused() {
        let env = vec![json!({"name": "A", "value": "$(A)$(A)"}); 64];
        assert!(matches!(
            planned(json!({"env": env}), json!({})),
            Err(Error::TooLong)
        ));
    }

    #[test]
    fn the_containers_security_context_overrides_the_pods() {
        let pod = json!({"runAsUser": 1, "runAsGroup": 2, "runAsNonRoot": true});
        let as_user = |id| planned(json!({"securityContext": {"runAsUser": id}}), pod.clone());
        let launch = as_user(1000).unwrap();
        assert_eq!((launch.user, launch.group), (1000, 2));
        assert!(matches!(as_user(0), Err(Error::Root)));
        assert!(matches!(
            as_user(2000),
            Err(Error::Unmapped("runAsUser", 2000))
        ));
        assert!(matches!(
            planned(json!({}), json!({"runAsNonRoot": true})),
            Err(Error::Root)
        ));
    }

    #[test]
    fn capabilities_are_added_and_dropped() {
        let granted = |asked: Value| {
            planned(
                json!({"securityContext": {"capabilities": asked}}),
                json!({}),
            )
            .map(|launch| launch.capabilities)
        };
        assert_eq!(granted(json!({})).unwrap().len(), 14);
        let most = granted(json!({"add": ["ALL"], "drop": ["NET_RAW"]})).unwrap();
        assert!(most.contains(&Capability::SysAdmin) && !most.contains(&Capability::NetRaw));
        let only = granted(json!({"drop": ["all"], "add": ["NET_BIND_SERVICE"]})).unwrap();
        assert_eq!(only, [Capability::NetBindService].into());
        assert!(matches!(
            granted(json!({"drop": ["NET_RAWW"]})),
            Err(Error::Capability(_))
        ));
    }
}
