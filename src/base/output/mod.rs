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

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    /// Whoever may read the file that it replaces, or else any new file.
    Usual,
    Owner,
}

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
    start_partial(nearest.unwrap_or(Path::new(".")), None, Readers::Usual).map(drop).writing(path)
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
    write_for(Readers::Usual, path, write)
}

/// As [`write_atomically_with`], for what only its owner may read.
pub fn write_privately(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    write_for(Readers::Owner, path, write)
}

/// Takes all access to a file or a folder from everybody but its owner. Windows keeps a user's data
/// folder private by itself, and some disks have no modes, so this never fails.
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn make_private(path: &Path) {
    #[cfg(unix)]
    if let Ok(facts) = path.metadata() {
        use std::os::unix::fs::PermissionsExt;
        let owners = std::fs::Permissions::from_mode(facts.permissions().mode() & 0o700);
        std::fs::set_permissions(path, owners).ok();
    }
}

fn write_for(
    readers: Readers,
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
        Destination::File { path, existing } => replace(&path, existing.as_ref(), readers, write),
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
    readers: Readers,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder)?;
    remove_abandoned_partials(folder);
    let mut partial = start_partial(folder, existing, readers)?;
    write(partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    // Any other hard links keep the old contents. Writing through them could fail halfway.
    partial.persist(path).map(drop).map_err(|failure| failure.error)
}

/// It takes on the mode of the file that it will replace before it holds anything private.
fn start_partial(
    folder: &Path,
    existing: Option<&Metadata>,
    readers: Readers,
) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL_PREFIX).rand_bytes(RANDOM_CHARACTERS).suffix(PARTIAL_SUFFIX);
    // A temporary file is private from its first moment, and `create_new` gives the usual permissions.
    let partial = match readers {
        Readers::Owner => builder.tempfile_in(folder)?,
        Readers::Usual => builder.make_in(folder, |path| File::create_new(path))?,
    };
    // The lock tells other runs that the file is in use. Some disks have neither locks nor modes.
    partial.as_file().try_lock().ok();
    if let Some(existing) = existing {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(partial.as_file(), Some(existing.uid()), Some(existing.gid())).ok();
        }
        if readers == Readers::Usual {
            partial.as_file().set_permissions(existing.permissions()).ok();
        }
    }
    Ok(partial)
}

/// Removes what a killed run left behind, which nobody holds a lock on any more.
pub fn remove_abandoned_partials(folder: &Path) {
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
