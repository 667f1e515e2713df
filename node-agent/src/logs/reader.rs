//! Reads a log that conmon writes.
//!
//! Each *entry* is a line, `TIME STREAM F|P TEXT`. `P` marks a part of one of the container's lines,
//! which the next entry continues. When the file reaches its size limit, conmon replaces it with an
//! empty one, so a reader that follows it watches its folder.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use futures::{FutureExt, Stream, future::BoxFuture, stream};
use jiff::{SignedDuration, Timestamp};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    failure::{Failure, Purpose, blocking, if_present},
    sys,
};

/// About how much of a log is held in memory at a time.
const CHUNK_BYTES: usize = 32 << 10;

/// Which part of a log to show, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Only this many lines from the end.
    pub tail_lines: Option<u64>,
    /// No more than this much output.
    pub limit_bytes: Option<u64>,
    /// Nothing from before this.
    pub since: Option<Timestamp>,
    /// Whether each line begins with its time.
    pub timestamps: bool,
    /// What to add to an entry's time to get cluster time.
    pub skew: SignedDuration,
}

/// A position in a log.
pub struct Reader {
    path: PathBuf,
    /// Nothing, for a container that failed to start or whose log a power cut took.
    file: Option<BufReader<File>>,
    options: Options,
    /// The beginning of an entry that conmon is still writing.
    entry: Vec<u8>,
    mid_line: bool,
}

/// What a reader waits for at the end of a running container's log.
struct Follow {
    changes: AsyncFd<OwnedFd>,
    stopped: BoxFuture<'static, ()>,
}

impl Reader {
    /// The log at `path`. With `follow`, it goes on until that completes.
    pub async fn stream(
        path: PathBuf,
        options: Options,
        follow: Option<impl Future<Output = ()> + Send + 'static>,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Failure>>, Failure> {
        let action = format!("read {}", path.display());
        let follows = follow.is_some();
        let (reader, changes) = blocking(move || {
            let reader = Self::open(path, options).to(action)?;
            let changes = (follows && reader.file.is_some()).then(|| watch_folder(&reader.path));
            Ok((
                reader,
                changes.transpose().to("follow the log with inotify")?,
            ))
        })
        .await?;
        let follow = changes.zip(follow.map(FutureExt::boxed));
        let follow = follow.map(|(changes, stopped)| Follow { changes, stopped });
        Ok(stream::try_unfold((reader, follow), |(reader, follow)| {
            reader.next(follow)
        }))
    }

    async fn next(
        mut self,
        mut follow: Option<Follow>,
    ) -> Result<Option<(Vec<u8>, (Self, Option<Follow>))>, Failure> {
        while self.options.limit_bytes != Some(0) {
            let chunk;
            (chunk, self) = blocking(move || Ok((self.read().to("read the log")?, self))).await?;
            if !chunk.is_empty() {
                return Ok(Some((chunk, (self, follow))));
            }
            let Some(Follow { changes, stopped }) = &mut follow else {
                break;
            };
            let drain = |changes: &OwnedFd| Ok(nix::unistd::read(changes, &mut [0; 4096])?);
            tokio::select! {
                changed = changes.async_io(Interest::READABLE, drain) => {
                    changed.to("follow the log")?;
                }
                () = stopped => follow = None,
            }
        }
        Ok(None)
    }

    fn open(path: PathBuf, options: Options) -> io::Result<Self> {
        let mut file = if_present(File::open(&path))?.map(BufReader::new);
        if let (Some(file), Some(tail)) = (&mut file, options.tail_lines) {
            let mut lines: u64 = 0;
            while skip_line(file)? {
                lines += 1;
            }
            file.rewind()?;
            for _ in 0..lines.saturating_sub(tail) {
                skip_line(file)?;
            }
        }
        Ok(Self {
            path,
            file,
            options,
            entry: Vec::new(),
            mid_line: false,
        })
    }

