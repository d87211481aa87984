//! Lists of indices, such as the neighbours of each row or the rows that each element couples.

/// Lists of numbers, stored end to end.
pub struct Lists {
    pub(crate) starts: Vec<usize>,
    pub(crate) members: Vec<u32>,
}

impl Default for Lists {
    fn default() -> Lists {
        Lists { starts: vec![0], members: Vec::new() }
    }
}

impl Lists {
    /// From pairs of a list and a member, whose order is kept.
    pub(crate) fn new(count: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Lists {
        let mut starts = vec![0; count + 1];
        pairs.clone().for_each(|(list, _)| starts[list as usize + 1] += 1);
        (0..count).for_each(|k| starts[k + 1] += starts[k]);
        let (mut next, mut members) = (starts.clone(), vec![0; starts[count]]);
        pairs.for_each(|(list, member)| {
            members[next[list as usize]] = member;
            next[list as usize] += 1;
        });
        Lists { starts, members }
    }

    /// Appends a list.
    pub fn push(&mut self, members: impl IntoIterator<Item = u32>) {
        self.members.extend(members);
        self.starts.push(self.members.len());
    }

    #[inline]
    pub(crate) fn get(&self, list: usize) -> &[u32] {
        &self.members[self.starts[list]..self.starts[list + 1]]
    }

    /// Each list in turn.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
        self.starts.windows(2).map(|ends| &self.members[ends[0]..ends[1]])
    }
}
