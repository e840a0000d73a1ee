//! Writes a result so that a failure leaves the old file as it was.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

/// As in Linux, which takes a longer chain for a loop.
const MAX_LINKS: usize = 40;
/// A file in these is one that the process already has open, such as its standard output.
const DESCRIPTOR_FOLDERS: [&str; 2] = ["/proc", "/dev/fd"];

/// Writes a temporary file beside the old one, and renames it once it is whole.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if is_stream(path) {
        // Truncating would empty a log that the shell's `>>` is adding to.
        return buffered(OpenOptions::new().append(true).open(path)?, write);
    }
    let path = real_path(path)?;
    check_unread(&path)?;
    // A rename would not notice that the file is read-only.
    let old = match OpenOptions::new().write(true).open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    let new = match (temporary_beside(&path), &old) {
        (Err(error), Some(old)) if forbids_replacing(&error) => {
            let new = tempfile::tempfile()?;
            buffered(&new, write)?;
            return overwrite(old, &new);
        }
        (new, _) => new?,
    };
    if let Some(old) = &old {
        copy_access(&old.metadata()?, new.as_file());
    }
    buffered(new.as_file(), write)?;
    // Some file systems tell of a full disk only now.
    new.as_file().sync_all()?;
    match (new.persist(&path), &old) {
        (Err(failed), Some(old)) if forbids_replacing(&failed.error) => {
            overwrite(old, failed.file.as_file())
        }
        (persisted, _) => persisted.map(drop).map_err(|failed| failed.error),
    }
}

/// Adds a line, or nothing. The file is not replaced, since other commands may be adding theirs.
pub fn append_line(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let file = OpenOptions::new().create(true).append(true).open(path)?;
    if is_stream(path) {
        return buffered(file, write);
    }
    check_unread(path)?;
    // Not every file system has locks.
    _ = file.lock();
    let length = file.metadata()?.len();
    let separator = if length > 0 { "\n" } else { "" };
    extend(&file, length, |out| out.write_all(separator.as_bytes()).and_then(|()| write(out)))
}

pub fn check_unread(path: &Path) -> io::Result<()> {
    match tokentime_record::inputs::was_read(path) {
        true => {
            Err(io::Error::other("that would overwrite a file that was read; choose another name"))
        }
        false => Ok(()),
    }
}

/// Whether `path` is a pipe, a device or an open descriptor, which can only be written in place.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file())
        || real_path(path).is_ok_and(|path| is_descriptor(&path))
}

fn is_descriptor(path: &Path) -> bool {
    DESCRIPTOR_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Where a write to `path` would land. Unlike `canonicalize`, it takes what does not exist yet.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        path = with_real_folder(&path);
        match fs::read_link(&path) {
            Ok(target) if !is_descriptor(&path) => path = path.with_file_name(target),
            _ => return Ok(path),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// Resolves each folder above `path` that exists. The others will be plain folders once created.
fn with_real_folder(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        real = real.canonicalize().unwrap_or(real);
        match part {
            Component::ParentDir => _ = real.pop(),
            _ => real.push(part),
        }
    }
    real
}

fn buffered(
    file: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out)?;
    out.flush()
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // Created as any new file is, so that the umask decides its permissions.
    let create = |path: &Path| File::create_new(path);
    tempfile::Builder::new().prefix(".tokentime-").make_in(path.with_file_name(""), create)
}

/// Only root can give a file away, and some file systems have no permissions, so failure is ignored.
fn copy_access(old: &Metadata, new: &File) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        _ = fchown(new, None, Some(old.gid()));
        _ = fchown(new, Some(old.uid()), None);
    }
    _ = new.set_permissions(old.permissions());
}

/// A file can be writable in a folder that is not, or be mounted into a container on its own.
fn forbids_replacing(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}

/// Copies `new` over `old`. The part that needs more space goes first, while it can still be undone.
fn overwrite(mut old: &File, mut new: &File) -> io::Result<()> {
    let old_length = old.metadata()?.len();
    new.seek(SeekFrom::Start(old_length))?;
    extend(old, old_length, |out| io::copy(&mut new, out).map(drop))?;
    old.rewind()?;
    new.rewind()?;
    io::copy(&mut new.take(old_length), &mut old)?;
    old.set_len(new.metadata()?.len())
}

/// Adds all that `write` writes to a file of this length, or none of it.
fn extend(
    mut file: &File,
    length: u64,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    file.seek(SeekFrom::Start(length))?;
    let added = buffered(file, write).and_then(|()| file.sync_all());
    added.inspect_err(|_| _ = file.set_len(length))
}

#[test]
fn a_file_that_cannot_be_replaced_gets_the_new_content_in_place() {
    for (before, after) in [("short", "a longer one"), ("a longer one", "short"), ("", "new")] {
        let [old, new] = [before, after].map(|text| {
            let mut file = NamedTempFile::new().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file
        });
        overwrite(old.as_file(), new.as_file()).unwrap();
        assert_eq!(fs::read_to_string(&old).unwrap(), after);
    }
}
