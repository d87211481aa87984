//! A function together with what has been made of it, shared by all that compute alike.

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use arbelos_ir::sync::lock;
use arbelos_ir::{Function, Id, Node, Result, StepKind, Type};
use rustc_hash::FxHashMap;

/// Equal for two functions only if they compute the same. Steps and tables count by their address.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    nodes: Vec<(Node, Type)>,
    lists: Vec<Vec<Id>>,
    addresses: Vec<usize>,
}

impl Fingerprint {
    pub fn of(f: &Function) -> Fingerprint {
        let (mut lists, mut addresses) = (vec![f.results().to_vec()], Vec::new());
        for id in f.ids() {
            match f.node(id) {
                Node::Table(table) => addresses.push(f.table(table).bytes().as_ptr() as usize),
                Node::Pack(_) => lists.push(f.operands(id).to_vec()),
                Node::Step(index) => {
                    let step = f.step(index);
                    lists.push(f.operands(id).to_vec());
                    addresses.extend(step.bodies.iter().map(|body| Arc::as_ptr(body) as usize));
                    addresses.push(match &step.kind {
                        StepKind::External(external) => Arc::as_ptr(external).cast::<()>() as usize,
                        _ => step.axes() + usize::from(step.is_loop()),
                    });
                }
                _ => {}
            }
        }
        Fingerprint { nodes: f.ids().map(|id| (f.node(id), f.ty(id))).collect(), lists, addresses }
    }
}

/// A function from scalars to scalars. Many bodies of one kind in a union have one of these.
pub(crate) struct CachedFunction {
    pub function: Arc<Function>,
    /// For each type of key and product, a table.
    tables: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl CachedFunction {
    pub(super) fn new(function: Arc<Function>) -> CachedFunction {
        CachedFunction { function, tables: Mutex::default() }
    }

    /// What `make` gives for this key, which must say all else that it depends on. It is made once.
    pub fn product<K: Hash + Eq + Send + 'static, T: Send + Sync + 'static>(
        &self,
        key: K,
        make: impl FnOnce(&K) -> Result<T>,
    ) -> Result<Arc<T>> {
        type Table<K, T> = FxHashMap<K, Arc<T>>;
        let find =
            |table: &Box<dyn Any + Send>| table.downcast_ref::<Table<K, T>>()?.get(&key).cloned();
        if let Some(known) = lock(&self.tables).iter().find_map(find) {
            return Ok(known);
        }
        let made = Arc::new(make(&key)?);
        let mut tables = lock(&self.tables);
        match tables.iter_mut().find_map(|table| table.downcast_mut::<Table<K, T>>()) {
            Some(table) => drop(table.insert(key, made.clone())),
            None => tables.push(Box::new(Table::from_iter([(key, made.clone())]))),
        }
        Ok(made)
    }
}
