//! Hashes the source that a problem's derivatives come from, so that the disk cache never takes an
//! entry of another build, even of one with the same version number.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

fn visit(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = fs::read_dir(path) else { return fs::read(path).ok().hash(hasher) };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().for_each(|path| visit(path, hasher));
}

fn main() {
    let mut hasher = DefaultHasher::new();
    // A published crate has no siblings beside it, and its version tells them.
    let folders = ["src", "../arbelos-ir/src", "../arbelos-transform/src", "../arbelos-array/src"];
    for folder in folders.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        visit(folder, &mut hasher);
    }
    println!("cargo::rustc-env=ARBELOS_SOURCE_HASH={:x}", hasher.finish());
}
