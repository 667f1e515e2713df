use std::{
    fs,
    io::Write,
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use proptest::prelude::*;
use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use super::*;
use crate::{image::user, layout::names_in};

/// An archive from lines such as `file`, `file=text`, `folder/`, `link->target` and `hard=>target`.
/// Names go in as they are, past the builder's own checks.
pub fn archive(lines: &[&str]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for line in lines {
        let (kind, name, link, text) = if let Some((name, link)) = line.split_once("->") {
            (EntryType::Symlink, name, link, "")
        } else if let Some((name, link)) = line.split_once("=>") {
            (EntryType::Link, name, link, "")
        } else if line.ends_with('/') {
            (EntryType::Directory, *line, "", "")
        } else {
            let (name, text) = line.split_once('=').unwrap_or((line, ""));
            (EntryType::Regular, name, "", text)
        };
        let records = [("path", name.as_bytes()), ("linkpath", link.as_bytes())];
        builder.append_pax_extensions(records).unwrap();
        let mut header = header(kind, 0o777, text.len());
        builder
            .append_data(&mut header, "x", text.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap()
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}

/// A stack of layers, beside a folder that none of them may touch.
struct Stack {
    folder: TempDir,
    layers: Vec<PathBuf>,
    powers: Powers,
}

impl Stack {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("a/b/c/d/e/f/g/outside")).unwrap();
        let stack = Self {
            folder,
            layers: Vec::new(),
            powers: Powers::own().unwrap(),
        };
        fs::write(stack.outside().join("file"), "precious").unwrap();
        stack
    }

    fn outside(&self) -> PathBuf {
        self.folder.path().join("a/b/c/d/e/f/g/outside")
    }

    fn add(&mut self, archive: &[u8]) -> io::Result<PathBuf> {
        let root = self
            .outside()
            .with_file_name(format!("layer{}", self.layers.len()));
        let outcome = unpack(archive, &root, &self.layers, self.powers);
        self.layers.push(root.clone());
        outcome.map(|_| root)
    }

    fn read(&self, path: &str) -> Option<String> {
        let file = find(Path::new(path), &self.layers, self.powers)?;
        Some(fs::read_to_string(file).unwrap())
    }

    /// All that can be seen of the files that are not in a layer.
    fn surroundings(&self) -> Vec<String> {
        let (mut seen, mut ahead) = (Vec::new(), vec![self.folder.path().to_owned()]);
        while let Some(path) = ahead.pop() {
            let file = path.symlink_metadata().unwrap();
            let contents = fs::read(&path).map(|text| (text, file.nlink())).ok();
            let opaque = self.powers.is_opaque(&path);
            seen.push(format!("{path:?} {:o} {contents:?} {opaque}", file.mode()));
            let inside = fs::read_dir(path)
                .into_iter()
                .flatten()
                .map(|it| it.unwrap().path());
            ahead.extend(inside.filter(|path| !self.layers.contains(path)));
        }
        seen.sort();
        seen
    }
}

#[test]
fn a_layer_is_the_same_plain_in_gzip_and_in_zstd() {
    let plain = archive(&["etc/", "etc/motd=hello"]);
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder
            .write_all(part)
            .and_then(|()| encoder.finish())
            .unwrap()
    };
    let zstd = zstd::encode_all(&*plain, 1).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let forms = [
        plain.clone(),
        [gzip(&plain[..700]), gzip(&plain[700..])].concat(),
        zstd,
    ];
    for (number, form) in forms.iter().enumerate() {
        let root = folder.path().join(number.to_string());
        let unpacked = unpack(&**form, &root, &[], Powers::own().unwrap()).unwrap();
        assert_eq!(unpacked.digest, Digest::of(&plain));
        assert_eq!(fs::read(root.join("etc/motd")).unwrap(), b"hello");
    }
}

#[test]
fn owners_modes_times_and_hard_links_are_kept_and_devices_are_not() {
    let mut builder = Builder::new(Vec::new());
    let attributes = ["user.note", "user.overlay.opaque", "trusted.overlay.opaque"]
        .map(|it| format!("SCHILY.xattr.{it}"));
    builder
        .append_pax_extensions(attributes.iter().map(|key| (&**key, &b"y"[..])))
        .unwrap();
    for (name, kind, mode) in [
        ("tmp", EntryType::Directory, 0o1777),
        ("su", EntryType::Regular, 0o4750),
        ("pipe", EntryType::Fifo, 0o640),
        ("disk", EntryType::Block, 0o666),
    ] {
        let mut header = header(kind, mode, 0);
        header.set_uid(1000);
        header.set_gid(2000);
        header.set_mtime(86_400);
        builder.append_data(&mut header, name, io::empty()).unwrap();
    }
    builder
        .append_link(&mut header(EntryType::Link, 0, 0), "su2", "su")
        .unwrap();
    let mut stack = Stack::new();
    let root = stack.add(&builder.into_inner().unwrap()).unwrap();
    let su = root.join("su2").metadata().unwrap();
    assert_eq!(
        (su.mode() & 0o7777, su.nlink(), su.mtime()),
        (0o4750, 2, 86_400)
    );
    assert_eq!(
        (su.uid(), su.gid()) == (1000, 2000),
        stack.powers == Powers::Root
    );
    assert!(root.join("pipe").metadata().unwrap().file_type().is_fifo());
    assert!(!root.join("disk").exists());
    assert!(lgetxattr(root.join("tmp"), "user.note", &mut [0][..]).is_ok());
    assert!(
        ![Powers::Root, Powers::UserNamespace]
            .iter()
            .any(|it| it.is_opaque(&root.join("tmp")))
    );

    let upper = stack.add(&archive(&["tmp/new/file"])).unwrap();
    let mode = |name| upper.join(name).metadata().unwrap().mode() & 0o7777;
    assert_eq!([mode("tmp"), mode("tmp/new")], [0o1777, 0o755]);
}

