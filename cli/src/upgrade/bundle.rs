//! Writing and reading a bundle: a tar file of a manifest and the four programs.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use quorumpi_api::release::{Checksum, MANIFEST, MAX_MANIFEST_BYTES, Manifest, PROGRAMS, Release};
use tempfile::NamedTempFile;

/// The architectures that an ELF file's machine number stands for.
const MACHINES: [(u16, &str); 4] = [(3, "386"), (40, "arm"), (62, "amd64"), (183, "arm64")];

/// A bundle whose every byte has been checked.
pub struct Bundle {
    pub release: Release,
    pub manifest: Manifest,
    file: File,
    /// Each file's name, offset and size, the manifest first.
    pub contents: Vec<(String, u64, u64)>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            !path.is_dir(),
            "{} is a folder; name the .tar file that `make dist` writes",
            path.display()
        );
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Self::check(file).map_err(|error| {
            let why = quorumpi_api::alert::tame(&format!("{error:#}"));
            anyhow!(
                "{} is damaged, or is no bundle: {why}; copy it again",
                path.display()
            )
        })
    }

    fn check(file: File) -> Result<Self> {
        let mut archive = tar::Archive::new(&file);
        // Raw entries, since the others would read a long name of any size into memory.
        let mut entries = archive.entries()?.raw(true);
        let first = entries.next().context("it is empty")?;
        let mut first = first.map_err(|_| anyhow!("it is no tar file"))?;
        ensure!(
            *first.path_bytes() == *MANIFEST.as_bytes(),
            "it does not begin with {MANIFEST}"
        );
        let mut contents = vec![(MANIFEST.to_owned(), first.raw_file_position(), first.size())];
        let mut text = Vec::new();
        first
            .by_ref()
            .take(MAX_MANIFEST_BYTES + 1)
            .read_to_end(&mut text)?;
        let (release, manifest) = Manifest::parse(&text)?;

        let mut missing = manifest.programs.clone();
        for entry in entries {
            let entry = entry?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let wanted = missing
                .remove(&name)
                .with_context(|| format!("{name:?} does not belong in it"))?;
            let (offset, size) = (entry.raw_file_position(), entry.size());
            ensure!(
                size == wanted.bytes && Checksum::of(entry)? == wanted,
                "{name} does not have the manifest's checksum"
            );
            let machine = architecture(&file, offset).unwrap_or("no known processor");
            let stated = &manifest.architecture;
            ensure!(
                machine == stated,
                "{name} is for {machine}, and the manifest says {stated}"
            );
            contents.push((name, offset, size));
        }
        if let Some(name) = missing.keys().next() {
            bail!("{name} is missing");
        }
        Ok(Self {
            release,
            manifest,
            file,
            contents,
        })
    }

    /// So many bytes from an offset in the bundle.
    pub fn read(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file
            .read_exact_at(&mut bytes, offset)
            .context("cannot read the bundle")?;
        Ok(bytes)
    }
}

fn architecture(file: &File, program: u64) -> Option<&'static str> {
    let mut head = [0; 20];
    file.read_exact_at(&mut head, program).ok()?;
    let machine = head
        .starts_with(b"\x7fELF")
        .then(|| u16::from_le_bytes([head[18], head[19]]))?;
    MACHINES.iter().find(|it| it.0 == machine).map(|it| it.1)
}

/// Writes the programs in `folder` as a bundle. The same programs always give the same bytes.
pub fn pack(folder: &Path, version: String, path: &Path) -> Result<()> {
    let open = |name: &str| {
        let path = folder.join(name);
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let mut programs = BTreeMap::new();
    for name in PROGRAMS {
        programs.insert(name.to_owned(), Checksum::of(open(name)?)?);
    }
    let manifest = Manifest::new(version, programs);
    let text = serde_json::to_vec_pretty(&manifest)?;
    Manifest::parse(&text)?;

    let place = std::path::absolute(path)?;
    let draft = NamedTempFile::new_in(place.parent().unwrap_or(&place));
    let draft = draft.with_context(|| format!("cannot write {}", path.display()))?;
    let mut archive = tar::Builder::new(BufWriter::new(draft.as_file()));
    let mut add = |name: &str, mode, size, contents: &mut dyn Read| {
        let mut header = tar::Header::new_ustar();
        header.set_mode(mode);
        header.set_size(size);
        archive.append_data(&mut header, name, contents)
    };
    add(MANIFEST, 0o644, text.len() as u64, &mut &text[..])?;
    for (name, checksum) in &manifest.programs {
        add(name, 0o755, checksum.bytes, &mut open(name)?)?;
    }
    archive
        .into_inner()?
        .into_inner()
        .map_err(|error| error.into_error())?;
    draft
        .as_file()
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    draft
        .persist(path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}
