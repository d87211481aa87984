//! Which nodes get a name, and an order of the statements in which few names are alive at once.

use super::{Graph, Signed, TermKind, readers};

/// An expression that nests deeper than this is cut in two.
const MAX_DEPTH: u32 = 12;

/// One line of the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    /// This node gets a name. Whatever it needs that has none is written out in it.
    Temporary(usize),
    /// This one of the results is stored.
    Result(usize),
}

impl Graph {
    /// The statements that compute `results`. Nothing that holds an operation with one of the labels
    /// `inline` gets a name, and the operands of one with the labels `named` always do.
    pub fn schedule(&self, results: &[Signed], inline: &[u32], named: &[u32]) -> Vec<Statement> {
        let (nodes, counts) = (&self.nodes, readers(&self.nodes, results));
        let has = |labels: &[u32], id: usize| matches!(nodes[id].kind, TermKind::Apply(label) if labels.contains(&label));
        let (mut is_named, mut is_barred, mut depths) =
            (vec![false; nodes.len()], Vec::new(), Vec::new());
        for (id, node) in nodes.iter().enumerate() {
            let operands = || node.operands.iter().map(|x| x.node());
            is_barred.push(has(inline, id) || operands().any(|x| is_barred[x]));
            operands().filter(|_| has(named, id)).for_each(|x| is_named[x] = !is_barred[x]);
            let depth = |x: usize| if is_named[x] { 1 } else { depths[x] + 1 };
            depths.push(operands().map(depth).max().unwrap_or(0));
            is_named[id] = !is_barred[id]
                && !node.operands.is_empty()
                && (counts[id] > 1 || depths[id] > MAX_DEPTH);
        }

        // Statements are numbered as their nodes, and the results after those.
        let (mut reads, mut seen_in) =
            (vec![Vec::new(); nodes.len() + results.len()], vec![usize::MAX; nodes.len()]);
        let (mut users, mut heights) = (vec![Vec::new(); reads.len()], vec![0usize; reads.len()]);
        for statement in (0..reads.len()).filter(|&k| k >= nodes.len() || is_named[k]) {
            let mut pending = nodes.get(statement).map_or_else(
                || vec![results[statement - nodes.len()]],
                |node| node.operands.clone(),
            );
            while let Some(id) = pending.pop().map(Signed::node) {
                match (std::mem::replace(&mut seen_in[id], statement) == statement, is_named[id]) {
                    (true, _) => {}
                    (_, true) => reads[statement].push(id),
                    (_, false) => pending.extend(&nodes[id].operands),
                }
            }
            // What takes most names to compute goes first, while fewest are held.
            reads[statement].sort_by_key(|&id| (heights[id], id));
            let needs =
                reads[statement].iter().rev().enumerate().map(|(held, &id)| held + heights[id]);
            heights[statement] = needs.max().unwrap_or(1);
            reads[statement].iter().for_each(|&id| users[id].push(statement));
        }
        let mut missing: Vec<usize> = reads.iter().map(Vec::len).collect();
        let mut unread: Vec<usize> = users.iter().map(Vec::len).collect();
        let (mut is_done, mut order) = (vec![false; reads.len()], Vec::new());
        let mut pending: Vec<usize> = (nodes.len()..reads.len()).rev().collect();
        while let Some(statement) = pending.pop() {
            if is_done[statement] {
                continue;
            } else if missing[statement] > 0 {
                pending.push(statement);
                pending.extend(&reads[statement]);
                continue;
            }
            is_done[statement] = true;
            let result = statement.checked_sub(nodes.len());
            order.push(result.map_or(Statement::Temporary(statement), Statement::Result));
            reads[statement].iter().for_each(|&id| unread[id] -= 1);
            users[statement].iter().for_each(|&user| missing[user] -= 1);
            // A statement that can run now, and is the last to read some name, costs no room.
            let nearly_dead = reads[statement].iter().filter(|&&id| unread[id] == 1);
            let candidates = nearly_dead.chain([&statement]).flat_map(|&id| &users[id]);
            let frees =
                |user: usize| user >= nodes.len() || reads[user].iter().any(|&id| unread[id] == 1);
            pending.extend(
                candidates.filter(|&&user| !is_done[user] && missing[user] == 0 && frees(user)),
            );
        }
        order
    }
}