#[test]
fn whiteouts_hide_only_what_lower_layers_have() {
    for powers in [Powers::own().unwrap(), Powers::UserNamespace] {
        let mut stack = Stack {
            powers,
            ..Stack::new()
        };
        stack
            .add(&archive(&[
                "gone", "kept=1", "file=1", "a/old", "b/old", "c/old",
            ]))
            .unwrap();
        let upper = [
            ".wh.gone",
            "file=2",
            ".wh.file",
            "a/new",
            "a/.wh..wh..opq",
            ".wh.b",
            "b/new",
            "c/new",
            ".wh.c",
        ];
        let root = stack.add(&archive(&upper)).unwrap();
        assert_eq!(root.join("gone").metadata().unwrap().rdev(), 0);
        assert_eq!(names_in(&root).unwrap().len(), 5);
        let seen = ["gone", "kept", "file"].map(|path| stack.read(path));
        assert_eq!(seen, [None, Some("1".into()), Some("2".into())]);
        for folder in ["a", "b", "c"] {
            assert_eq!(stack.read(&format!("{folder}/old")), None);
            assert_eq!(stack.read(&format!("{folder}/new")), Some("".into()));
        }
    }
}

#[test]
fn links_and_absolute_paths_lead_into_the_layer_itself() {
    let mut stack = Stack::new();
    let (before, outside) = (stack.surroundings(), stack.outside().display().to_string());
    let lines = [
        &format!("{outside}/file=absolute"),
        &format!("door->{outside}"),
        "door/second=through",
        "up->../outside",
        "up/file=climbed",
        &format!("swap->{outside}/file"),
        "swap=replaced",
        "hard=>door/file",
    ];
    let root = stack.add(&archive(&lines)).unwrap();
    assert_eq!(stack.surroundings(), before);
    assert_eq!(stack.read("door/second").unwrap(), "through");
    let text = |name| fs::read_to_string(root.join(name)).unwrap();
    assert_eq!(
        ["outside/file", "swap", "hard"].map(text),
        ["climbed", "replaced", "absolute"]
    );
}

#[test]
fn a_layer_that_cannot_be_right_is_refused_with_the_reason() {
    let mut stack = Stack::new();
    let (before, outside) = (stack.surroundings(), stack.outside().display().to_string());
    for (archive, reason) in [
        (archive(&["../outside/file=x"]), "may not have `..`"),
        (archive(&["hard=>../outside/file"]), "may not have `..`"),
        (
            archive(&[&format!("hard=>{outside}/file")]),
            "no file of its own layer",
        ),
        (archive(&[".wh..."]), "hides no name"),
        (archive(&["a->b", "b->a", "a/file"]), "in a circle"),
        (
            archive(&["file", "file/inner"]),
            "where its folder should be",
        ),
        (
            archive(&[&format!("{}file", "a/".repeat(129))]),
            "128 folders deep",
        ),
        (archive(&[&"a".repeat(2 << 20)]), "more than 1 MiB"),
        (
            archive(&["file=cut short"])[..1540].into(),
            "ends in the middle",
        ),
    ] {
        let refusal = stack.add(&archive).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{reason}: {refusal}");
    }
    assert_eq!(stack.surroundings(), before);
}

#[test]
fn an_images_user_is_looked_up_in_its_own_files() {
    let mut stack = Stack::new();
    let group = format!("etc/group->{}/file", stack.outside().display());
    stack
        .add(&archive(&["etc/passwd=old:x:1:1", &group]))
        .unwrap();
    assert_eq!(stack.read("etc/group"), None);
    let upper = [
        "lib/users=web:x:33:34::/:/bin/sh",
        "etc/passwd->/lib/users",
        "etc/group=staff:x:50:web",
    ];
    stack.add(&archive(&upper)).unwrap();
    let resolved = ["", "web", "33", "web:staff", "7:8", "root", "old"];
    let resolved = resolved.map(|named| user::resolve(named, &stack.layers, stack.powers));
    assert_eq!(resolved, ["", "33:34", "33:34", "33:50", "7:8", "0", "old"]);
}

proptest! {
    #[test]
    fn no_archive_changes_anything_outside_its_folder(
        lines in prop::collection::vec(
            "[xy](/(x|file|outside|\\.wh\\.file|\\.wh\\.\\.wh\\.\\.opq)){0,2}(/|=new|[-=]>(\\.\\.|x|y|OUT|\\.\\./outside)(/file)?)",
            1..6,
        )
    ) {
        let mut stack = Stack::new();
        let (before, outside) = (stack.surroundings(), stack.outside().display().to_string());
        let lines = Vec::from_iter(lines.iter().map(|line| line.replace("OUT", &outside)));
        let outcome = stack.add(&archive(&Vec::from_iter(lines.iter().map(String::as_str))));
        prop_assert_eq!(stack.surroundings(), before, "{:?}", outcome);
    }
}
