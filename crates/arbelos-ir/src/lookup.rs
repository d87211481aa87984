//! Looking nodes up: in a table with an entry for each node, and by the number that one holds.

use std::ops::{Index, IndexMut};

use crate::{Id, Node};

macro_rules! by_node {
    ($($table:ty: $id:ty),*) => {$(
        impl<T> Index<$id> for $table {
            type Output = T;
            #[inline]
            fn index(&self, id: $id) -> &T {
                &self[id.index()]
            }
        }

        impl<T> IndexMut<$id> for $table {
            #[inline]
            fn index_mut(&mut self, id: $id) -> &mut T {
                &mut self[id.index()]
            }
        }
    )*};
}

by_node!([T]: Id, [T]: &Id, Vec<T>: Id, Vec<T>: &Id);

impl Node {
    /// The value of a constant. An integer is rounded to the nearest float.
    #[inline]
    pub fn number(self) -> Option<f64> {
        if let Node::Const(element, bits) = self { Some(element.decode(bits)) } else { None }
    }

    /// The bits of a constant.
    #[inline]
    pub fn bits(self) -> Option<u64> {
        if let Node::Const(_, bits) = self { Some(bits) } else { None }
    }
}
