//! The one way in which dssd writes a file: whole or not at all, and with respect for what is there.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tempfile::NamedTempFile;

use crate::base::error::{Error, IoContext, Result};

/// A file is written under a visible name such as `dssd-a1B2c3.partial`, and then renamed.
const PARTIAL_PREFIX: &str = "dssd-";
const PARTIAL_SUFFIX: &str = ".partial";
const RANDOM_CHARACTERS: usize = 6;

/// What stands at an output's path.
enum Destination {
    /// A pipe, a device, or the file that standard output is sent to. A rename would cut it off.
    Stream,
    /// `path` is where any symbolic links lead.
    File { path: PathBuf, existing: Option<Metadata> },
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        if path.as_os_str().to_string_lossy().ends_with(std::path::is_separator) {
            return Err(ErrorKind::IsADirectory.into());
        }
        let existing = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other?),
        };
        if let Some(existing) = &existing {
            if existing.is_dir() {
                return Err(ErrorKind::IsADirectory.into());
            }
            if !existing.is_file() || is_standard_stream(path) {
                return Ok(Self::Stream);
            }
            // A rename needs no right to the file that it replaces, so that right is checked here.
            if existing.permissions().readonly() {
                return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
            }
            File::options().write(true).open(path)?;
        }
        // A loop of links has already failed above.
        let mut path = path.to_owned();
        while let Ok(target) = path.read_link() {
            path = folder_of(&path).join(target);
        }
        Ok(Self::File { path, existing })
    }
}

fn is_standard_stream(path: &Path) -> bool {
    let Ok(file) = same_file::Handle::from_path(path) else { return false };
    let streams = [same_file::Handle::stdout(), same_file::Handle::stderr()];
    streams.iter().flatten().any(|stream| *stream == file)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."))
}

/// Fails now if writing `path` would fail later, or would replace one of `inputs`. Changes nothing.
pub fn check_output(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    let Destination::File { path: target, .. } = Destination::of(path).writing(path)? else {
        return Ok(());
    };
    // Only plain files are compared, because opening a pipe would wait for its writer.
    let is_target =
        |input: &&PathBuf| input.is_file() && same_file::is_same_file(input, path).unwrap_or(false);
    if let Some(input) = inputs.iter().find(is_target) {
        let problem = format!(
            "writing here would replace {}, which this job reads. Choose another name.",
            input.display()
        );
        return Err(Error::file(path, problem));
    }
    let nearest = folder_of(&target).ancestors().find(|folder| folder.exists());
    start_partial(nearest.unwrap_or(Path::new(".")), None).map(drop).writing(path)
}

/// After a crash, `path` holds either what it held before or all of `bytes`.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically_with(path, |file| file.write_all(bytes))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, format!("{:#}\n", serde_json::json!(value)).as_bytes())
}

pub fn copy_atomically(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).reading(from)?;
    write_atomically_with(to, |file| io::copy(&mut source, file).map(drop))
}

pub fn write_atomically_with(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let written = Destination::of(path).and_then(|destination| match destination {
        Destination::Stream => {
            let mut stream = File::options().append(true).open(path)?;
            write(&mut stream)?;
            skip_standard_streams_to_end();
            Ok(())
        }
        Destination::File { path, existing } => replace(&path, existing.as_ref(), write),
    });
    written.writing(path)
}

/// A stream that a shell sent to a file has a position of its own, from which it would write over
/// what was just appended. A pipe or a terminal has none, and refuses.
fn skip_standard_streams_to_end() {
    for stream in [same_file::Handle::stdout(), same_file::Handle::stderr()].iter().flatten() {
        stream.as_file().seek(io::SeekFrom::End(0)).ok();
    }
}

fn replace(
    path: &Path,
    existing: Option<&Metadata>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder)?;
    remove_abandoned_partials(folder);
    let mut partial = start_partial(folder, existing)?;
    write(partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    if existing.is_some_and(has_other_names) {
        // A rename would leave the other names with the old contents.
        partial.rewind()?;
        let mut file = File::create(path)?;
        io::copy(partial.as_file_mut(), &mut file)?;
        return file.sync_all();
    }
    partial.persist(path).map(drop).map_err(|failure| failure.error)
}

/// It takes on the mode of the file that it will replace before it holds anything private.
fn start_partial(folder: &Path, existing: Option<&Metadata>) -> io::Result<NamedTempFile> {
    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let partial = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .rand_bytes(RANDOM_CHARACTERS)
        .suffix(PARTIAL_SUFFIX)
        .make_in(folder, |path| File::create_new(path))?;
    // The lock tells other runs that the file is in use. Some disks have neither locks nor modes.
    partial.as_file().try_lock().ok();
    if let Some(existing) = existing {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(partial.as_file(), Some(existing.uid()), Some(existing.gid())).ok();
        }
        partial.as_file().set_permissions(existing.permissions()).ok();
    }
    Ok(partial)
}

#[cfg(unix)]
fn has_other_names(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(file) > 1
}

#[cfg(not(unix))]
fn has_other_names(_: &Metadata) -> bool {
    false
}

/// Removes what a killed run left behind, which nobody holds a lock on any more.
fn remove_abandoned_partials(folder: &Path) {
    let is_partial = |name: &str| {
        let middle =
            name.strip_prefix(PARTIAL_PREFIX).and_then(|rest| rest.strip_suffix(PARTIAL_SUFFIX));
        middle.is_some_and(|middle| middle.len() == RANDOM_CHARACTERS)
    };
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if !entry.file_name().to_str().is_some_and(is_partial) {
            continue;
        }
        let Ok(facts) = entry.metadata() else { continue };
        let age = facts.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        // A file that is new and empty may be about to get its lock.
        let may_be_starting = facts.len() == 0 && age < Duration::from_secs(60);
        if facts.is_file()
            && !may_be_starting
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests;
