//! Works out what a container runs and with which rights, from its spec, its pod and its image.
//!
//! Left out: an image's `User`, which no built-in image has.

mod variables;

use std::{net::Ipv4Addr, path::Path};

use k8s_openapi::api::core::v1::{Container as Spec, Pod, SecurityContext};
use kube::ResourceExt;
use oci_spec::{
    image::Config,
    runtime::{Capabilities, Capability},
};
use quorumpi_api::{quantity::Amount, resources};
use serde::{Deserialize, de::value::StrDeserializer};

use super::{downward::Facts, supplies::Supplies};
use crate::runtime::{Host, Launch, Limits};
use variables::{EXPANDED_BYTES, Variables};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The longest host name.
const HOSTNAME_BYTES: usize = 63;
/// The capabilities that container runtimes grant unless told otherwise.
const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD \
    NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// The rest, which `add: [ALL]` grants besides.
const OTHER_CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE \
    DAC_READ_SEARCH IPC_LOCK IPC_OWNER LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE NET_ADMIN \
    NET_BROADCAST PERFMON SYSLOG SYS_ADMIN SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE \
    SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

/// Why a container's spec cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("runAsNonRoot is set, but the container would run as root; set runAsUser above 0")]
    Root,
    #[error(
        "{0} {1} does not exist on this node, whose agent runs in a user namespace that does not \
         map it; leave {0} out, or run the node as the real root"
    )]
    Unmapped(&'static str, i64),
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
    pub pod_address: Ipv4Addr,
}

/// The pod's host name.
pub fn hostname(pod: &Pod) -> String {
    let own = pod.spec.as_ref().and_then(|spec| spec.hostname.clone());
    let name = own
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| pod.name_any());
    name[..name.floor_char_boundary(HOSTNAME_BYTES)]
        .trim_end_matches(['-', '.'])
        .into()
}

/// The pod's `/etc/hosts`.
pub fn hosts(pod: &Pod, address: Ipv4Addr) -> String {
    let name = hostname(pod);
    format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{address}\t{name}\n")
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
    let (user, group, groups) = identity(pod, &security, place.host)?;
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
        capabilities: capabilities(&security)?,
        read_only_root: security.read_only_root_filesystem == Some(true),
        no_new_privileges: security.allow_privilege_escalation == Some(false),
    })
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

/// The user, the group and any further groups. The container's security context overrides the pod's, field by field.
fn identity(pod: &Pod, own: &SecurityContext, host: &Host) -> Result<(u32, u32, Vec<u32>), Error> {
    let shared = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.security_context.clone());
    let shared = shared.unwrap_or_default();
    let user = own.run_as_user.or(shared.run_as_user).unwrap_or(0);
    let group = own.run_as_group.or(shared.run_as_group).unwrap_or(0);
    if user == 0 && own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        return Err(Error::Root);
    }
    let mapped = |field, id: i64, exists: fn(&Host, u32) -> bool| {
        u32::try_from(id)
            .ok()
            .filter(|id| exists(host, *id))
            .ok_or(Error::Unmapped(field, id))
    };
    let further = shared
        .supplemental_groups
        .iter()
        .flatten()
        .map(|id| ("supplementalGroups", *id));
    let further = further.chain(shared.fs_group.map(|id| ("fsGroup", id)));
    Ok((
        mapped("runAsUser", user, Host::has_user)?,
        mapped("runAsGroup", group, Host::has_group)?,
        further
            .map(|(field, id)| mapped(field, id, Host::has_group))
            .collect::<Result<_, _>>()?,
    ))
}

/// `ALL` is applied first, and then single capabilities; in each case dropping wins over adding.
fn capabilities(security: &SecurityContext) -> Result<Capabilities, Error> {
    let asked = security.capabilities.clone().unwrap_or_default();
    let (add, drop) = (
        asked.add.unwrap_or_default(),
        asked.drop.unwrap_or_default(),
    );
    let is_all = |name: &str| name.eq_ignore_ascii_case("ALL");
    let base: &[&str] = match [&add, &drop].map(|names| names.iter().any(|name| is_all(name))) {
        [_, true] => &[],
        [true, false] => &[DEFAULT_CAPABILITIES, OTHER_CAPABILITIES],
        [false, false] => &[DEFAULT_CAPABILITIES],
    };
    let parse = |names: &mut dyn Iterator<Item = &str>| -> Result<Capabilities, Error> {
        let one = |name: &str| {
            Capability::deserialize(StrDeserializer::<serde::de::value::Error>::new(name))
                .map_err(|_| Error::Capability(name.into()))
        };
        names.filter(|name| !is_all(name)).map(one).collect()
    };
    let base = base.iter().flat_map(|names| names.split_whitespace());
    let granted = parse(&mut base.chain(add.iter().map(String::as_str)))?;
    Ok(&granted - &parse(&mut drop.iter().map(String::as_str))?)
}

#[cfg(test)]
mod tests {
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
        let place = Place {
            host: &Host::new("0 1000 2000", "0 1000 2000", false),
            facts: Facts {
                node_address: [10, 76, 0, 21].into(),
                millicores: 4000,
                memory_bytes: 1 << 30,
            },
            supplies: &serde_json::from_value(
                json!({"Secret": {"keys": {"a": "eA==", "binary": "AA=="}}}),
            )
            .unwrap(),
            pod_address: [10, 244, 1, 2].into(),
        };
        let spec = &pod.spec.as_ref().unwrap().containers[0];
        plan(&pod, spec, &serde_json::from_value(image).unwrap(), &place)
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
        assert_eq!(launch.environment[1..].join(" "), expected);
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
                planned(container, json!({})).map(|mut launch| launch.environment.pop().unwrap());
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
        assert_eq!(
            granted(json!({"add": ["ALL"], "drop": ["NET_RAW"]}))
                .unwrap()
                .len(),
            40
        );
        let only = granted(json!({"drop": ["all"], "add": ["NET_BIND_SERVICE"]})).unwrap();
        assert_eq!(only, [Capability::NetBindService].into());
        assert!(matches!(
            granted(json!({"drop": ["NET_RAWW"]})),
            Err(Error::Capability(_))
        ));
    }
}
