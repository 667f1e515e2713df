//! Bundles for tests: the programs under test, and ones that are wrong on purpose.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use quorumpi_api::release::{Checksum, MANIFEST, Manifest, PROGRAMS};

use crate::harness::{Lab, program};

impl Lab {
    /// Packs the programs under test as `version`, and puts them on every board's card.
    ///
    /// Unoptimized programs are ten times the size of a release's, and would take minutes to send.
    /// Smaller bundles, and `make soak`, go the whole way.
    pub fn preloaded(&self, version: &str) -> String {
        let path = self.path(&format!("{version}.tar")).display().to_string();
        self.must_run(&format!("upgrade pack {path} --release {version}"));
        let mut archive = tar::Archive::new(File::open(&path).unwrap());
        let mut manifest = Vec::new();
        let mut first = archive.entries().unwrap().next().unwrap().unwrap();
        std::io::copy(&mut first, &mut manifest).unwrap();
        let release = Manifest::parse(&manifest).unwrap().0;
        let mut source = program("");
        for board in self.boards() {
            let folder = self.releases(&board.name).join(release.digest().unwrap());
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(MANIFEST), &manifest).unwrap();
            for name in PROGRAMS {
                let (from, to) = (source.join(name), folder.join(name));
                fs::hard_link(&from, &to)
                    .or_else(|_| fs::copy(&from, &to).map(drop))
                    .unwrap();
            }
            source = folder;
        }
        path
    }

    pub fn releases(&self, board: &str) -> PathBuf {
        self.path(&format!("lab/boards/{board}/disk/releases"))
    }

    /// A bundle in which all four programs are `contents`, with a manifest that `edit` has changed.
    pub fn bundle_of(
        &self,
        version: &str,
        contents: &[u8],
        edit: impl Fn(&mut Manifest),
    ) -> String {
        let checksum = Checksum::of(contents).unwrap();
        let programs = PROGRAMS.map(|name| (name.to_owned(), checksum.clone()));
        let mut manifest = Manifest::new(version.into(), programs.into());
        edit(&mut manifest);
        let (path, manifest) = (
            self.path("small.tar"),
            serde_json::to_vec(&manifest).unwrap(),
        );
        let mut archive = tar::Builder::new(File::create(&path).unwrap());
        for (name, bytes) in [(MANIFEST, &*manifest)]
            .into_iter()
            .chain(PROGRAMS.map(|it| (it, contents)))
        {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes).unwrap();
        }
        archive.finish().unwrap();
        path.display().to_string()
    }

    /// A real program whose `main` is this C, made large enough to be sent in several parts.
    pub fn compile(&self, main: &str) -> Vec<u8> {
        let (source, built) = (self.path("main.c"), self.path("main"));
        let headers = "#include <signal.h>\n#include <unistd.h>\nchar ballast[1500000] = {1};";
        fs::write(&source, format!("{headers}\nint main(void) {{ {main} }}")).unwrap();
        let mut compiler = self.command(Path::new("cc"));
        crate::harness::run(compiler.arg(source).arg("-o").arg(&built)).unwrap();
        fs::read(built).unwrap()
    }
}
