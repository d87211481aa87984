//! Asking whether there is memory for work whose own allocations cannot fail.

use std::fs::read_to_string;

/// Less than this is not asked for, since asking would cost more than the work.
const SMALL: usize = 32 << 20;
/// A smaller request would be met from an allocator's reserve, which large tables cannot use.
const LEAST_REQUEST: usize = 64 << 20;

/// The most that the process could get before Linux ended it. A request for more may well succeed,
/// since pages are found only as they are written.
fn obtainable() -> Option<usize> {
    let bytes_in = |text: &str, key: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(1024 * line.split_whitespace().next()?.parse::<usize>().ok()?)
    };
    let system = read_to_string("/proc/meminfo").ok()?;
    let swap = bytes_in(&system, "SwapFree:")?;
    let in_container = || {
        let limit: usize = read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse().ok()?;
        let used = bytes_in(&read_to_string("/proc/self/status").ok()?, "RssAnon:")?;
        Some(limit.saturating_sub(used))
    };
    Some(bytes_in(&system, "MemAvailable:")?.min(in_container().unwrap_or(usize::MAX)) + swap)
}

/// Whether this many more bytes can be had now.
pub fn has_room(bytes: usize) -> bool {
    let can_reserve = || {
        let mut room = Vec::<u8>::new();
        std::hint::black_box(&mut room).try_reserve_exact(bytes.max(LEAST_REQUEST)).is_ok()
    };
    bytes < SMALL || (obtainable().is_none_or(|most| bytes <= most) && can_reserve())
}

/// A size for a message, such as `1.5 GiB`.
pub fn display(bytes: usize) -> String {
    match bytes >> 20 {
        mebibytes @ ..1024 => format!("{mebibytes} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes as f64 / 1024.0),
    }
}

/// The room for something that grows, which is asked for again only as it outgrows the last answer.
#[derive(Default)]
pub struct Allowance(usize);

impl Allowance {
    /// Whether there is room for this many bytes.
    #[inline]
    pub fn covers(&mut self, bytes: usize) -> bool {
        if bytes > self.0 {
            let wanted = bytes.saturating_add(bytes / 8).max(SMALL - 1);
            self.0 = if has_room(wanted) { wanted } else { 0 };
        }
        bytes <= self.0
    }
}