    /// The next piece of output. It is empty at the end of what has been written so far.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        // Looked at first, so that the old file is complete by the time that its end is reached.
        let mut current = if_present(File::open(&self.path))?;
        while let (Some(file), true) = (&mut self.file, chunk.len() < CHUNK_BYTES) {
            file.read_until(b'\n', &mut self.entry)?;
            if self.entry.ends_with(b"\n") {
                let entry = std::mem::take(&mut self.entry);
                self.render(&entry, &mut chunk);
            } else if let Some(current) = current.take()
                && current.metadata()?.ino() != file.get_ref().metadata()?.ino()
            {
                *file = BufReader::new(current);
                self.entry.clear();
            } else {
                break;
            }
        }
        if let Some(left) = &mut self.options.limit_bytes {
            chunk.truncate((*left).try_into().unwrap_or(usize::MAX));
            *left -= chunk.len() as u64;
        }
        Ok(chunk)
    }

    /// Appends an entry's text. One that a power cut has garbled is passed over.
    fn render(&mut self, entry: &[u8], chunk: &mut Vec<u8>) -> Option<()> {
        let mut fields = entry.splitn(4, |byte| *byte == b' ');
        let time: Timestamp = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let time = time.checked_add(self.options.skew).ok()?;
        let (is_part, text) = (fields.nth(1)? == b"P", fields.next()?);
        if Some(time) >= self.options.since {
            if self.options.timestamps && !self.mid_line {
                chunk.extend(format!("{time:.9} ").bytes());
            }
            chunk.extend(&text[..text.len() - usize::from(is_part)]);
            self.mid_line = is_part;
        }
        Some(())
    }
}

/// Passes over the entries of one of the container's lines, and says whether there were any.
fn skip_line(file: &mut impl BufRead) -> io::Result<bool> {
    let (mut entry, mut found) = (Vec::new(), false);
    while file.read_until(b'\n', &mut entry)? > 0 {
        match entry.split(|byte| *byte == b' ').nth(2) {
            Some(b"F") => return Ok(true),
            tag => found |= tag == Some(b"P"),
        }
        entry.clear();
    }
    Ok(found)
}

fn watch_folder(log: &Path) -> io::Result<AsyncFd<OwnedFd>> {
    let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let folder = log.parent().unwrap_or(log);
    inotify::add_watch(&changes, folder, WatchFlags::MODIFY | WatchFlags::MOVED_TO)?;
    sys::watch(changes)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write, pin::pin};

    use futures::{TryStreamExt, channel::oneshot};

    use super::*;

    const LOG: &str = "\
2026-01-01T01:00:01.000000000+01:00 stdout F one and more
\0\0\0
2026-01-01T00:00:02.000000000+00:00 stderr P tw
2026-01-01T00:00:03.000000000+00:00 stderr F o
2026-01-01T00:00:04.500000000+00:00 stdout F three
";

    #[test]
    fn each_option_picks_its_part() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, LOG).unwrap();
        let all = Options::default();
        let since = Some("2026-01-01T00:00:02Z".parse().unwrap());
        for (options, expected) in [
            (all, "one and more\ntwo\nthree\n"),
            (
                Options {
                    tail_lines: Some(1),
                    ..all
                },
                "three\n",
            ),
            (
                Options {
                    tail_lines: Some(2),
                    ..all
                },
                "two\nthree\n",
            ),
            (
                Options {
                    tail_lines: Some(0),
                    ..all
                },
                "",
            ),
            (
                Options {
                    limit_bytes: Some(5),
                    ..all
                },
                "one a",
            ),
            (
                Options {
                    since,
                    timestamps: true,
                    ..all
                },
                "2026-01-01T00:00:02.000000000Z two\n2026-01-01T00:00:04.500000000Z three\n",
            ),
        ] {
            let text = Reader::open(file.path().into(), options)
                .unwrap()
                .read()
                .unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn a_follower_crosses_a_replaced_file_and_ends_with_the_container() {
        let folder = tempfile::tempdir().unwrap();
        let (path, next) = (folder.path().join("0.log"), folder.path().join("0.log.tmp"));
        let entry = |text| format!("2026-01-01T00:00:00Z stdout F {text}\n");
        fs::write(&path, entry("first")).unwrap();
        let (stop, stopped) = oneshot::channel();
        let stream = Reader::stream(
            path.clone(),
            Options::default(),
            Some(stopped.map(Result::unwrap)),
        );
        let mut stream = pin!(stream.await.unwrap());
        assert_eq!(stream.try_next().await.unwrap().unwrap(), b"first\n");

        fs::write(&next, entry("second")).unwrap();
        fs::rename(&next, &path).unwrap();
        assert_eq!(stream.try_next().await.unwrap().unwrap(), b"second\n");

        let mut file = File::options().append(true).open(&path).unwrap();
        file.write_all(entry("last").as_bytes()).unwrap();
        stop.send(()).unwrap();
        assert_eq!(stream.try_concat().await.unwrap(), b"last\n");
    }
}
