//! Scenes and their attributes as plain data, from which they are copied or unpickled.
//!
//! An image numbers a scene's symbols in the order of their making, which a copy keeps. What was
//! computed from them is a function of those symbols.

use std::sync::Arc;

use arbelos_array::{Dtype, Saved, Spec, Subject, TracedArray};
use arbelos_cpu::Backend;
use arbelos_ir::archive::{Archive, Kind, ensure, shared};
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Element, Function, Id, Result, fail};
use serde::{Deserialize, Serialize};

use super::{Attribute, Connection, Primitive, Scene, Term};
use crate::formula::state::{Data, Energy, FREED, Link, Rows, Sum};
use crate::formula::{Formula, Meaning, State, Symbols, WHOLE, extract};

/// Some nodes, as a function of the symbols with these numbers.
#[derive(Serialize, Deserialize)]
struct Nodes(#[serde(with = "shared")] Arc<Function>, Vec<usize>);

impl Nodes {
    fn of(state: &State, table: &Symbols, nodes: &[Id]) -> Result<Nodes> {
        let (function, symbols) = state.sets[WHOLE].domain.read(|free| Ok(extract(free, nodes)))?;
        let number = |id: &Id| table.all.binary_search_by_key(id, |symbol| symbol.id).ok();
        match symbols.iter().map(number).collect() {
            Some(numbers) => Ok(Nodes(function, numbers)),
            None => fail!(Trace, "an attribute reads a symbol that is not of its scene"),
        }
    }

    fn restore(&self, state: &State, table: &Symbols) -> Result<Vec<Id>> {
        ensure(self.1.iter().all(|&k| k < table.all.len()), "a symbol is missing")?;
        let args: Vec<Id> = self.1.iter().map(|&k| table.all[k].id).collect();
        state.sets[WHOLE].domain.inline(&self.0, &args)
    }
}

/// The ends, the arity, the indices, the offsets, and whether those are up to date.
type LinkImage = ([usize; 2], Option<usize>, Vec<u32>, Vec<u32>, bool);

/// Each list of nodes in it is a list of positions in `nodes`.
#[derive(Serialize, Deserialize)]
struct Description {
    nodes: Nodes,
    is_on_device: bool,
    /// The name, the count, whether it is dynamic, and the members.
    sets: Vec<(String, usize, bool, Vec<usize>)>,
    /// The name, the primitive, the type, the nodes, and whether the values are up to date.
    data: Vec<(String, usize, Spec, Vec<u32>, bool)>,
    links: Vec<LinkImage>,
    /// The connection, whether it is a mean and of floats, and the summand's nodes.
    sums: Vec<(usize, [bool; 2], Vec<u32>)>,
    energies: Vec<EnergyImage>,
    energy_count: usize,
    symbols: Vec<SymbolImage>,
}

#[derive(Serialize, Deserialize)]
struct EnergyImage {
    number: usize,
    name: String,
    primitive: usize,
    node: u32,
    projection: String,
    is_enabled: bool,
    targets: Option<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
struct SymbolImage {
    primitive: usize,
    element: Element,
    label: (String, Option<usize>),
    meaning: Meaning<u32>,
}

impl Subject for Description {
    const NAME: &str = "scene";
}

/// All that a scene holds at one moment.
pub struct SceneImage(Saved<Description>);

impl SceneImage {
    /// The bytes that [`decode`](Self::decode) of the same version reads.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.0.encode()
    }

    /// `solvers` are the kinds of solver that its attributes may use.
    pub fn decode(bytes: &[u8], solvers: &[&[Kind]]) -> Result<SceneImage> {
        Saved::load(&Archive::open(bytes)?, solvers).map(SceneImage)
    }

    /// A new scene, whose primitives, connections and terms have the numbers that the old one's had.
    pub fn restore(&self, backend: Backend) -> Result<Scene> {
        let Saved { subject: own, arrays, .. } = &self.0;
        let scene = if own.is_on_device { Scene::on_cuda(backend) } else { Scene::new(backend) }?;
        let mut table = lock(&scene.0.symbols);
        scene.change(|state| {
            for (name, count, is_dynamic, members) in &own.sets[1..] {
                let number = scene.add_set(state, name.clone(), *count, *is_dynamic)?;
                state.sets[number].members.clone_from(members);
            }
            for SymbolImage { primitive, element, label, .. } in &own.symbols {
                table.add(state, *primitive, *element, (label.0.as_str().into(), label.1))?;
            }
            let all = own.nodes.restore(state, &table)?;
            let nodes = |places: &[u32]| Vec::from_iter(places.iter().map(|&k| all[k as usize]));
            for (k, symbol) in own.symbols.iter().enumerate() {
                let id = table.all[k].id;
                table.define(id, symbol.meaning.map(|&place| all[place as usize]));
            }
            // Every primitive starts at the epoch zero.
            let epoch = |is_current: bool| if is_current { 0 } else { FREED };
            for ((name, primitive, spec, places, is_current), array) in own.data.iter().zip(arrays)
            {
                state.data.push(Data {
                    name: name.as_str().into(),
                    primitive: *primitive,
                    spec: spec.clone(),
                    symbols: nodes(places).into(),
                    values: array.1.clone().into(),
                    epoch: epoch(*is_current),
                });
            }
            for &([from, to], arity, ref indices, ref offsets, is_current) in &own.links {
                let rows = Arc::new(Rows::new(indices.clone(), offsets.clone()));
                let (epoch, handle) = (epoch(is_current), Default::default());
                state.links.push(Link { from, to, arity, rows, epoch, revision: 0, handle });
            }
            for &(link, [is_mean, is_float], ref places) in &own.sums {
                let summand =
                    Formula::new(state, &table, state.links[link].to, &nodes(places))?.into();
                table.sums.insert((link, is_mean, nodes(places)), state.sums.len());
                state.sums.push(Arc::new(Sum { link, is_mean, is_float, summand }));
            }
            for each in &own.energies {
                let energy = Energy {
                    name: each.name.as_str().into(),
                    formula: Formula::new(state, &table, each.primitive, &nodes(&[each.node]))?
                        .into(),
                    projection: each.projection.parse()?,
                    is_enabled: each.is_enabled,
                    targets: each.targets.clone().map(Vec::into),
                };
                state.energies.insert(each.number, energy);
            }
            state.energy_count = own.energy_count;
            Ok(())
        })?;
        drop(table);
        Ok(scene)
    }
}

impl Scene {
    /// What it holds now.
    pub fn image(&self) -> Result<SceneImage> {
        let table = lock(&self.0.symbols);
        let (state, mut all) = (self.state(), Vec::new());
        let mut place = |&id: &Id| {
            all.push(id);
            all.len() as u32 - 1
        };
        let (mut data, mut arrays) = (Vec::new(), Vec::new());
        for own in &state.data {
            let values: Buffer<'static> = own.values.on_host()?.clone();
            let dtype = if values.element().is_float() { Dtype::F64 } else { Dtype::I64 };
            arrays.push((Spec::new(&[values.len()], dtype), values));
            let is_current = own.epoch == state.sets[own.primitive].epoch;
            let places = own.symbols.iter().map(&mut place).collect();
            data.push((own.name.to_string(), own.primitive, own.spec.clone(), places, is_current));
        }
        let link = |Link { from, to, arity, rows, epoch, .. }: &Link| {
            let is_current = *epoch == state.sets[*from].epoch;
            ([*from, *to], *arity, rows.indices.clone(), rows.offsets.clone(), is_current)
        };
        let links = state.links.iter().map(link).collect();
        let sums = state.sums.iter().map(|sum| {
            (
                sum.link,
                [sum.is_mean, sum.is_float],
                sum.summand.nodes.iter().map(&mut place).collect(),
            )
        });
        let sums = sums.collect();
        let energies = state.energies.iter().map(|(&number, energy)| EnergyImage {
            number,
            name: energy.name.to_string(),
            primitive: energy.formula.primitive(),
            node: place(&energy.formula.nodes[0]),
            projection: energy.projection.name().into(),
            is_enabled: energy.is_enabled,
            targets: energy.targets.as_deref().map(Vec::from),
        });
        let energies = energies.collect();
        let symbols = table.all.iter().map(|symbol| SymbolImage {
            primitive: symbol.primitive,
            element: symbol.element,
            label: (symbol.label.0.to_string(), symbol.label.1),
            meaning: table.meanings[&symbol.id].map(&mut place),
        });
        let symbols = symbols.collect();
        let sets = state.sets.iter();
        let subject = Description {
            nodes: Nodes::of(&state, &table, &all)?,
            is_on_device: state.is_on_device,
            sets: sets
                .map(|set| (set.name.clone(), set.count, set.is_dynamic, set.members.clone()))
                .collect(),
            data,
            links,
            sums,
            energies,
            energy_count: state.energy_count,
            symbols,
        };
        Ok(SceneImage(Saved { subject, interface: String::new(), arrays }))
    }

    /// A number that no other scene has for as long as this one exists.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// A number that changes whenever the scene does.
    pub fn version(&self) -> u64 {
        self.state().version
    }

    /// The primitive with this number.
    pub fn primitive_at(&self, number: usize) -> Result<Primitive> {
        ensure(number < self.state().sets.len(), "a primitive is missing")?;
        Ok(Primitive { scene: self.clone(), number })
    }

    /// The connection with this number.
    pub fn connection_at(&self, number: usize) -> Result<Connection> {
        self.change(|state| {
            ensure(number < state.links.len(), "a connection is missing")?;
            let handle = state.links[number].handle.upgrade().unwrap_or_default();
            state.links[number].handle = Arc::downgrade(&handle);
            Ok(Connection { scene: self.clone(), number, _handle: handle })
        })
    }

    /// The term with this number, which may have been removed.
    pub fn term_at(&self, number: usize) -> Term {
        Term { scene: self.clone(), number }
    }
}

/// How an attribute is computed from the symbols of its scene.
#[derive(Serialize, Deserialize)]
pub struct AttributeImage {
    nodes: Nodes,
    spec: Spec,
    is_read_only: bool,
}

impl Subject for AttributeImage {
    const NAME: &str = "attribute";
}

impl AttributeImage {
    /// As [`SceneImage::encode`].
    pub fn encode(self) -> Result<Vec<u8>> {
        Saved { subject: self, interface: String::new(), arrays: Vec::new() }.encode()
    }

    /// As [`SceneImage::decode`].
    pub fn decode(bytes: &[u8], solvers: &[&[Kind]]) -> Result<AttributeImage> {
        Ok(Saved::load(&Archive::open(bytes)?, solvers)?.subject)
    }

    /// The attribute in a copy of its scene.
    pub fn restore(&self, scene: &Scene) -> Result<TracedArray> {
        let table = lock(&scene.0.symbols);
        let (state, Spec { shape, dtype, .. }) = (scene.state(), &self.spec);
        let nodes = self.nodes.restore(&state, &table)?;
        state.sets[WHOLE].domain.array((shape, *dtype), &nodes, self.is_read_only)
    }
}

impl Attribute {
    /// What finds it again in a copy of its scene.
    pub fn image(&self) -> Result<AttributeImage> {
        let table = lock(&self.scene.0.symbols);
        let nodes = Nodes::of(&self.scene.state(), &table, &self.nodes)?;
        Ok(AttributeImage {
            nodes,
            spec: self.spec.clone(),
            is_read_only: self.array.is_read_only(),
        })
    }
}
