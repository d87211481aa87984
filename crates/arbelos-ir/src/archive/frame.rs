//! The header of a file, which every version keeps: a signature, and then little-endian the version
//! in four bytes, the length of the rest in eight, and in four the CRC-32 of all the other bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Draft, Error, ErrorKind, Result, fail};

const SIGNATURE: &[u8; 8] = b"\x89Arbelos";
const VERSION: u32 = 2;
const CHECKSUM: usize = 20;
const HEADER: usize = 24;
const MAX_LEN: u64 = 1 << 31;

fn checksum(header: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..CHECKSUM]);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

fn check_len(len: u64) -> Result<()> {
    if len > MAX_LEN {
        fail!(
            Limit,
            "a saved program may have {MAX_LEN} bytes, not {len}.\nPass large constants as arguments."
        );
    }
    Ok(())
}

pub(super) fn wrap(body: &[u8]) -> Result<Vec<u8>> {
    check_len(body.len() as u64)?;
    let header =
        [&SIGNATURE[..], &VERSION.to_le_bytes(), &(body.len() as u64).to_le_bytes()].concat();
    Ok([&header[..], &checksum(&header, body), body].concat())
}

/// Checks what the start of a file and its length tell.
fn check_header(start: &[u8], len: u64) -> Result<()> {
    if start.iter().zip(SIGNATURE).any(|(found, expected)| found != expected) {
        fail!(File, "this is not a file that Arbelos saved");
    }
    let Some(header) = start.get(..HEADER) else {
        fail!(File, "the file is truncated: it has only {len} bytes");
    };
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
    let (version, promised) = (number(&header[8..12]), number(&header[12..CHECKSUM]));
    if version > VERSION.into() {
        fail!(
            File,
            "the file has the format version {version}, which is newer than this Arbelos's {VERSION}.\nUpgrade Arbelos."
        );
    }
    let expected = promised.saturating_add(HEADER as u64);
    if len != expected {
        let state = if len < expected { "truncated" } else { "too long" };
        fail!(File, "the file is {state}: it has {len} bytes, and should have {expected}");
    }
    check_len(promised)
}

pub(super) fn unwrap(bytes: &[u8]) -> Result<&[u8]> {
    check_header(bytes, bytes.len() as u64)?;
    let (header, body) = bytes.split_at(HEADER);
    if header[CHECKSUM..] != checksum(header, body) {
        fail!(File, "the file is damaged: its checksum does not match");
    }
    Ok(body)
}

fn failed(action: &str, path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| {
        Error::caused(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()), cause)
    }
}

/// The bytes of a file. No more than its header is read unless that is in order.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let (failed, mut bytes) = (failed("read", path), Vec::new());
    let file = File::open(path).map_err(&failed)?;
    let len = file.metadata().map_err(&failed)?.len();
    (&file).take(HEADER as u64).read_to_end(&mut bytes).map_err(&failed)?;
    check_header(&bytes, len)?;
    bytes.try_reserve_exact(len as usize).map_err(|cause| failed(cause.into()))?;
    file.take(len).read_to_end(&mut bytes).map_err(&failed)?;
    Ok(bytes)
}

/// Writes a file whole, or leaves what was there.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    Draft::new(path, bytes).and_then(Draft::commit).map_err(failed("write", path))
}
