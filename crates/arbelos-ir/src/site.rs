//! The line of the user's source that each node comes from.
//!
//! A new node takes the thread's current site, and copying a node makes that node's site the
//! current one. So every pass carries sites along without knowing of them. They play no part in
//! deciding whether two nodes are equal.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::sync::lock;

/// A status of machine code has 24 bits for a site, of which one marks a derivative.
const MAX_PLACES: usize = (1 << 23) - 1;

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The file's name.
    pub file: String,
    /// The line's number, from one.
    pub line: u32,
    /// For a check that the user wrote, the class and the message of its exception.
    pub raises: Option<(String, String)>,
    /// Lets a front end tell apart checks that read alike. It is not saved.
    #[serde(skip)]
    pub variant: u64,
}

/// A [`Place`] by its number in this process, and whether a node belongs to its derivative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site(pub u32);

#[derive(Default)]
struct Places {
    all: Vec<Arc<Place>>,
    sites: FxHashMap<Arc<Place>, Site>,
}

static PLACES: LazyLock<Mutex<Places>> = LazyLock::new(Mutex::default);

thread_local! {
    static CURRENT: Cell<Site> = const { Cell::new(Site::NONE) };
}

impl Site {
    /// The site of a node whose line is not known.
    pub const NONE: Site = Site(0);

    /// The site of a place. Equal places have one site.
    pub fn of(place: Place) -> Site {
        let Places { all, sites } = &mut *lock(&PLACES);
        if all.len() == MAX_PLACES {
            return sites.get(&place).copied().unwrap_or(Site::NONE);
        }
        *sites.entry(Arc::new(place)).or_insert_with_key(|place| {
            all.push(place.clone());
            Site(2 * all.len() as u32)
        })
    }

    /// The place, unless it is not known.
    pub fn place(self) -> Option<Arc<Place>> {
        lock(&PLACES).all.get((self.0 as usize / 2).checked_sub(1)?).cloned()
    }

    /// The site of the nodes that differentiate this one's.
    pub fn derivative(self) -> Site {
        Site(self.0 | 1)
    }

    /// Whether a derivative made the node.
    pub fn is_derivative(self) -> bool {
        self.0 & 1 == 1
    }

    /// The site that this thread gives to new nodes.
    #[inline]
    pub fn current() -> Site {
        CURRENT.get()
    }

    /// Makes this the current site, and returns the one before.
    #[inline]
    pub fn enter(self) -> Site {
        CURRENT.replace(self)
    }
}
