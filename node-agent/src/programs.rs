//! The programs that the agent needs from the distribution, and where they are.

use std::{
    env,
    fs::File,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// Searched after `PATH`, which for an ordinary user often lacks the `sbin` folders.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// A program that the agent needs and this machine lacks.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{name} is not installed, and {why}; install it with `sudo apt-get install {package}`")]
pub struct MissingProgram {
    /// The program.
    pub name: &'static str,
    /// What it is for, as a clause.
    pub why: &'static str,
    /// The Debian package that supplies it.
    pub package: &'static str,
}

const RUNC: MissingProgram = MissingProgram {
    name: "runc",
    why: "the node agent starts containers with it",
    package: "runc",
};
const CONMON: MissingProgram = MissingProgram {
    name: "conmon",
    why: "the node agent collects containers' logs and exit codes with it",
    package: "conmon",
};
const BUSYBOX: MissingProgram = MissingProgram {
    name: "a statically linked busybox",
    why: "the built-in images are made from it",
    package: "busybox-static",
};
const NFT: MissingProgram = MissingProgram {
    name: "nft",
    why: "Services, cluster DNS and ingress need it",
    package: "nftables",
};

/// Where `nft` is now. The agent runs without it, and takes it up once it has been installed.
pub fn nft() -> Result<PathBuf, MissingProgram> {
    let mut paths = folders().into_iter().map(|folder| folder.join("nft"));
    paths.find(|path| is_executable(path)).ok_or(NFT)
}

/// `PATH`, and then the system's folders.
fn folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.chain(SYSTEM_FOLDERS.map(PathBuf::from)).collect()
}

/// What this machine must install before an agent can run on it.
pub fn missing_programs() -> Vec<MissingProgram> {
    Programs::find().err().unwrap_or_default()
}

/// Where the programs are.
#[derive(Clone, Debug)]
pub struct Programs {
    pub runc: PathBuf,
    pub conmon: PathBuf,
    pub busybox: PathBuf,
}

impl Programs {
    /// Looks in `PATH` and the system's folders.
    pub fn find() -> Result<Self, Vec<MissingProgram>> {
        Self::find_in(&folders())
    }

    fn find_in(folders: &[PathBuf]) -> Result<Self, Vec<MissingProgram>> {
        let candidates = |name: &'static str| {
            let paths = folders.iter().map(move |folder| folder.join(name));
            paths.filter(|path| is_executable(path))
        };
        let runc = candidates("runc").next().ok_or(RUNC);
        let conmon = candidates("conmon").next().ok_or(CONMON);
        let busybox = candidates("busybox").find(|path| is_static(path) == Some(true));
        match (runc, conmon, busybox.ok_or(BUSYBOX)) {
            (Ok(runc), Ok(conmon), Ok(busybox)) => Ok(Self {
                runc,
                conmon,
                busybox,
            }),
            (a, b, c) => Err([a, b, c].into_iter().filter_map(Result::err).collect()),
        }
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether a little-endian ELF program runs without a dynamic loader, which an image would lack.
fn is_static(path: &Path) -> Option<bool> {
    const MAGIC: u64 = u32::from_le_bytes(*b"\x7fELF") as u64;
    const PT_INTERP: u64 = 3;
    let file = File::open(path).ok()?;
    let number = |offset: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], offset).ok()?;
        Some(u64::from_le_bytes(bytes))
    };
    let (table, entry_size, entries) = match (number(0, 4)?, number(4, 1)?) {
        (MAGIC, 1) => (number(28, 4)?, number(42, 2)?, number(44, 2)?),
        (MAGIC, 2) => (number(32, 8)?, number(54, 2)?, number(56, 2)?),
        _ => return None,
    };
    for entry in 0..entries {
        if number(table.checked_add(entry * entry_size)?, 4)? == PT_INTERP {
            return Some(false);
        }
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_missing_program_is_named_with_its_package() {
        let missing = Programs::find_in(&[]).unwrap_err();
        assert_eq!(missing, [RUNC, CONMON, BUSYBOX]);
        assert!(
            missing[0]
                .to_string()
                .ends_with("`sudo apt-get install runc`")
        );
    }

    #[test]
    fn a_dynamically_linked_busybox_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["runc", "conmon", "busybox"] {
            symlink("/usr/bin/env", folder.path().join(name)).unwrap();
        }
        assert_eq!(
            Programs::find_in(&[folder.path().into()]).unwrap_err(),
            [BUSYBOX]
        );
    }
}
