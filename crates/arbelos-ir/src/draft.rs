//! Replacing a file's contents whole, and nothing else about it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many links in a row as Linux follows.
const MAX_LINKS: usize = 40;

/// New contents for a file, which is as it was until they are committed.
pub struct Draft<'b> {
    target: PathBuf,
    bytes: &'b [u8],
    /// The file that is to take the target's place, unless the target must be written in place.
    successor: Option<NamedTempFile>,
}

/// Where symbolic links lead, whether or not a file is there yet.
fn followed(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Gives `new` the owner and the mode of an old file. False if it cannot stand for that file, which
/// has another name too, or an owner that only a privileged user could give.
fn inherit(new: &File, old: &fs::Metadata) -> io::Result<bool> {
    #[cfg(unix)]
    let is_alike = {
        use std::os::unix::fs::{MetadataExt, fchown};
        old.nlink() == 1 && fchown(new, Some(old.uid()), Some(old.gid())).is_ok()
    };
    #[cfg(not(unix))]
    let is_alike = true;
    new.set_permissions(old.permissions()).map(|()| is_alike)
}

impl<'b> Draft<'b> {
    /// Writes the bytes beside the file, which shows that there is room for them.
    pub fn new(path: &Path, bytes: &'b [u8]) -> io::Result<Draft<'b>> {
        let old = fs::metadata(path).ok();
        match &old {
            Some(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            // A pipe or a device is written to, and not replaced.
            Some(old) if !old.is_file() => {
                return Ok(Draft { target: path.into(), bytes, successor: None });
            }
            _ => {}
        }
        let target = followed(path)?;
        let mut new = tempfile::Builder::new()
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?;
        let is_successor = old.map_or(Ok(true), |old| inherit(new.as_file(), &old))?;
        new.write_all(bytes)?;
        new.as_file().sync_all()?;
        Ok(Draft { target, bytes, successor: is_successor.then_some(new) })
    }

    /// Makes them the file's contents.
    pub fn commit(self) -> io::Result<()> {
        match self.successor {
            Some(new) => Ok(new.persist(self.target).map(drop)?),
            None => fs::write(self.target, self.bytes),
        }
    }
}
