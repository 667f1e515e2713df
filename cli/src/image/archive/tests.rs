use serde_json::Value;

use super::*;

/// An OCI layout's files, as they are added.
#[derive(Default)]
struct Files(Vec<(String, Vec<u8>)>);

impl Files {
    fn add(&mut self, path: &str, contents: &Value) {
        self.0.push((path.into(), contents.to_string().into()));
    }

    fn blob(&mut self, contents: &Value) -> Value {
        let (digest, size) = (
            Digest::of(contents.to_string().as_bytes()),
            contents.to_string().len(),
        );
        self.add(&format!("./blobs/sha256/{}", digest.hex()), contents);
        json!({"mediaType": "x", "digest": digest, "size": size})
    }

    /// Its first file is its layer.
    fn image(&mut self, architecture: &str) -> Value {
        let (layer, config) = (
            self.blob(&json!(architecture)),
            self.blob(&config(architecture)),
        );
        self.blob(&json!({"schemaVersion": 2, "config": config, "layers": [layer]}))
    }

    fn images(&self, name: Option<&str>) -> Result<Vec<(Record, Platforms)>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut tar = tar::Builder::new(file.as_file());
        for (path, contents) in &self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            tar.append_data(&mut header, path, &**contents).unwrap();
        }
        let mut link = tar::Header::new_gnu();
        link.set_entry_type(tar::EntryType::Symlink);
        link.set_size(0);
        tar.append_link(&mut link, "b/layer.tar", "../a/layer.tar")
            .unwrap();
        tar.finish().unwrap();
        let images = Archive::open(file.path())
            .unwrap()
            .images(name.map(|it| it.parse().unwrap()));
        images.map_err(|error| format!("{error:#}"))
    }
}

fn config(architecture: &str) -> Value {
    json!({"os": "linux", "architecture": architecture, "rootfs": {"type": "layers", "diff_ids": []}})
}

fn index(manifests: &[Value]) -> Value {
    json!({"schemaVersion": 2, "manifests": manifests})
}

#[test]
fn an_index_keeps_its_digest_unless_platforms_were_not_saved() {
    let mut files = Files::default();
    let manifests = [files.image("amd64"), files.image("arm64")];
    let mut root = files.blob(&index(&manifests));
    root["annotations"] = json!({FULL_NAME_ANNOTATION: "a.test/app:v1", ANNOTATION_REF_NAME: "v1"});
    files.add("index.json", &index(&[root.clone()]));
    let (record, platforms) = files.images(None).unwrap().remove(0);
    assert_eq!(record.name.to_string(), "a.test/app:v1");
    assert_eq!(
        (json!(record.digest), record.blobs.len(), platforms.len()),
        (root["digest"].clone(), 7, 2)
    );

    files.0.remove(0);
    let (record, platforms) = files.images(None).unwrap().remove(0);
    assert_ne!(json!(record.digest), root["digest"]);
    assert_eq!(
        (record.blobs.len(), platforms),
        (4, ["linux/arm64".into()].into())
    );

    files.0[2].1.push(b' ');
    assert!(
        files
            .images(None)
            .unwrap_err()
            .contains("missing or damaged")
    );
}

#[test]
fn an_old_docker_archive_gives_each_tag_and_follows_links_to_layers() {
    let mut files = Files::default();
    files.add("a/layer.tar", &json!("layer"));
    files.add("c.json", &config("arm64"));
    let saved = json!({"Config": "c.json", "RepoTags": ["a:1", "b:2"], "Layers": ["a/layer.tar", "b/layer.tar"]});
    files.add("manifest.json", &json!([saved]));
    let images = files.images(None).unwrap();
    let names = images.iter().map(|(record, _)| record.name.to_string());
    assert_eq!(
        Vec::from_iter(names),
        ["docker.io/library/a:1", "docker.io/library/b:2"]
    );
    assert_eq!(images[0].0.blobs.len(), 3);
}

#[test]
fn an_archive_that_names_nothing_says_what_to_do() {
    let mut files = Files::default();
    assert!(
        files
            .images(None)
            .unwrap_err()
            .contains("nor an OCI archive")
    );
    let mut root = files.image("arm64");
    root["annotations"] = json!({ANNOTATION_REF_NAME: "latest"});
    files.add("index.json", &index(&[root.clone()]));
    assert!(files.images(None).unwrap_err().contains("--name app:v1"));
    assert_eq!(files.images(Some("app")).unwrap().len(), 1);
    let other = files.image("amd64");
    files.add("index.json", &index(&[root, other]));
    assert!(
        files
            .images(Some("app"))
            .unwrap_err()
            .contains("this has 2")
    );
}
