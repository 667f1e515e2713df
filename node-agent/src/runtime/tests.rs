//! Real containers on a real pod network, in namespaces that end with the test.

use std::{env, net::Ipv4Addr, sync::Arc};

use nix::mount::{MsFlags, mount};
use oci_spec::runtime::Capability;
use quorumpi_api::config::Paths;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::*;
use crate::{image::Images, network::Network};

/// Holds the scratch folder, in the copy of the test that runs inside the namespaces.
const INSIDE: &str = "QUORUMPI_TEST_BOARD";
const DEADLINE: Duration = Duration::from_secs(120);

/// Runs the calling test again as the root of new namespaces, and there gives it a board.
fn on_a_board(test: impl AsyncFnOnce(Board)) {
    if let Some(root) = env::var_os(INSIDE) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let test = async {
            timeout(DEADLINE, async {
                test(Board::new(root.into()).await).await
            })
            .await
        };
        return runtime.unwrap().block_on(test).unwrap();
    }
    let root = tempfile::tempdir().unwrap();
    let inside = std::process::Command::new("unshare")
        .args([
            "--map-root-user",
            "--net",
            "--mount",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        .arg(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, root.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[inside.stdout, inside.stderr].concat()).into_owned();
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

/// Rootless runc makes cgroups if it can, and a test must leave the machine's alone.
fn protect_cgroups() {
    for line in fs::read_to_string("/proc/self/mounts").unwrap().lines() {
        if let [_, path, "cgroup" | "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] {
            let locked = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            let flags = locked | MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
            mount(None::<&str>, path, None::<&str>, flags, None::<&str>).unwrap();
        }
    }
}

/// A board with one pod, whose network is set up.
struct Board {
    layout: Layout,
    runtime: Runtime,
    images: Arc<Images>,
    network: Network,
    address: Ipv4Addr,
}

impl Board {
    async fn new(root: PathBuf) -> Self {
        protect_cgroups();
        // In memory, so that the test works whatever file system holds the scratch folder.
        let flags = MsFlags::empty();
        mount(Some("tmpfs"), &root, Some("tmpfs"), flags, None::<&str>).unwrap();
        let (data, run) = (root.join("a disk, oddly: named"), root.join("run"));
        let layout = Layout::new(&Paths {
            data,
            run,
            pki: root,
        })
        .unwrap();
        let programs = Programs::find().unwrap();
        let network = Network::default();
        let range = network
            .configure("10.244.1.0/24".parse().unwrap())
            .await
            .unwrap();
        let pod = layout.pod("pod");
        for name in ["hosts", "hostname"] {
            write_atomically(&pod.run.join(name), b"").unwrap();
        }
        Self {
            address: network.attach(pod.network(), range).await.unwrap(),
            images: Arc::new(Images::open(layout.images(), programs.busybox.clone()).unwrap()),
            runtime: Runtime::new(programs, layout.clone()).unwrap(),
            layout,
            network,
        }
    }

    async fn start(&self, image: &str, arguments: &[&str]) -> Result<Container, Failure> {
        let launch = Launch {
            arguments: words(arguments),
            environment: words(&["PATH=/bin", "VERSION=v1", "NODE_NAME=worker1"]),
            working_dir: "/".into(),
            limits: Limits {
                kill_order: 1000,
                ..Limits::default()
            },
            hostname: "web".into(),
            capabilities: [Capability::Kill].into(),
            read_only_root: true,
            no_new_privileges: true,
            ..Launch::default()
        };
        self.runtime
            .start(&id(), launch, self.images.get(image).await.unwrap())
            .await
    }

    async fn get(&self, path: &str) -> String {
        let mut stream = loop {
            match TcpStream::connect((self.address, 8080)).await {
                Ok(stream) => break stream,
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        };
        let request = format!("GET {path} HTTP/1.1\r\nHost: web\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    fn log(&self) -> String {
        fs::read_to_string(self.layout.pod("pod").log("main", 0)).unwrap()
    }

    async fn assert_nothing_is_left(&self) {
        let namespace = self.layout.pod("pod").network();
        self.network
            .detach(namespace, Some(self.address))
            .await
            .unwrap();
        assert!(
            !fs::read_to_string("/proc/self/mounts")
                .unwrap()
                .contains("/pods/pod/")
        );
        assert!(
            !fs::read_to_string("/proc/self/net/dev")
                .unwrap()
                .contains("pod0")
        );
        assert_eq!(names_in(&self.layout.runc()).unwrap(), [""; 0]);
    }
}

fn id() -> ContainerId {
    ContainerId {
        pod: "pod".into(),
        name: "main".into(),
        attempt: 0,
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

#[test]
fn hello_answers_is_found_by_the_next_agent_and_stops_on_sigterm() {
    on_a_board(async |board| {
        drop(
            board
                .start("quorumpi/hello", &["/bin/hello"])
                .await
                .unwrap(),
        );
        assert!(
            board
                .get("/")
                .await
                .ends_with("\r\n\r\nhello v1 from pod web on node worker1\n")
        );

        let next = Runtime::new(Programs::find().unwrap(), board.layout.clone()).unwrap();
        assert!(
            next.find(&ContainerId { attempt: 1, ..id() })
                .await
                .unwrap()
                .is_none()
        );
        let container = next.find(&id()).await.unwrap().unwrap();
        for path in ["/healthz", "/burn"] {
            assert!(board.get(path).await.starts_with("HTTP/1.1 200 OK"));
        }
        container.signal(Signal::SIGTERM).unwrap();
        assert_eq!(next.wait(&container).await.unwrap().code, 0);
        assert!(board.log().contains("listening on port 8080"));
        board.assert_nothing_is_left().await;
    });
}

#[test]
fn a_container_is_confined_and_an_exit_that_no_agent_saw_keeps_its_code() {
    on_a_board(async |board| {
        let script = "echo pid $$; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; touch /x; exit 7";
        let container = board.start("busybox", &["sh", "-c", script]).await.unwrap();
        container.conmon.exited().await;
        assert_eq!(
            board.runtime.attach(&id()).err().unwrap().to_string(),
            "cannot attach to container main: it is not running"
        );

        let found = board.runtime.find(&id()).await.unwrap().unwrap();
        assert_eq!(board.runtime.wait(&found).await.unwrap().code, 7);
        for line in [
            "pid 1\n",
            "CapBnd:\t0000000000000020",
            "NoNewPrivs:\t1",
            "Read-only",
        ] {
            assert!(board.log().contains(line), "{}", board.log());
        }
        board.assert_nothing_is_left().await;
    });
}

#[test]
fn a_command_is_run_inside_and_given_up_on_at_its_limit() {
    on_a_board(async |board| {
        let container = board.start("busybox", &["sleep", "600"]).await.unwrap();
        let exec = async |command: &[&str], limit| {
            board
                .runtime
                .exec(&id(), &words(command), limit)
                .await
                .unwrap()
        };
        assert_eq!(
            exec(&["hostname", "-s"], DEADLINE).await.unwrap().stdout,
            b"web\n"
        );
        assert!(!exec(&["false"], DEADLINE).await.unwrap().status.success());
        let limit = Duration::from_millis(500);
        for script in [
            "sleep 700",
            "sleep 700; true",
            "sleep 700 &",
            "setsid sleep 800; true",
        ] {
            assert!(
                exec(&["sh", "-c", script], limit).await.is_none(),
                "{script}"
            );
        }
        let processes = async || exec(&["ps"], DEADLINE).await.unwrap().stdout;
        while String::from_utf8_lossy(&processes().await).contains("sleep 700") {}

        board.runtime.clear("pod").await.unwrap();
        container.first.exited().await;
        board.assert_nothing_is_left().await;
    });
}

#[test]
fn a_missing_command_is_named_and_leaves_nothing() {
    on_a_board(async |board| {
        let failure = board
            .start("busybox", &["nginx"])
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(
            failure.contains("\"nginx\": executable file not found"),
            "{failure}"
        );
        board.assert_nothing_is_left().await;
    });
}

#[test]
fn a_container_runs_where_the_disk_is_itself_an_overlay() {
    on_a_board(async |board| {
        let (disk, scratch) = (board.layout.data().join("pods"), board.layout.images());
        let lower = [scratch.join("drafts")];
        rootfs::mount(&disk, &lower, &scratch.join("changes"), true).unwrap();
        let container = board.start("busybox", &["true"]).await.unwrap();
        assert_eq!(board.runtime.wait(&container).await.unwrap().code, 0);
        assert!(!board.runtime.bundle(&id()).join(CHANGES).exists());
        board.assert_nothing_is_left().await;
    });
}
