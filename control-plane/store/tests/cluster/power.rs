//! Real power cuts, on sled and ext4.
//!
//! Killing a process loses nothing, since the page cache survives. So the member's folder is on a
//! loop device, and the cut is ext4's shutdown call, told not to flush even its own journal.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use quorumpi_store::{Change, Config, Error, Revision, Store, Write};
use tempfile::TempDir;
use tokio::task::JoinSet;

/// `EXT4_IOC_SHUTDOWN` with `EXT4_GOING_FLAGS_NOLOGFLUSH`, made once standard input ends. Making the
/// call here would take `unsafe`.
const CUT: &str = "import fcntl, os, struct, sys
folder = os.open(sys.argv[1], os.O_RDONLY)
print(flush=True)
sys.stdin.read()
fcntl.ioctl(folder, 0x8004587D, struct.pack('I', 2))";
const TEST: &str = "power::no_acknowledged_write_is_lost_to_a_power_cut";
/// The test runs itself again to be the member, with this naming the card.
const CARD_VARIABLE: &str = "QUORUMPI_TEST_CARD";
const WRITERS: usize = 4;

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

/// A mounted image with a member running on it. Dropping it ends both.
struct Board {
    card: PathBuf,
    member: Child,
    cutter: Child,
}

impl Board {
    fn boot(image: &Path) -> Self {
        let card = image.with_extension("mounted");
        fs::create_dir_all(&card).unwrap();
        run(Command::new("mount")
            .args(["-o", "loop"])
            .arg(image)
            .arg(&card));
        let start = |command: &mut Command| {
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut cutter = start(Command::new("python3").args(["-c", CUT]).arg(&card));
        cutter
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        let mut member = Command::new(env::current_exe().unwrap());
        member
            .args([TEST, "--ignored", "--nocapture"])
            .env(CARD_VARIABLE, &card);
        Self {
            member: start(&mut member),
            card,
            cutter,
        }
    }

    fn cut_power(&mut self) {
        assert!(self.cutter.wait().unwrap().success());
        self.member.kill().unwrap();
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.cutter.wait().unwrap();
        self.member.kill().unwrap();
        self.member.wait().unwrap();
        run(Command::new("umount").arg(&self.card));
    }
}

/// Says what the card holds, and then each write that is acknowledged.
async fn be_the_member(card: &Path) {
    println!("opening");
    let config = Config {
        snapshot_every: 64,
        ..Config::single(&card.join("store"))
    };
    let store = match Store::open(config).await {
        Ok(store) => store,
        Err(error) => return println!("failed: {error}"),
    };
    let Ok(view) = store.read().await else {
        return println!("failed: no read");
    };
    for entry in view.list("").entries {
        println!("key {} {}", entry.key, entry.revision);
    }
    println!("writing");
    let writers: JoinSet<_> = (0..WRITERS).map(|n| write(store.clone(), n)).collect();
    writers.join_all().await;
}

async fn write(store: Store, writer: usize) {
    loop {
        let key = format!("{writer}/{}", fastrand::u8(..50));
        let mut value = vec![0; fastrand::usize(..4000)];
        fastrand::fill(&mut value);
        let expect = store.local().get(&key).map(|entry| entry.revision);
        match store
            .write(Write::new(&key, Change::Put(value.into()), expect))
            .await
        {
            Ok(revision) => println!("key {key} {revision}"),
            Err(Error::Conflict { .. }) => {}
            Err(_) => return,
        }
    }
}

fn key_and_revision(line: &str) -> Option<(String, Revision)> {
    let (key, revision) = line.strip_prefix("key ")?.split_once(' ')?;
    Some((key.into(), revision.parse().unwrap()))
}

#[test]
#[ignore = "needs root; `make test` and `make soak` run it if they have that"]
fn no_acknowledged_write_is_lost_to_a_power_cut() {
    if let Some(card) = env::var_os(CARD_VARIABLE) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return runtime.block_on(be_the_member(card.as_ref()));
    }
    let cuts: usize = env::var("CUTS").map_or(10, |cuts| cuts.parse().unwrap());
    let place = TempDir::new().unwrap();
    let image = place.path().join("card");
    File::create(&image).unwrap().set_len(256 << 20).unwrap();
    run(Command::new("mke2fs")
        .args(["-q", "-t", "ext4"])
        .arg(&image));
    let (mut acknowledged, mut writes) = (BTreeMap::new(), 0);
    let pause = |most| std::thread::sleep(Duration::from_millis(fastrand::u64(..most)));
    // Every fifth cut comes while the member opens. The last round only checks.
    for cut in 0..=cuts {
        let mut board = Board::boot(&image);
        let said = BufReader::new(board.member.stdout.take().unwrap());
        let mut said = said.lines().map(Result::unwrap);
        said.find(|line| line.ends_with("opening")).unwrap();
        if cut % 5 == 4 && cut < cuts {
            pause(40);
            board.cut_power();
        } else {
            let lines = Vec::from_iter(said.by_ref().take_while(|line| line != "writing"));
            let held: Option<BTreeMap<_, _>> = lines.iter().map(|l| key_and_revision(l)).collect();
            let held = held.unwrap_or_else(|| panic!("after {cut} cuts: {lines:?}"));
            for (key, revision) in &acknowledged {
                let held = held.get(key);
                assert!(
                    held >= Some(revision),
                    "after {cut} cuts, {key} is at {held:?}, not {revision}"
                );
            }
            if cut == cuts {
                board.member.kill().unwrap();
                break;
            }
            pause(500);
            board.cut_power();
        }
        for (key, revision) in said.filter_map(|line| key_and_revision(&line)) {
            writes += usize::from(acknowledged.insert(key, revision) != Some(revision));
        }
    }
    assert!(writes > 0);
    println!("{cuts} power cuts: none of {writes} acknowledged writes is lost");
}
