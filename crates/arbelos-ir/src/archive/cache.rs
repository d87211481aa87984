//! Compiled kernels and problems on disk. Whatever goes wrong here only costs a compilation.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::write_file;
use crate::Result;

const MAX_BYTES: u64 = 1 << 29;

/// An entry is named by its key's hash, and starts with the hash of that name and its contents.
#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

impl Cache {
    /// `ARBELOS_CACHE_DIR`, or else a folder in the user's cache folder, if the system has one.
    pub fn default_root() -> Option<PathBuf> {
        let chosen = std::env::var_os("ARBELOS_CACHE_DIR").filter(|path| !path.is_empty());
        chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("arbelos")))
    }

    /// For entries of one kind. They get a folder of their own, since old ones are deleted.
    pub fn new(root: &Path, kind: &str) -> Cache {
        Cache { folder: root.join(format!("arbelos-{kind}")), max_bytes: MAX_BYTES }
    }

    /// The entry for a key, which must hold all that `make` depends on.
    pub fn get_or_make(
        &self,
        key: &[u8],
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let name = format!("{:x}", Sha256::digest(key));
        let seal =
            |contents: &[u8]| Sha256::new().chain_update(&name).chain_update(contents).finalize();
        let path = self.folder.join(&name);
        if let Ok(entry) = fs::read(&path)
            && let Some((found, contents)) = entry.split_at_checked(Sha256::output_size())
            && *found == *seal(contents)
        {
            let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(contents.into());
        }
        let contents = make()?;
        if fs::create_dir_all(&self.folder).is_ok()
            && write_file(&path, &[&seal(&contents)[..], &contents].concat()).is_ok()
        {
            self.trim();
        }
        Ok(contents)
    }

    /// Removes the entries that were used longest ago, until the rest fit.
    fn trim(&self) {
        let describe = |entry: fs::DirEntry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), entry.path()))
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let (mut entries, mut total) = (Vec::from_iter(entries.filter_map(describe)), 0);
        entries.sort_unstable();
        for (_, len, path) in entries.into_iter().rev() {
            total += len;
            if total > self.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the entry had to be made.
    fn is_made(cache: &Cache, key: &str) -> bool {
        let (mut is_made, contents) = (false, key.repeat(100).into_bytes());
        let make = || {
            is_made = true;
            Ok(contents.clone())
        };
        assert_eq!(cache.get_or_make(key.as_bytes(), make).unwrap(), contents);
        std::thread::sleep(std::time::Duration::from_millis(20));
        is_made
    }

    #[test]
    fn the_entry_that_was_used_longest_ago_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), max_bytes: 300 };
        let made = ["a", "b", "a", "c", "a", "b"].map(|key| is_made(&cache, key));
        assert_eq!(made, [true, true, false, true, false, true]);
    }

    #[test]
    fn a_damaged_entry_or_an_unusable_folder_costs_a_compilation() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), max_bytes: MAX_BYTES };
        assert!(is_made(&cache, "a"));
        let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&path).unwrap();
        for damaged in [&whole[..0], &whole[..100], &[&whole[..50], b"?", &whole[51..]].concat()] {
            fs::write(&path, damaged).unwrap();
            assert!(is_made(&cache, "a") && !is_made(&cache, "a"));
        }
        let unusable = Cache { folder: path.join("below a file"), ..cache };
        assert!(is_made(&unusable, "a") && is_made(&unusable, "a"));
    }
}
